"""The result of running a node, the errors that end a traversal, and the status that a model reports in its reply."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import Scope
from piewf_protocol.stages import FailureClass, StageFailure, StageStatus
from piewfd.views.failures.signatures import signed


class GraphFailed(Exception):
    """The traversal cannot continue."""

    def __init__(self, message: str, line: int | None = None, cause: "NodeResult | None" = None) -> None:
        self.failure = Failure(Code.GRAPH_FAILED, message, line)
        self.path, self.scope = (cause.failed_at, cause.scope) if cause else (None, None)


class DeadEnd(GraphFailed):
    """A stage failed, and no edge leads on from it. In a parallel branch, only that branch fails."""


class HookBlocked(GraphFailed):
    """A hook blocked the run. This fails the run from any depth, since an edge could otherwise bypass the hook."""


@dataclass(frozen=True)
class NodeResult:
    """The result of one stage: its status, its context updates, and its hints for choosing the next edge."""

    status: StageStatus = "succeeded"
    preferred_label: str | None = None
    suggested_next_ids: list[str] = field(default_factory=list)
    updates: dict[str, Json] = field(default_factory=dict)
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    failed_at: str | None = None
    """The path of the operation that failed, if one did."""
    scope: Scope | None = None
    """The stage's scope, which the traversal fills in."""
    is_retryable: bool = False
    wants_retry: bool = False
    """Whether the node asked to be retried, as opposed to meeting an error."""
    is_dead_end: bool = False
    """Whether only an edge whose condition is true may be taken next."""

    @property
    def failure_class(self) -> FailureClass | None:
        return self.failure.failure_class if self.failure else None

    @property
    def is_success(self) -> bool:
        return self.status in ("succeeded", "partially_succeeded")


def failed_result(node: str, message: str, failure_class: FailureClass | None = None, **more: Json) -> NodeResult:
    return NodeResult("failed", failure=signed(node, message, failure_class), **more)


REPORT_KEYS = ("outcome", "failure_reason", "preferred_next_label", "suggested_next_ids", "context_updates")

_SEARCH_LENGTH = 256 * 1024  # Only the end is searched, since each `{` may start a parse of all the rest.
_STATUSES: dict[str, StageStatus] = {
    "partially_succeeded": "partially_succeeded",
    "partial_success": "partially_succeeded",
    "skipped": "skipped",
    "failed": "failed",
    "fail": "failed",
    "retry": "failed",
}


def find_report(text: str) -> dict[str, Json] | None:
    """Find the status report in a reply: the last JSON object, even a nested one, that has one of `REPORT_KEYS`."""
    text, decoder = text[-_SEARCH_LENGTH:], json.JSONDecoder()
    last_key = max(text.rfind(f'"{key}"') for key in REPORT_KEYS)
    for start in reversed([found.start() for found in re.finditer(r'\{\s*"', text[: last_key + 1])]):
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            if found.keys() & REPORT_KEYS:
                return dict(orjson.loads(text[start:end]))  # orjson rejects what the log cannot store, such as NaN.
    return None


def result_from_report(node: str, report: dict[str, Json], updates: dict[str, Json]) -> NodeResult:
    """Convert a status report to a result. A field of the wrong type, or an unknown outcome, is ignored."""

    def read(key: str, kind: type) -> Json:
        return report[key] if isinstance(report.get(key), kind) else kind()

    word = read("outcome", str).strip().lower()
    fields = {
        "preferred_label": read("preferred_next_label", str) or None,
        "suggested_next_ids": [each for each in read("suggested_next_ids", list) if isinstance(each, str)],
        "updates": updates | read("context_updates", dict),
    }
    if (status := _STATUSES.get(word, "succeeded")) != "failed":
        return NodeResult(status, **fields)
    reason = read("failure_reason", str) or "The model reported a failure, and gave no reason."
    return failed_result(
        node, reason, "deterministic", is_retryable=word == "retry", wants_retry=word == "retry", **fields
    )

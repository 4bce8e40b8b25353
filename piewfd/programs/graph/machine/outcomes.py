"""How a stage ends, and how its failure is classed and recognised when it comes again."""

import re
from dataclasses import dataclass, field

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.stages import FailureClass, StageFailure, StageStatus

_SIGNATURE_BYTES = 240

_WORDS: dict[FailureClass, str] = {
    "canceled": "cancel|interrupt",
    "transient_infra": (
        r"timeout|timed out|rate.?limit|too many requests|overloaded|try again|temporar\w+ (fail|unavailable)"
        r"|service unavailable|connection (refused|reset|error)|econn(refused|reset)|\bdns\b|could not resolve host"
        r"|broken pipe|network is unreachable|\b(500|50[234])\b"
    ),
    "budget_exhausted": "budget|(turn|token) limit|context (length|window)|quota exceeded",
    "structural": "scope violation",
}
# A provider's own words may well say "try again", so its status and its kind of error come first.
_PROVIDER_WORDS: dict[FailureClass, str] = {
    "budget_exhausted": "quota|context.(length|window)|too long",
    "deterministic": r"\b40[0134]\b|content.filter",
    "transient_infra": r"\b(429|5\d\d)\b|fetch failed|terminated",
}


class GraphFailed(Exception):
    """The walk cannot go on."""

    def __init__(self, message: str, line: int | None = None, failed_at: str | None = None) -> None:
        self.failure, self.path = Failure(Code.GRAPH_FAILED, message, line), failed_at


@dataclass(frozen=True)
class Outcome:
    status: StageStatus = "succeeded"
    preferred_label: str | None = None
    suggested_next_ids: list[str] = field(default_factory=list)
    updates: dict[str, Json] = field(default_factory=dict)
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    failed_at: str | None = None
    """The path of the operation that failed, if one did."""
    is_retryable: bool = False
    wants_retry: bool = False
    """It asked for one, rather than met an error."""
    is_dead_end: bool = False
    """It may take only an edge whose condition holds."""

    @property
    def failure_class(self) -> FailureClass | None:
        return self.failure.failure_class if self.failure else None

    @property
    def is_success(self) -> bool:
        return self.status in ("succeeded", "partially_succeeded")


def failed(node: str, message: str, failure_class: FailureClass | None = None, **more: Json) -> Outcome:
    failure_class = failure_class or _first_class(_WORDS, message) or "deterministic"
    failure = StageFailure(message, failure_class, f"{node}|{failure_class}|{_gist(message)}")
    return Outcome("failed", failure=failure, **more)


def class_of_provider_error(message: str) -> FailureClass | None:
    return _first_class(_PROVIDER_WORDS, message)


def _first_class(words: dict[FailureClass, str], message: str) -> FailureClass | None:
    return next((name for name, pattern in words.items() if re.search(pattern, message, re.IGNORECASE)), None)


def _gist(message: str) -> str:
    text = re.sub(r"\b[0-9a-f]{7,64}\b", "<hex>", message.lower())
    text = re.sub(r",\s+", ",", re.sub(r"\b\d+\b", "<n>", text))
    return " ".join(text.split()).encode()[:_SIGNATURE_BYTES].decode(errors="ignore") or "unknown"

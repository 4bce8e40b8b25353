"""A model's own word on how its stage went: a JSON object in its reply."""

import json
import re
from contextlib import suppress

import orjson

from piewf_protocol.base import Json
from piewf_protocol.stages import StageStatus
from piewfd.languages.graph.interpreter.outcomes import Outcome, failed

KEYS = ("outcome", "failure_reason", "preferred_next_label", "suggested_next_ids", "context_updates")

_SEARCHED = 256 * 1024  # of a reply's end, since each `{` may begin a parse of all that follows
_STATUSES: dict[str, StageStatus] = {
    "partially_succeeded": "partially_succeeded",
    "partial_success": "partially_succeeded",
    "skipped": "skipped",
    "failed": "failed",
    "fail": "failed",
    "retry": "failed",
}


def report_in(text: str) -> dict[str, Json] | None:
    """The object that starts last, a nested one included."""
    text, decoder = text[-_SEARCHED:], json.JSONDecoder()
    last_key = max(text.rfind(f'"{key}"') for key in KEYS)
    for start in reversed([found.start() for found in re.finditer(r'\{\s*"', text[: last_key + 1])]):
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            if found.keys() & KEYS:
                return dict(orjson.loads(text[start:end]))  # which refuses what the log could not hold, such as NaN
    return None


def reported(node: str, report: dict[str, Json], updates: dict[str, Json]) -> Outcome:
    """A field of the wrong type, like an unknown word for the outcome, is passed over."""

    def read(key: str, kind: type) -> Json:
        return report[key] if isinstance(report.get(key), kind) else kind()

    word = read("outcome", str).strip().lower()
    facts = {
        "preferred_label": read("preferred_next_label", str) or None,
        "suggested_next_ids": [each for each in read("suggested_next_ids", list) if isinstance(each, str)],
        "updates": updates | read("context_updates", dict),
    }
    if (status := _STATUSES.get(word, "succeeded")) != "failed":
        return Outcome(status, **facts)
    reason = read("failure_reason", str) or "The model reported a failure, and gave no reason."
    return failed(node, reason, "deterministic", is_retryable=word == "retry", wants_retry=word == "retry", **facts)

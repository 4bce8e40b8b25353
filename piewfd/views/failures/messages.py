"""Shortens a failure's message, removes its private part, or classifies it so that a repeat is recognised."""

import re

from msgspec.structs import replace

from piewf_protocol.errors import Code, Failure
from piewf_protocol.graph import FailureClass, StageFailure

TOOL_OUTPUT_SEPARATOR = " failed: "
"""In the message of a failed tool call, the text after this comes from the tool."""

_BRIEF_LENGTH = 1000


def without_tool_output(failure: Failure) -> Failure:
    """Remove what a failed tool said. It may quote the tool's arguments, so only the script may see it."""
    tool, said, _ = failure.message.partition(TOOL_OUTPUT_SEPARATOR)
    if failure.code != Code.TOOL_FAILED or not said:
        return failure
    return replace(failure, message=f"{tool} failed. Its reason is private: a script can catch it, and the log has it.")


def brief(failure: Failure | None) -> Failure | None:
    """Shorten a long message, for results that a Pi session saves."""
    if failure is None or len(failure.message) <= _BRIEF_LENGTH:
        return failure
    return Failure(failure.code, f"{failure.message[:_BRIEF_LENGTH]}…", failure.line)


_SIGNATURE_BYTES = 240

_PATTERNS: dict[FailureClass, str] = {
    "canceled": "cancel|interrupt",
    "transient_infra": (
        r"timeout|timed out|rate.?limit|too many requests|overloaded|try again|temporar\w+ (fail|unavailable)"
        r"|service unavailable|connection (refused|reset|error)|econn(refused|reset)|\bdns\b|could not resolve host"
        r"|broken pipe|network is unreachable|\b(500|50[234])\b"
    ),
    "budget_exhausted": "budget|(turn|token) limit|context (length|window)|quota exceeded",
    "structural": "scope violation",
}
# A provider's message often says "try again", so its status and its kind of error come first.
_PROVIDER_PATTERNS: dict[FailureClass, str] = {
    "budget_exhausted": "quota|context.(length|window)|too long",
    "deterministic": r"\b40[0134]\b|content.filter",
    "transient_infra": r"\b(429|5\d\d)\b|fetch failed|terminated",
}


def stage_failure(node: str, message: str, failure_class: FailureClass | None = None) -> StageFailure:
    """Build a stage's failure with its class and signature. Without a given class, the message decides it."""
    failure_class = failure_class or _first_class(_PATTERNS, message) or "deterministic"
    return StageFailure(message, failure_class, f"{node}|{failure_class}|{_normalized(message)}")


def class_of_provider_error(message: str) -> FailureClass | None:
    """Classify a model provider's error message, if it matches a known pattern."""
    return _first_class(_PROVIDER_PATTERNS, message)


def _first_class(patterns: dict[FailureClass, str], message: str) -> FailureClass | None:
    return next((name for name, pattern in patterns.items() if re.search(pattern, message, re.IGNORECASE)), None)


def _normalized(message: str) -> str:
    """Replace the numbers and hashes in a message, which differ between repeats of one failure."""
    text = re.sub(r"\b[0-9a-f]{7,64}\b", "<hex>", message.lower())
    text = re.sub(r",\s+", ",", re.sub(r"\b\d+\b", "<n>", text))
    return " ".join(text.split()).encode()[:_SIGNATURE_BYTES].decode(errors="ignore") or "unknown"

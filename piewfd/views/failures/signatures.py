"""Classifies the failure of a graph's stage, and gives it a signature by which a repeat is recognised."""

import re

from piewf_protocol.stages import FailureClass, StageFailure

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


def signed(node: str, message: str, failure_class: FailureClass | None = None) -> StageFailure:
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

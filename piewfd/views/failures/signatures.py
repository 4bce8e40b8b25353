"""How a stage's failure is classed, and recognised when it comes again."""

import re

from piewf_protocol.stages import FailureClass, StageFailure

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


def signed(node: str, message: str, failure_class: FailureClass | None = None) -> StageFailure:
    failure_class = failure_class or _first_class(_WORDS, message) or "deterministic"
    return StageFailure(message, failure_class, f"{node}|{failure_class}|{_gist(message)}")


def class_of_provider_error(message: str) -> FailureClass | None:
    return _first_class(_PROVIDER_WORDS, message)


def _first_class(words: dict[FailureClass, str], message: str) -> FailureClass | None:
    return next((name for name, pattern in words.items() if re.search(pattern, message, re.IGNORECASE)), None)


def _gist(message: str) -> str:
    text = re.sub(r"\b[0-9a-f]{7,64}\b", "<hex>", message.lower())
    text = re.sub(r",\s+", ",", re.sub(r"\b\d+\b", "<n>", text))
    return " ".join(text.split()).encode()[:_SIGNATURE_BYTES].decode(errors="ignore") or "unknown"

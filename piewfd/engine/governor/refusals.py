"""Reads a provider's error: why the request failed, which models that concerns, and how long to wait. It is pure.

A status alone says little: a 429 may be a spent quota, a 400 a bad key, and an error in mid-stream comes after a 200.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from piewf_protocol.agents import Refused
from piewf_protocol.governor import RefusalCause

_QUOTA_MS = 5 * 60_000  # A wait this long means that a quota is spent, not that requests came too fast.
_LONGEST_MS = 400 * 86_400_000


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_CONNECTION = _any(
    r"\bE(CONNREFUSED|NOTFOUND|AI_AGAIN|HOSTUNREACH|NETUNREACH|NETDOWN)\b", "getaddrinfo", "connect (ETIMEDOUT|timeout)"
)
_LOST = _any(
    r"^terminated|connection.?(error|lost|closed|refused|reset)|network.?error|fetch failed|other side closed",
    r"socket hang up|\bE(CONNRESET|CONNABORTED|PIPE|TIMEDOUT)\b|timed out|websocket.?(closed|error)",
)
# A bad request's error may quote anything that was in it, so these two match whole phrases only.
_LOGIN = _any(
    r'"authentication_error"|"invalid_api_key"|API_KEY_INVALID|API key (not valid|expired)\.',
    "OAuth refresh failed|OAuth token has been revoked|Provider is not configured|Run '?/login",
    # AWS answers 403, as it does for a model that is not allowed. Its SDK and Google's also fail before any request.
    r"\b(ExpiredToken|UnrecognizedClient|InvalidSignature)Exception: |security token included in the request is",
    r"Bearer Token has expired|Authentication failed: Please make sure your API Key is valid",
    "To refresh this SSO session|re-authenticate using .?aws login|Could not resolve credentials using profile",
    "Could not load (credentials from any providers|the default credentials)",
    r'^invalid_grant\b|Error code invalid_grant\b|"error": ?"invalid_grant"',
)
_TOKEN_SERVICE_DOWN = _any(r"OAuth refresh failed for \S+: (?:[^{]*?(?:status=|\())?(?:429|5\d\d)\b")
_NO_CREDIT = _any(
    "your credit balance is too low|you have reached your [a-z ]*usage limits",
    "you.re out of extra usage|third-party apps now draw from (your )?extra usage",
    "insufficient_quota|billing_hard_limit_reached|key limit exceeded",
)
_CREDIT_RESERVED = _any("in_flight_budget_exhausted")
_LONG_CONTEXT = _any("required for long context requests")
_NEVER_FITS = _any("request too large", "is not available on the .* plan", r"\blimit: 0\b")
_PER_MINUTE = _any("per.?minute", r"\bper min\b")
_PER_DAY = _any("per.?(day|month)")
_QUOTA = _any(
    "quota|usage.?limit|credit balance|insufficient.(funds|credit|balance)|billing|allowance|extra usage",
    "out of budget|spend(ing)? (limit|cap)|reached (your monthly|today's)",
)
_RATE = _any("rate.?limit|too many requests|throttl|resource.?exhausted|rate increased too quickly")
_OVERLOAD = _any("overloaded|server_busy|high demand|at capacity")

_UNITS = {"ms": 1, "mil": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_AMOUNT = r"(\d{1,12}(?:\.\d{1,12})?) ?(ms|mil|s|m|h|d)[a-z]*"
_DURATION = re.compile(
    rf'(?:(?:again|retry|resets?) (?:in|after) ~?|retryDelay[\\": ]+)((?:{_AMOUNT},? ?)+)', re.IGNORECASE
)
_TIMESTAMP = re.compile(
    r"(?:regain access on|resets? (?:at|on)) (\d{4}-\d\d-\d\d)(?:T| at | )(\d\d:\d\d(?::\d\d)?)(?:Z| UTC)"
)
_EPOCH = re.compile(r'(?:resets_at|X-RateLimit-Reset)[\\": ]+(\d{10})(\d{3})?\b', re.IGNORECASE)


@dataclass(frozen=True)
class Refusal:
    cause: RefusalCause
    detail: str = ""
    wait_ms: int | None = None
    """The wait that the provider asked for, if any."""
    is_account_wide: bool = False
    """Whether it concerns every model of the account, and not only the one that was asked."""


def read_refusal(report: Refused, now: int) -> Refusal:
    """Classify a failed request. A rate limit that asks for a long wait counts as a spent quota."""
    stated = _stated_wait(report, now)
    wait_ms = round(min(stated, _LONGEST_MS)) if stated is not None and stated > 0 else None
    status = report.status if report.status != 200 else None
    of_account = _account_cause(status, report.message)
    cause = of_account or _model_cause(status, report.message, is_transient=report.is_transient)
    if cause == "rate_limit" and (wait_ms or 0) >= _QUOTA_MS:
        cause = "quota"
    return Refusal(cause, report.message, wait_ms, is_account_wide=of_account is not None)


def _account_cause(status: int | None, text: str) -> RefusalCause | None:
    """Return the cause if it is one that no other model of the account would escape."""
    if status is None and _NO_CONNECTION.search(text):
        return "unreachable"
    if status is None and _LOST.search(text):
        return "cut_off"
    if _TOKEN_SERVICE_DOWN.search(text) or _CREDIT_RESERVED.search(text):
        return "rate_limit"
    if status == 401 or _LOGIN.search(text):
        return "login"
    return "quota" if status == 402 or _NO_CREDIT.search(text) else None


def _model_cause(status: int | None, text: str, *, is_transient: bool) -> RefusalCause:
    if status in (503, 529) or (status not in range(400, 429) and _OVERLOAD.search(text)):
        return "rate_limit"
    if _NEVER_FITS.search(text):
        return "request"
    if _LONG_CONTEXT.search(text):  # Shorter requests still pass, and a fallback may take this one.
        return "fault"
    is_limit = status == 429 or (status is None and _RATE.search(text))
    if is_limit and _PER_DAY.search(text):
        return "quota"
    if is_limit and _PER_MINUTE.search(text):  # Google calls these quotas too
        return "rate_limit"
    if "you exceeded your current quota" in text.lower():
        return "quota"
    if status in (None, 429) and _QUOTA.search(text) and "e.g. check quota" not in text:
        return "quota"
    if is_limit:
        return "rate_limit"
    return "fault" if (status or 0) >= 500 or (is_transient and status in (None, 408, 409)) else "request"


def _stated_wait(report: Refused, now: int) -> float | None:
    with suppress(KeyError, ValueError):
        return float(report.headers["retry-after-ms"])
    with suppress(KeyError, ValueError):
        return float(report.headers["retry-after"]) * 1000
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(report.headers["retry-after"]).timestamp() * 1000 - now
    if found := _EPOCH.search(report.message):
        return int(found[1]) * 1000 + int(found[2] or 0) - now
    if found := _TIMESTAMP.search(report.message):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{found[1]}T{found[2]}").replace(tzinfo=UTC).timestamp() * 1000 - now
    if found := _DURATION.search(report.message):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, found[1].lower()))
    return None

"""Reads a provider's errors, and decides how many requests one account may be sent, and when. All functions are pure.

A rate-limit error shrinks the window of concurrent requests to those still in flight, which the provider has just
accepted. With none in flight, or when the provider names a wait, the account is blocked for a while. Successful replies
widen the window again.

A status alone says little: a 429 may be a spent quota, a 400 a bad key, and an error in mid-stream comes after a 200.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import get_args

import msgspec
from msgspec.structs import replace

from piewf_protocol.agents import Refused
from piewf_protocol.governor import RefusalCause, Trouble

_QUOTA_MS = 5 * 60_000  # A wait this long means that a quota is spent, not that requests came too fast.
_LONGEST_MS = 400 * 86_400_000
_MINUTE = 60_000
_PAUSES: dict[Trouble, tuple[int, int]] = {
    "rate_limit": (500, _MINUTE),
    "unreachable": (1000, 30_000),
    "quota": (_MINUTE, 15 * _MINUTE),
    "login": (30_000, 5 * _MINUTE),
}
"""The first and the longest block for each kind of trouble, in milliseconds. Each block in a row doubles."""
_SEVERITY = get_args(Trouble)
_MAX_PATIENCE = 8
_MAX_WINDOW = 256
_MEMORY_MS = 10 * _MINUTE
_DETAIL_LENGTH = 300


class Circuit(msgspec.Struct, frozen=True, omit_defaults=True):
    """One account's state. It is stored in `governor.json`, and its times are in milliseconds since the epoch."""

    answered_at: int = msgspec.field(default=0, name="heard_at")
    """When the provider last answered, even with a refusal. It is 0 if it never has."""

    window: int | None = None
    """The most concurrent requests, or None for no limit."""
    narrowed_at: int = 0
    replies: int = 0
    """The successful replies since the window last changed."""
    stride: int = 0
    """What the window last grew by, unless a refusal has come since."""
    patience: int = 1
    """How many full windows of replies it takes to grow. It doubles each time that a larger window is refused."""

    trouble: Trouble | None = None
    """Why it was blocked. A reply to a request that was made after the block clears it."""
    detail: str = ""
    since: int = 0
    blocked_at: int = msgspec.field(default=0, name="closed_at")
    until: int = 0
    resets: bool = False
    """Whether `until`, the end of the block, is a time that the provider stated."""
    strikes: int = 0
    """The number of blocks in a row for this trouble."""
    epoch: int = 0
    """Counts blocks. A request of an earlier epoch was sent before the last block, so its answer is out of date."""


def request_limit(circuit: Circuit, now: int) -> float:
    """Return the most requests that may be in flight now."""
    if now < circuit.until:
        return 0
    # A single probe tests the provider, but not after just one lost connection: all would wait for its reply.
    if circuit.trouble in ("quota", "login") or (circuit.trouble == "unreachable" and circuit.strikes > 1):
        return 1
    return circuit.window or float("inf")


def answered(circuit: Circuit, now: int) -> Circuit:
    """Record that the provider was reached, whatever it said."""
    return replace(circuit, answered_at=now)


def replied(circuit: Circuit, epoch: int, now: int) -> Circuit:
    """Record a successful reply, which ends any block and may widen the window."""
    circuit = answered(circuit, now)
    if epoch != circuit.epoch:
        return circuit
    circuit = replace(circuit, trouble=None, detail="", since=0, until=0, resets=False, strikes=0)
    if circuit.window is None:
        return circuit
    if circuit.window >= _MAX_WINDOW or now - circuit.narrowed_at > _MEMORY_MS:
        return Circuit(answered_at=now, epoch=epoch)
    if circuit.replies + 1 < circuit.window * circuit.patience:
        return replace(circuit, replies=circuit.replies + 1)
    stride, patience = (2 * circuit.stride, 1) if circuit.stride else (1, circuit.patience)
    return replace(circuit, window=circuit.window + stride, replies=0, stride=stride, patience=patience)


def refused(
    circuit: Circuit, trouble: Trouble, detail: str, wait_ms: int | None, *, epoch: int, in_flight: int, now: int
) -> Circuit:
    """Record a refusal, which narrows the window or blocks the account. `in_flight` counts the other requests."""
    if trouble != "unreachable":
        circuit = answered(circuit, now)
    if trouble == "rate_limit":
        circuit = _narrowed(circuit, in_flight, now)
        if in_flight and wait_ms is None:
            return circuit
    is_current, was = epoch == circuit.epoch, circuit.trouble
    is_more_severe = was is None or _SEVERITY.index(trouble) > _SEVERITY.index(was)
    if not is_current and not is_more_severe:
        is_longer = wait_ms is not None and now + wait_ms > circuit.until
        return replace(circuit, until=now + (wait_ms or 0), resets=was == trouble) if is_longer else circuit

    is_fresh = was is None or now - circuit.until > _MEMORY_MS
    strikes = 0 if is_fresh or trouble != was else circuit.strikes
    first, longest = _PAUSES[trouble]
    pause = min(first << min(strikes, 20), longest)
    # Once a stated wait has proved too short, our own back-off is the minimum.
    wait = pause if wait_ms is None else max(wait_ms, pause if strikes else 0)
    return replace(
        circuit,
        trouble=trouble,
        detail=" ".join(detail.split())[:_DETAIL_LENGTH],
        since=now if is_fresh else circuit.since,
        blocked_at=now,
        until=max(now + wait, circuit.until),
        resets=wait == wait_ms,
        strikes=strikes + 1,
        epoch=circuit.epoch + 1,
    )


def unblocked(circuit: Circuit, now: int) -> Circuit:
    """End the block now, so that the next request tests the provider."""
    return replace(circuit, until=min(circuit.until, now), resets=False)


def exceeds_max_wait(circuit: Circuit, waiting_since: int, limit_ms: float, now: int) -> bool:
    """Tell whether the block ends later than an agent may wait."""
    return now < circuit.until and circuit.until > max(circuit.since, waiting_since) + limit_ms


def _narrowed(circuit: Circuit, in_flight: int, now: int) -> Circuit:
    window = max(1, min(in_flight, circuit.window or in_flight))
    patience = min(2 * circuit.patience, _MAX_PATIENCE) if circuit.stride else circuit.patience
    return replace(circuit, window=window, narrowed_at=now, replies=0, stride=0, patience=patience)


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
)
_NO_CREDIT = _any(
    "your credit balance is too low|you have reached your [a-z ]*usage limits|you.re out of extra usage",
    "you exceeded your current quota|insufficient_quota|billing_hard_limit_reached|key limit exceeded",
)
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
_EPOCH = re.compile(r'resets_at[\\": ]+(\d{10})\b')


@dataclass(frozen=True)
class Refusal:
    cause: RefusalCause
    detail: str = ""
    wait_ms: int | None = None
    """The wait that the provider asked for, if any."""


def read_refusal(report: Refused, now: int) -> Refusal:
    """Classify a failed request. A rate limit that asks for a long wait counts as a spent quota."""
    stated = _stated_wait(report, now)
    wait_ms = round(min(stated, _LONGEST_MS)) if stated is not None and stated > 0 else None
    cause = _cause(report)
    return Refusal("quota" if cause == "rate_limit" and (wait_ms or 0) >= _QUOTA_MS else cause, report.message, wait_ms)


def _cause(report: Refused) -> RefusalCause:
    status, text = report.status if report.status != 200 else None, report.message
    if status is None and _NO_CONNECTION.search(text):
        return "unreachable"
    if status is None and _LOST.search(text):
        return "cut_off"
    if status == 401 or _LOGIN.search(text):
        return "login"
    if status in (503, 529) or (status not in range(400, 429) and _OVERLOAD.search(text)):
        return "rate_limit"
    if _NEVER_FITS.search(text):
        return "request"
    is_limit = status == 429 or (status is None and _RATE.search(text))
    if is_limit and _PER_DAY.search(text):
        return "quota"
    if is_limit and _PER_MINUTE.search(text):  # Google calls these quotas too
        return "rate_limit"
    if status == 402 or _NO_CREDIT.search(text):
        return "quota"
    if status in (None, 429) and _QUOTA.search(text) and "e.g. check quota" not in text:
        return "quota"
    if is_limit:
        return "rate_limit"
    return "fault" if (status or 0) >= 500 or (report.is_transient and status in (None, 408, 409)) else "request"


def _stated_wait(report: Refused, now: int) -> float | None:
    with suppress(KeyError, ValueError):
        return float(report.headers["retry-after-ms"])
    with suppress(KeyError, ValueError):
        return float(report.headers["retry-after"]) * 1000
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(report.headers["retry-after"]).timestamp() * 1000 - now
    if found := _EPOCH.search(report.message):
        return int(found[1]) * 1000 - now
    if found := _TIMESTAMP.search(report.message):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{found[1]}T{found[2]}").replace(tzinfo=UTC).timestamp() * 1000 - now
    if found := _DURATION.search(report.message):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, found[1].lower()))
    return None

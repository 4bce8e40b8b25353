"""Decides how many requests an account, or one of its models, may be sent, and when. All functions are pure.

A rate-limit error shrinks the window of concurrent requests to those still in flight, which the provider has just
accepted. With none in flight, or when the provider names a wait, the circuit is blocked for a while. Successful replies
widen the window again.
"""

from typing import get_args

import msgspec
from msgspec.structs import replace

from piewf_protocol.governor import Trouble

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
    """The state of an account or a model, as `governor.json` stores it. Times are in milliseconds since the epoch."""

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


def passed(circuit: Circuit, epoch: int, now: int) -> Circuit:
    """Record that a request got past this circuit's trouble, which ends any block."""
    circuit = answered(circuit, now)
    if epoch != circuit.epoch:
        return circuit
    return replace(circuit, trouble=None, detail="", since=0, until=0, resets=False, strikes=0)


def replied(circuit: Circuit, epoch: int, now: int) -> Circuit:
    """Record a successful reply, which ends any block and may widen the window."""
    circuit = passed(circuit, epoch, now)
    if epoch != circuit.epoch or circuit.window is None:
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
    """Record a refusal, which narrows the window or blocks the circuit. `in_flight` counts the other requests."""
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

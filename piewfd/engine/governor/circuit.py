"""The policy for one account: how many requests it may be sent, and when. A pure function of its answers and a clock.

A refusal shrinks the window to the requests that are still in flight, which is what the provider has just shown that it
takes. With none in flight, or when the provider says so, the circuit closes for a while. Replies widen it again.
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
"""The first, which doubles, and the longest."""
_GRAVITY = get_args(Trouble)
_MOST_PATIENCE = 8
_WIDEST = 256
_MEMORY_MS = 10 * _MINUTE
_DETAIL_LENGTH = 300


class Circuit(msgspec.Struct, frozen=True, omit_defaults=True):
    heard_at: int = 0
    """When it last answered, with a refusal or otherwise. 0 if it never has."""

    window: int | None = None
    narrowed_at: int = 0
    replies: int = 0
    """Since the window last changed."""
    stride: int = 0
    """What the window last grew by, unless a refusal has come since."""
    patience: int = 1
    """The windows of replies that it takes to grow. Each growth that is refused makes the next one rarer."""

    trouble: Trouble | None = None
    """Set by a closing, and cleared by a reply to a request that was made after it."""
    detail: str = ""
    since: int = 0
    closed_at: int = 0
    until: int = 0
    resets: bool = False
    strikes: int = 0
    """Closings in a row for this trouble."""
    epoch: int = 0
    """Counts closings. A request of an earlier epoch was in flight at the last one, so its answer is old news."""


def room(circuit: Circuit, now: int) -> float:
    """The most requests that may be in flight."""
    if now < circuit.until:
        return 0
    # One lost connection is no outage, and all would be held up for the length of a probe's reply.
    if circuit.trouble in ("quota", "login") or (circuit.trouble == "unreachable" and circuit.strikes > 1):
        return 1
    return circuit.window or float("inf")


def answered(circuit: Circuit, now: int) -> Circuit:
    return replace(circuit, heard_at=now)


def replied(circuit: Circuit, epoch: int, now: int) -> Circuit:
    circuit = answered(circuit, now)
    if epoch != circuit.epoch:
        return circuit
    circuit = replace(circuit, trouble=None, detail="", since=0, until=0, resets=False, strikes=0)
    if circuit.window is None:
        return circuit
    if circuit.window >= _WIDEST or now - circuit.narrowed_at > _MEMORY_MS:
        return Circuit(heard_at=now, epoch=epoch)
    if circuit.replies + 1 < circuit.window * circuit.patience:
        return replace(circuit, replies=circuit.replies + 1)
    stride, patience = (2 * circuit.stride, 1) if circuit.stride else (1, circuit.patience)
    return replace(circuit, window=circuit.window + stride, replies=0, stride=stride, patience=patience)


def refused(
    circuit: Circuit, trouble: Trouble, detail: str, wait_ms: int | None, *, epoch: int, in_flight: int, now: int
) -> Circuit:
    """`in_flight` counts the other requests."""
    if trouble != "unreachable":
        circuit = answered(circuit, now)
    if trouble == "rate_limit":
        circuit = _narrowed(circuit, in_flight, now)
        if in_flight and wait_ms is None:
            return circuit
    is_news, was = epoch == circuit.epoch, circuit.trouble
    is_graver = was is None or _GRAVITY.index(trouble) > _GRAVITY.index(was)
    if not is_news and not is_graver:
        is_longer = wait_ms is not None and now + wait_ms > circuit.until
        return replace(circuit, until=now + (wait_ms or 0), resets=was == trouble) if is_longer else circuit

    is_fresh = was is None or now - circuit.until > _MEMORY_MS
    strikes = 0 if is_fresh or trouble != was else circuit.strikes
    first, longest = _PAUSES[trouble]
    pause = min(first << min(strikes, 20), longest)
    # A time that has once proved wrong is a floor, and no longer a promise.
    wait = pause if wait_ms is None else max(wait_ms, pause if strikes else 0)
    return replace(
        circuit,
        trouble=trouble,
        detail=" ".join(detail.split())[:_DETAIL_LENGTH],
        since=now if is_fresh else circuit.since,
        closed_at=now,
        until=max(now + wait, circuit.until),
        resets=wait == wait_ms,
        strikes=strikes + 1,
        epoch=circuit.epoch + 1,
    )


def hurried(circuit: Circuit, now: int) -> Circuit:
    """A person says that it is worth a try."""
    return replace(circuit, until=min(circuit.until, now), resets=False)


def is_hopeless(circuit: Circuit, waiting_since: int, limit_ms: float, now: int) -> bool:
    """Whether its next try lies beyond what an agent may wait."""
    return now < circuit.until and circuit.until > max(circuit.since, waiting_since) + limit_ms


def _narrowed(circuit: Circuit, in_flight: int, now: int) -> Circuit:
    window = max(1, min(in_flight, circuit.window or in_flight))
    patience = min(2 * circuit.patience, _MOST_PATIENCE) if circuit.stride else circuit.patience
    return replace(circuit, window=window, narrowed_at=now, replies=0, stride=0, patience=patience)

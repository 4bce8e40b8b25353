"""The base classes of events, and the wrapper for the values that they hold."""

from piewf_protocol.base import Json, Message


class Payload(Message, frozen=True):
    """A JSON value: inline if it is small, else in the run's `blobs/`, under its SHA-256."""

    value: Json = None
    blob: str | None = None
    size: int | None = None


class BaseEvent(Message, frozen=True, kw_only=True, tag_field="type"):
    seq: int = 0
    """Counts a run's events from 1. The journal fills it in, as it does `at`."""
    at: int = 0
    """Milliseconds since the epoch."""
    slept_ms: int = 0
    """For how much of the time since the previous event the machine was asleep, or the daemon frozen."""


class OperationEvent(BaseEvent, frozen=True, kw_only=True):
    path: str
    """The operation's identity: scope, kind, the start of its digest, and its number among equals."""

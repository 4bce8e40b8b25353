"""Upgrades the events of an older format as they are read. A stored log is never rewritten."""

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Failure
from piewf_protocol.events import CallPolicy, Event, OperationRequested

_SCRIPT_FAULTS = ("Bad option for ", "The script computed for over ")


def from_format_1(event: Event) -> Event:
    """Add the fields of format 2, which format 1 only implied or stated in a message."""
    match event:
        case events.RunCreated():
            return replace(event, hashes_max_turns=True)
        case OperationRequested():
            return _with_policy(event)
        case events.OperationFailed() | events.RunFailed() | events.RunConcluded() if event.error:
            return replace(event, error=_with_advice(event.error))
        case events.RemoteBlocked(cause="no_worker"):
            before, program, flags = event.message.partition("piewfctl worker ")
            return replace(event, command=program + flags, before_command=before)
    return event


def _with_advice(error: Failure) -> Failure:
    before = error.message.removesuffix(error.next_step.command) if error.next_step else None
    return replace(error, before_command=before, script_fault=error.message.startswith(_SCRIPT_FAULTS))


def _with_policy(event: OperationRequested) -> OperationRequested:
    """Give a request the policy that its scope and kind implied."""
    kind, name = (event.scope[-1].kind, event.scope[-1].name) if event.scope else ("", "")
    if kind == "node":
        policy = CallPolicy(reuse="superseded_failures")
    elif kind == "retro":
        policy = CallPolicy(local=True, read_only=True, best_effort=True)
    elif kind == "hook":
        policy = CallPolicy(
            reuse="never" if name in ("sandbox_ready", "sandbox_cleanup") else "default",
            local=True,
            keep_alive=name in ("run_complete", "run_failed", "sandbox_cleanup"),
            before_preparation=name == "sandbox_ready",
        )
    elif event.kind == "wait":
        policy = CallPolicy(background=True)
    else:
        return event
    return replace(event, policy=policy)

"""Upgrades the events of an older format as they are read. A stored log is never rewritten."""

from msgspec.structs import replace

from piewf_protocol.events import CallPolicy, Event, OperationRequested


def from_format_1(event: Event) -> Event:
    """Give a request the policy that format 1 implied by its scope and kind, and that format 2 states."""
    if not isinstance(event, OperationRequested):
        return event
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

"""Tells which of a run's commands belong to a landing, so that views can show them by their purpose."""

from piewfd.model.operation import Operation
from piewfd.model.state import RunState


def landing_of(run: RunState, operation: Operation) -> Operation | None:
    """Return the `land` operation that asked for this one, if any did."""
    parent = run.operations.get(operation.request.parent or "")
    return parent if parent and parent.request.kind == "land" else None


def is_landings_git(run: RunState, command: Operation) -> bool:
    """Tell whether it is one of a landing's own git commands, whose text and stdout are of no use to a person.

    Those have labels, and the check has none. Hooks print to stderr.
    """
    return command.request.kind == "shell" and bool(command.request.label) and landing_of(run, command) is not None

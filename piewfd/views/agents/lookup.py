"""Find the agent that a user's argument refers to."""

from piewf_protocol.errors import Code, WorkflowError
from piewfd.model.operation import Operation
from piewfd.model.state import RunState

_MAX_LISTED = 20


def agent_named(run: RunState, wanted: str) -> Operation:
    """Find an agent by number, ID or path, then by label, then by a label's prefix. Prefer an unfinished one."""
    agents = [operation for operation in run.operations.values() if operation.request.kind == "agent"]
    run_id, _, number = wanted.rpartition(":")
    is_this_run = run.run_id.startswith(run_id)
    found = [each for each in agents if (is_this_run and str(each.number) == number) or each.path == wanted]
    if not found and (labelled := [each for each in agents if wanted in each.names]):
        found = _unfinished(labelled) or labelled[-1:]
    if not found and not wanted.isdecimal():
        by_prefix = [each for each in agents if each.caption.casefold().startswith(wanted.casefold())]
        found = _unfinished(by_prefix) or by_prefix
    if len(found) == 1:
        return found[0]
    if not agents:
        raise WorkflowError(Code.UNKNOWN_AGENT_TYPE, f"The run has no agent. See: piewfctl status {run.short_id}")
    ambiguous = f"Several agents have the label {wanted!r}, or one that begins so" if wanted else "Say which agent"
    problem = ambiguous if found else f"The run has no agent {wanted!r}"
    raise WorkflowError(Code.UNKNOWN_AGENT_TYPE, f"{problem}. Give a number:\n{_format_agents(run, found or agents)}")


def _unfinished(agents: list[Operation]) -> list[Operation]:
    return [each for each in agents if not each.outcome]


def _format_agents(run: RunState, agents: list[Operation]) -> str:
    shown = sorted(agents, key=lambda each: each.state in ("completed", "queued", "cancelled"))[:_MAX_LISTED]
    lines = [f"{each.number:>4}  {each.state:<9}  {each.caption}" for each in shown]
    if hidden := len(agents) - len(shown):
        lines.append(f"and {hidden:,} more: piewfctl status {run.short_id}")
    return "\n".join(lines)

"""Says of each of a run's worktrees whether it has work to land, and how its last command ended."""

from piewf_protocol.events import Worktree
from piewf_protocol.results import LastCommand, WorktreeSummary
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.model.state import RunState


def worktrees(run: RunState) -> list[WorktreeSummary]:
    """Summarise the run's worktrees, in the order in which it asked for them."""
    commands, to_land = last_commands(run), {each.name for each in landable(run)}
    return [
        WorktreeSummary(
            each.name,
            each.root,
            each.branch,
            changed=each.tip != each.base,
            snapshot=each.base if each.snapshot else None,
            last_command=commands.get(each.name),
            landed=each.landed,
            dropped=each.dropped,
            launch_branch=each.launch_branch,
            landable=each.name in to_land,
        )
        for each in _in_order(run)
    ]


def landable(run: RunState) -> list[Worktree]:
    """List the worktrees that `land` takes by default. A graph's others only feed its main one."""
    waiting = [each for each in _in_order(run) if not (each.landed or each.dropped)]
    return [each for each in waiting if each.name == GRAPH_WORKTREE] if run.created.compiled else waiting


def last_commands(run: RunState) -> dict[str, LastCommand]:
    """Return how the last command in each worktree ended, by the worktree's name."""
    found: dict[str, LastCommand] = {}
    edited: set[str] = set()
    for each in sorted(run.operations.values(), key=lambda each: (each.last_event_at, each.request.seq), reverse=True):
        if (name := each.worktree) is None or name in found:
            continue
        if each.is_agent and each.effects.changes:
            edited.add(name)
        elif each.request.kind == "shell" and (each.starts or each.outcome) and each.request.scope[-1].kind != "hook":
            found[name] = LastCommand(each.title, each.number, each.exit_code if each.value else None, name in edited)
    return found


def _in_order(run: RunState) -> list[Worktree]:
    """Sort the worktrees by when each was asked for, since those of parallel branches are made in any order."""
    opened = (each.worktree for each in run.operations.values() if each.request.kind == "worktree")
    names = dict.fromkeys([*(() if run.created.lands else opened), *run.worktrees])
    return [each for name in names if (each := run.worktrees.get(name or "")) and not each.scratch]

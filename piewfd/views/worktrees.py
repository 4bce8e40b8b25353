"""Says of each of a run's worktrees whether it has work to land, and how its last command ended."""

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload, Worktree
from piewf_protocol.landing import LastCommand
from piewf_protocol.results import WorktreeSummary
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.model.operation import Operation
from piewfd.model.state import RunState


def worktrees(run: RunState) -> list[WorktreeSummary]:
    """Summarise the run's worktrees, in the order in which it asked for them."""
    commands, to_land = last_commands(run), {each.name for each in landable(run)}
    reasons = held_back(run, commands)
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
            launch_branch=default_target(run, each.name),
            landable=each.name in to_land,
            held_back=reasons.get(each.name),
            text=_described(each, commands.get(each.name), is_borrowed_to_land=bool(run.created.lands)),
        )
        for each in in_order(run)
    ]


def landable(run: RunState) -> list[Worktree]:
    """List the worktrees that `land` takes by default. A graph's others only feed its main one."""
    waiting = [each for each in in_order(run) if not (each.landed or each.dropped)]
    return [each for each in waiting if each.name == GRAPH_WORKTREE] if run.created.compiled else waiting


def held_back(run: RunState, commands: dict[str, LastCommand]) -> dict[str, str]:
    """Say of each worktree that was left failing or unfinished why it lands only by name or with a check."""
    last = {each.worktree: each for each in run.operations.values() if each.is_work and not each.request.parent}
    reasons = {}
    for name in (each.name for each in landable(run) if each.tip != each.base):
        if (command := commands.get(name)) and command.exit_code != 0:
            reasons[name] = f"its last command, `{command.title}`, failed"
        elif (operation := last.get(name)) and not operation.value:
            reasons[name] = f"its last step, `{operation.title}`, did not complete"
    return reasons


def default_target(run: RunState, name: str) -> str | None:
    """Return the branch that a worktree lands on unless another is named."""
    return run.worktrees[name].launch_branch or (run.created.checkout.branch if run.created.checkout else None)


def worktrees_named(run: RunState, names: list[str]) -> list[Worktree]:
    """Return the run's worktrees of those names, in that order and each once. A name may begin with `@`."""
    known = {name: each for name, each in run.worktrees.items() if not each.scratch}
    wanted = dict.fromkeys(name if name in known else name.removeprefix("@") for name in names)
    if unknown := [f"@{name}" for name in wanted if name not in known]:
        choice = f"It has {', '.join(f'@{name}' for name in known)}." if known else "It has none."
        raise WorkflowError(Code.INVALID_REQUEST, f"The run has no worktree {', '.join(unknown)}. {choice}")
    return [known[name] for name in wanted]


def last_commands(run: RunState) -> dict[str, LastCommand]:
    """Return how the last command in each worktree ended, by the worktree's name."""
    own = {
        name: LastCommand(each.title, each.exit_code if each.value else None, is_stale)
        for name, (each, is_stale) in _last_operations(run).items()
    }
    return own | {name: each.checked for name, each in run.worktrees.items() if each.checked}


def common_last_command(run: RunState, names: list[str]) -> str | None:
    """Return the command that all those worktrees ended on, if it wrote no file and its text alone would repeat it."""
    last = {name: each for name, (each, _) in _last_operations(run).items() if not run.worktrees[name].checked}
    texts = {_plain_text(last[name]) if name in last else None for name in names}
    return texts.pop() if len(texts) == 1 else None


def _last_operations(run: RunState) -> dict[str, tuple[Operation, bool]]:
    """Find the workflow's last command in each worktree, and tell whether files have changed since."""
    found: dict[str, tuple[Operation, bool]] = {}
    edited: set[str] = set()
    for each in sorted(run.operations.values(), key=_end_of, reverse=True):
        if (name := each.worktree or "") not in run.worktrees or name in found:
            continue
        if run.is_own_command(each) and (each.starts or each.outcome):
            found[name] = each, name in edited
        elif name not in edited and _has_changed_files(each):
            edited.add(name)
    return found


def _end_of(operation: Operation) -> tuple[int, int]:
    return operation.last_event_at, (operation.outcome or operation.request).seq


def _has_changed_files(operation: Operation) -> bool:
    return any(each.blob or _inline(each)["files"] for each in operation.effects.changes)  # a commit may be empty


def _plain_text(command: Operation) -> str | None:
    if command.request.request.blob or _has_changed_files(command):
        return None
    request = _inline(command.request.request)
    options = {name: value for name, value in request["options"].items() if name not in ("label", "timeoutMs")}
    return str(request["subject"]) if options in ({}, {"language": "bash"}) else None


def _inline(payload: Payload) -> dict[str, Json]:
    return dict(msgspec.json.decode(msgspec.json.encode(payload.value)))


def _described(worktree: Worktree, command: LastCommand | None, *, is_borrowed_to_land: bool) -> str:
    if landed := worktree.landed:
        checked = "" if landed.check else ", unchecked"
        if landed.pull_request:
            return f"in a pull request for {landed.onto}{checked}: {landed.pull_request}"
        if landed.commit:
            return f"landed on {landed.onto} as {landed.commit[:8]}{checked}"
        return f"already on {landed.onto}"
    if worktree.dropped:
        return "dropped" if worktree.tip != worktree.base else "no changes, dropped"
    where = f"{'changes' if worktree.tip != worktree.base else 'no changes'} on {worktree.branch}"
    if is_borrowed_to_land:  # its error says why
        return f"{where}, not landed"
    if command is None:
        return f"{where}; no command has run"
    return f"{where}; its last command, `{command.title}`, {ending_of(command)}"


def ending_of(command: LastCommand) -> str:
    """Say how a command ended, as in "passed"."""
    ending = {0: "passed", None: "did not finish"}.get(command.exit_code, f"failed with exit code {command.exit_code}")
    return f"{ending}, but files have changed since" if command.is_stale else ending


def in_order(run: RunState) -> list[Worktree]:
    """Sort the worktrees by when each was asked for, since those of parallel branches are made in any order."""
    opened = (each.worktree for each in run.operations.values() if each.request.kind == "worktree")
    names = dict.fromkeys([*(() if run.created.lands else opened), *run.worktrees])
    return [each for name in names if (each := run.worktrees.get(name or "")) and not each.scratch]

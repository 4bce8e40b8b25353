"""What to type once a run has ended. `run`, `wait`, `status` and `why` all say this, the likeliest first."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

from piewf_protocol.commands import option, word
from piewf_protocol.errors import Code, Failure
from piewf_protocol.results import Advice
from piewf_protocol.scope import GRAPH_WORKTREE
from piewf_protocol.states import ENDED
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.blame import may_need_edit, needs_edit


def advice(purpose: str, command: str, run: RunState, *words: str) -> Advice:
    """`words` are already quoted."""
    return Advice(purpose, " ".join(["piewfctl", command, run.short_id, *words]))


def after_the_end(run: RunState, overtaken_by: str | None = None) -> list[Advice]:
    """`overtaken_by` is a later retry, which works on the same branches."""
    if run.state not in ENDED:
        return []
    return [*_going_on(run), *_taking(run, overtaken_by)]


def mending(run: RunState) -> Advice:
    return advice("To go on with a mended script", "retry", run, option("--script", run.created.source_path or "FILE"))


def edit_left_out(file: str, method: str) -> str:
    """For a retry or a fork that is given no script. Not a whole command, which would drop the caller's other flags."""
    kept = f"{PurePath(file).name} has changed since the run, and this {method} keeps the old script."
    return f"{kept} To use the file as it is now, add: {option('--script', file)}"


def reading(run: RunState, operation: Operation) -> Iterator[Advice]:
    if operation.agent.attempts:
        yield advice("For its conversation", "transcript", run, str(operation.number))
    elif operation.request.kind == "shell":
        yield advice("For its output", "logs", run, str(operation.number))
    elif operation.is_setup:
        yield advice("For its output", "logs", run, word(operation.title))


def culprit(run: RunState) -> Operation | None:
    """The operation that the run failed at, or else its last command, if that did not succeed."""
    last = next((each for each in reversed(run.settled) if each.request.kind == "shell"), None)
    return run.operations.get(run.failed_at or "") or (last if last and last.exit_code != 0 else None)


def _going_on(run: RunState) -> Iterator[Advice]:
    if run.error:
        yield from _after_failure(run, run.error)
    elif run.state == "stopped":
        yield advice("To go on from there", "retry", run)


def _after_failure(run: RunState, error: Failure) -> Iterator[Advice]:
    paths = error.next_step.params.get("rerun", []) if error.next_step else []
    gates = [run.operations[path] for path in paths if path in run.operations]
    if error.next_step:
        yield Advice("To go on", error.next_step.command)
    elif needs_edit(run):
        yield Advice("A plain retry would fail in the same way. Edit the script, and then", mending(run).command)
        if error.code == Code.SCRIPT_ERROR and any(each.request.kind in ("agent", "shell") for each in run.settled):
            yield advice("If an answer was at fault instead, give `--rerun` its path from", "retry", run, "--plan")
    else:
        yield advice("To go on without repeating what is done", "retry", run)
    for operation in gates or filter(None, [culprit(run)]):
        yield from reading(run, operation)
    yield from _by_hand(run, gates)
    if error.next_step or (may_need_edit(run) and not needs_edit(run)):
        yield mending(run)


def _by_hand(run: RunState, gates: list[Operation]) -> Iterator[Advice]:
    for name, worktree in run.worktrees.items():
        if own := [gate for gate in gates if gate.worktree == name]:
            purpose = "To fix the files by hand before you ask again"
            if any(gate.changes or (gate.inherited and gate.inherited.changes) for gate in own):
                purpose = "It wrote files that git does not ignore, so asking again rolls back a fix by hand. To look"
            yield Advice(purpose, f"cd {word(worktree.cwd)}")


def _taking(run: RunState, overtaken_by: str | None) -> Iterator[Advice]:
    """Git refuses to merge a snapshot over the very files that it was made from, so its branch is taken as a patch."""
    changed = [each for each in run.worktrees.values() if each.tip != each.base]
    if run.created.compiled:
        changed = [each for each in changed if each.name == GRAPH_WORKTREE]
    if snapshots := sum(each.snapshot for each in changed):
        which = "The branch" if len(changed) == 1 else "Each branch" if snapshots == len(changed) else "A branch"
        caution = f"{which} starts with a snapshot of your uncommitted files, which a merge or a push would carry."
        yield advice(f"{caution} To see only the run's changes", "diff", run)
    elif changed and run.state == "completed":
        yield advice("For its changes", "diff", run)
    for each in changed if run.state == "completed" else ():
        purpose, only = ("To take them", []) if len(changed) == 1 else (f"To take {each.name!r}", [word(each.branch)])
        if each.snapshot:  # from a subfolder, `git apply` would skip the files outside it without a word
            apply = shlex.join(["git", "-C", run.checkout_of(each), "apply"])
            yield Advice(purpose, f"{advice(purpose, 'diff', run, *only).command} | {apply}")
        elif overtaken_by:
            yield Advice(f"The branch has passed to the retry {overtaken_by}. {purpose}", f"git merge {each.tip[:12]}")
        else:
            yield Advice(purpose, shlex.join(["git", "merge", each.tip[:12] if each.pending else each.branch]))

"""Each process is marked with the operation that it works for, so that a stop or a recovery ends only its own."""

from collections.abc import Iterable

from piewf_protocol.events import Event, RunLeftoversEnded
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.processes import sweep

_KEPT = "/kept"


def process_tag_of(run: RunState, operation: Operation) -> str:
    """The mark itself tells of `keepAlive`, so that those processes are spared even if the log is damaged."""
    return f"{run.run_id}/{operation.request.kind}-{operation.number}{_KEPT if operation.command.keep_alive else ''}"


def git_tag_of(run: RunState) -> str:
    return f"{run.run_id}/git"


async def end_unfinished_processes(run: RunState) -> None:
    """What a finished command left running, such as a server for later ones to test, is spared."""
    if run.unsettled:
        await sweep({git_tag_of(run), *_cut_off(run, run.unsettled.values())}.__contains__)


async def end_processes_cut_off(run: RunState, unfinished: Iterable[Operation]) -> None:
    if marks := _cut_off(run, unfinished):
        await sweep(marks.__contains__)


def _cut_off(run: RunState, unfinished: Iterable[Operation]) -> set[str]:
    return {
        process_tag_of(run, operation) for operation in unfinished if operation.starts and not operation.command.exited
    }


async def end_leftovers(run: RunState) -> list[Event]:
    """End the processes of a run that is ending, except what finished `keepAlive` commands left.

    Gives the event to log if an operation had any.
    """
    # After a crash, what was unfinished may have started a process that the log does not tell of.
    was_at_work = any(each.starts or each.request.kind == "worktree" for each in run.unsettled.values())
    if not (run.has_run_commands or run.worktrees or was_at_work):
        return []
    unfinished = _cut_off(run, (each for each in run.operations.values() if each.command.keep_alive))
    found = await sweep(lambda mark: mark in unfinished or _is_of(run.run_id, mark, kept_too=False))
    paths = [path for path, each in run.operations.items() if process_tag_of(run, each) in found] if found else []
    return [RunLeftoversEnded(paths=paths)] if paths else []


async def end_processes_of(run_id: str, *, kept_too: bool = False) -> None:
    """End a run's processes without reading its log."""
    await sweep(lambda mark: _is_of(run_id, mark, kept_too=kept_too))


def _is_of(run_id: str, mark: str, *, kept_too: bool) -> bool:
    return mark.startswith(f"{run_id}/") and (kept_too or not mark.endswith(_KEPT))

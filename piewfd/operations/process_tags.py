"""Tags each process with the operation that started it, so that a stop or a recovery ends only the right ones."""

from collections.abc import Iterable

from piewf_protocol.events import Event, RunLeftoversEnded
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.processes import sweep

_KEPT = "/kept"


def process_tag_of(run: RunState, operation: Operation) -> str:
    """Return the tag of an operation's processes. It includes `keepAlive`, which a damaged log then cannot lose."""
    return f"{run.run_id}/{operation.request.kind}-{operation.number}{_KEPT if operation.command.keep_alive else ''}"


def git_tag_of(run: RunState) -> str:
    """Return the tag of the git processes that the daemon itself starts for the run."""
    return f"{run.run_id}/git"


async def end_unfinished_processes(run: RunState) -> None:
    """End the processes of unfinished operations. Those that finished commands left, such as a server, are spared."""
    if run.unsettled:
        await sweep({git_tag_of(run), *_interrupted_tags(run, run.unsettled.values())}.__contains__)


async def end_interrupted_processes(run: RunState, unfinished: Iterable[Operation]) -> None:
    """End the processes of those operations, unless their command has exited."""
    if tags := _interrupted_tags(run, unfinished):
        await sweep(tags.__contains__)


def _interrupted_tags(run: RunState, unfinished: Iterable[Operation]) -> set[str]:
    started = (each for each in unfinished if each.starts and each.wait_until is None)  # a timer has no process
    return {process_tag_of(run, each) for each in started if not each.command.exited}


async def end_leftovers(run: RunState) -> list[Event]:
    """End the processes of a run that is ending, except those that finished `keepAlive` commands left.

    Return the event to log if any operation had some.
    """
    # After a crash, what was unfinished may have started a process that the log does not record.
    was_at_work = any(each.starts or each.request.kind == "worktree" for each in run.unsettled.values())
    if not (run.has_run_commands or run.worktrees or was_at_work):
        return []
    unfinished = _interrupted_tags(run, (each for each in run.operations.values() if each.command.keep_alive))
    found = await sweep(lambda tag: tag in unfinished or _is_of(run.run_id, tag, kept_too=False))
    paths = [path for path, each in run.operations.items() if process_tag_of(run, each) in found] if found else []
    return [RunLeftoversEnded(paths=paths)] if paths else []


async def end_processes_of(run_id: str, *, kept_too: bool = False) -> None:
    """End a run's processes without reading its log."""
    await sweep(lambda tag: _is_of(run_id, tag, kept_too=kept_too))


def _is_of(run_id: str, tag: str, *, kept_too: bool) -> bool:
    return tag.startswith(f"{run_id}/") and (kept_too or not tag.endswith(_KEPT))

"""Each process is marked with the operation that it works for, so that a stop or a recovery ends only its own."""

from collections.abc import Iterable

from piewfd.system.processes import sweep
from piewfd.views.operation import Operation
from piewfd.views.state import State


def mark_of(run: State, operation: Operation) -> str:
    return f"{run.run_id}/{operation.request.kind}-{operation.number}"


def git_mark_of(run: State) -> str:
    return f"{run.run_id}/git"


async def end_unfinished_processes(run: State) -> None:
    """What a finished command left running, such as a server for later ones to test, is spared."""
    if run.unsettled:
        await sweep({git_mark_of(run), *_cut_off(run, run.unsettled.values())}.__contains__)


async def end_processes_cut_off(run: State, unfinished: Iterable[Operation]) -> None:
    if marks := _cut_off(run, unfinished):
        await sweep(marks.__contains__)


def _cut_off(run: State, unfinished: Iterable[Operation]) -> set[str]:
    return {mark_of(run, operation) for operation in unfinished if operation.starts and not operation.exited}


async def end_all_processes(run: State) -> None:
    """With those of the runs that it is a retry of, since it reuses the commands that started them."""
    ancestry = run.created.ancestry
    await end_processes_of([run.run_id, *(ancestry.family if ancestry else [])])


async def end_processes_of(run_ids: list[str]) -> None:
    await sweep(lambda mark: mark.partition("/")[0] in run_ids)

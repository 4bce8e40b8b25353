from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.ungrouped import ungrouped

Result = TypeVar("Result")


async def first_of(*works: Callable[[], Awaitable[Result]]) -> Result:
    """The result of the one that ends first. The others are cancelled."""
    results: list[Result] = []

    async def enter(work: Callable[[], Awaitable[Result]]) -> None:
        results.append(await work())
        tasks.cancel_scope.cancel()

    with ungrouped(WorkflowError):
        async with anyio.create_task_group() as tasks:
            for work in works:
                tasks.start_soon(enter, work)
    return results[0]

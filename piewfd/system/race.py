"""Races concurrent tasks against each other."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.ungrouped import ungrouped

Result = TypeVar("Result")


async def first_of(*functions: Callable[[], Awaitable[Result]]) -> Result:
    """Run the functions concurrently, return the result of the first to finish, and cancel the others."""
    results: list[Result] = []

    async def run(function: Callable[[], Awaitable[Result]]) -> None:
        results.append(await function())
        tasks.cancel_scope.cancel()

    with ungrouped(WorkflowError):
        async with anyio.create_task_group() as tasks:
            for function in functions:
                tasks.start_soon(run, function)
    return results[0]

"""Tools for tasks of one event loop: a condition, named locks, a race, retries, and unwrapping of exception groups."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from piewf_protocol.errors import WorkflowError

Result = TypeVar("Result")


class Condition:
    """A condition variable without a lock, for tasks of one event loop.

    `notify_all` wakes every waiter, so keep one for each kind of change.
    """

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def notify_all(self) -> None:
        """Make every waiter test its predicate again."""
        if self._next is not None:
            self._next.set()
            self._next = None

    async def wait(self) -> None:
        """Wait for the next `notify_all`."""
        self._next = self._next or anyio.Event()
        await self._next.wait()

    async def wait_for(self, predicate: Callable[[], object]) -> None:
        """Return once the predicate is true, which may be at once."""
        while not predicate():
            await self.wait()


class Locks:
    """A lock for each name, which exists only while a task holds it or waits for it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[str, anyio.Lock]()

    def on(self, name: str) -> anyio.Lock:
        """Return the lock called `name`, for use in `async with`."""
        return self._locks.setdefault(name, anyio.Lock(fast_acquire=True))


async def race(*functions: Callable[[], Awaitable[Result]]) -> Result:
    """Run the functions concurrently, return the result of the first to finish, and cancel the others."""
    results: list[Result] = []

    async def run(function: Callable[[], Awaitable[Result]]) -> None:
        results.append(await function())
        tasks.cancel_scope.cancel()

    with unwrap_errors(WorkflowError):
        async with anyio.create_task_group() as tasks:
            for function in functions:
                tasks.start_soon(run, function)
    return results[0]


async def with_retries(work: Callable[[], Awaitable[Result]], pause_seconds: float = 1) -> Result:
    """Try the work up to three times, and raise its last `WorkflowError`."""
    for _ in range(2):
        with suppress(WorkflowError):
            return await work()
        await anyio.sleep(pause_seconds)
    return await work()


@contextmanager
def unwrap_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Replace an exception group that holds only these types with its first exception.

    `except*` cannot do this: before Python 3.11.4, and so on Debian 12, what it raises is wrapped again.
    """
    try:
        yield
    except ExceptionGroup as group:
        if group.split(kinds)[1] is None:
            raise group.exceptions[0] from None
        raise

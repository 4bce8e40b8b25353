"""Run coroutines as a deterministic program. They may await only the `Driver`, which resumes them in a fixed order."""

import itertools
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import anyio
import orjson

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy, Turn
from piewf_protocol.scope import Frame, FrameKind, OperationKind, Scope
from piewfd.engine import program
from piewfd.engine.program import Activation, Call, Entered, Fault, Left, Resolution, Returned, Threw

Result = TypeVar("Result")
Routine = Coroutine[object, Any, None]

_DEFAULT_POLICY = CallPolicy()


@dataclass(frozen=True)
class CallSite:
    """The scope, frame and policy with which calls are made."""

    scope: Scope = ()
    frame: int = 0
    policy: CallPolicy = _DEFAULT_POLICY

    def within(self, kind: FrameKind, name: str, policy: CallPolicy = _DEFAULT_POLICY) -> "CallSite":
        """Extend the scope by one name, and stay in the same frame."""
        return CallSite((*self.scope, Frame(kind, name)), self.frame, policy)


class OperationFailed(Exception):
    """The operation that a coroutine was waiting for has failed."""

    def __init__(self, fault: Fault) -> None:
        self.failure, self.path = fault.failure, fault.path


class Driver(program.Program):
    """A minimal event loop that turns coroutines' calls into commands, and resumes them with the outcomes."""

    def __init__(self, main: Callable[["Driver"], Routine]) -> None:
        """`main` must end by emitting `Returned` or `Threw`."""
        self._main = main
        self._commands: Activation = []
        self._ready: deque[tuple[Routine, object]] = deque()
        self._suspended: dict[object, Routine] = {}
        self._calls = itertools.count(1)
        self._frames = itertools.count(1)

    # The `Program` interface. An activation may search megabytes of output, so it runs in a thread.

    async def start(self) -> Activation:
        return await anyio.to_thread.run_sync(self._resume, self._main(self), None)

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        return await anyio.to_thread.run_sync(self._resume_each, resolutions)

    def _resume_each(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        commands: Activation = []
        for delivered, (call, outcome, _) in enumerate(resolutions):
            if call not in self._suspended or (commands and isinstance(commands[-1], Returned | Threw)):
                return delivered, commands
            commands += self._resume(self._suspended.pop(call), outcome)
        return len(resolutions), commands

    def _resume(self, first: Routine, given: object) -> Activation:
        self._ready.append((first, given))
        while self._ready:
            routine, given = self._ready.popleft()
            try:
                self._suspended[routine.send(given)] = routine
            except StopIteration:
                continue
        commands, self._commands = self._commands, []
        return commands

    # The interface for the coroutines.

    def emit(self, command: program.ProgramCommand) -> None:
        self._commands.append(command)

    async def call(
        self, site: CallSite, kind: OperationKind, subject: str, turn: Turn | None = None, /, **options: Json
    ) -> Json:
        """Request an operation and return its value, or raise `OperationFailed`. Options that are None are left out."""
        number, given = next(self._calls), {name: value for name, value in options.items() if value is not None}
        self.emit(Call(number, site.scope, kind, subject, given, site.frame, turn, policy=site.policy))
        outcome: program.Outcome = await _suspend(number)
        if isinstance(outcome, Fault):
            raise OperationFailed(outcome)
        return orjson.loads(outcome.json)

    @contextmanager
    def frame(self, outer: CallSite, kind: Literal["parallel", "branch"], name: str) -> Iterator[CallSite]:
        """Open a frame for concurrent work, so that a retry decides what to reuse in it apart from its siblings."""
        inner, failed = CallSite(outer.within(kind, name).scope, next(self._frames)), True
        self.emit(Entered(inner.scope, inner.frame, outer.frame))
        try:
            yield inner
            failed = False
        finally:
            self.emit(Left(inner.scope, failed, inner.frame))

    async def gather(self, tasks: Sequence[Callable[[], Awaitable[Result]]], limit: int) -> list[Result]:
        """Run the tasks, at most `limit` at once. After an error, start no more, and raise it once the others end."""
        queue, results, errors, key = deque(enumerate(tasks)), dict[int, Result](), list[Exception](), object()
        running = min(limit, len(tasks))

        async def worker() -> None:
            nonlocal running
            while queue and not errors:
                index, task = queue.popleft()
                try:
                    results[index] = await task()
                except Exception as error:
                    errors.append(error)
            running -= 1
            if not running:
                self._ready.append((self._suspended.pop(key), None))

        if running:
            self._ready.extend((worker(), None) for _ in range(running))
            await _suspend(key)
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(tasks))]


@types.coroutine
def _suspend(key: object) -> Generator[object, Any, Any]:
    return (yield key)

"""Runs coroutines as a program. They may await only the `Driver`, which resumes them in a fixed order."""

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
from piewfd.engine.program import (
    Activation,
    Call,
    Entered,
    Fault,
    Left,
    Outcome,
    Program,
    ProgramCommand,
    Resolution,
    Returned,
    Threw,
)

Result = TypeVar("Result")
Routine = Coroutine[object, Any, None]

_USUAL = CallPolicy()


@dataclass(frozen=True)
class Place:
    scope: Scope = ()
    frame: int = 0
    policy: CallPolicy = _USUAL

    def within(self, kind: FrameKind, name: str, policy: CallPolicy = _USUAL) -> "Place":
        """The same line of work, under a longer path."""
        return Place((*self.scope, Frame(kind, name)), self.frame, policy)


class OperationFailed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.failure, self.path = fault.failure, fault.path


class Driver(Program):
    def __init__(self, main: Callable[["Driver"], Routine]) -> None:
        """`main` says the program's last word."""
        self._main = main
        self._said: Activation = []
        self._ready: deque[tuple[Routine, object]] = deque()
        self._parked: dict[object, Routine] = {}
        self._calls = itertools.count(1)
        self._frames = itertools.count(1)

    # As a program. A step may have megabytes of output to search, so it is kept off the event loop.

    async def start(self) -> Activation:
        return await anyio.to_thread.run_sync(self._resume, self._main(self), None)

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        return await anyio.to_thread.run_sync(self._resume_each, resolutions)

    def _resume_each(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        said: Activation = []
        for taken, (call, outcome, _) in enumerate(resolutions):
            if call not in self._parked or (said and isinstance(said[-1], Returned | Threw)):
                return taken, said
            said += self._resume(self._parked.pop(call), outcome)
        return len(resolutions), said

    def _resume(self, first: Routine, given: object) -> Activation:
        self._ready.append((first, given))
        while self._ready:
            routine, given = self._ready.popleft()
            try:
                self._parked[routine.send(given)] = routine
            except StopIteration:
                continue
        said, self._said = self._said, []
        return said

    # For the coroutines

    def say(self, command: ProgramCommand) -> None:
        self._said.append(command)

    async def call(
        self, place: Place, kind: OperationKind, subject: str, turn: Turn | None = None, /, **options: Json
    ) -> Json:
        """Options that are None are left out."""
        number, given = next(self._calls), {name: value for name, value in options.items() if value is not None}
        self.say(Call(number, place.scope, kind, subject, given, place.frame, turn, policy=place.policy))
        outcome: Outcome = await _park(number)
        if isinstance(outcome, Fault):
            raise OperationFailed(outcome)
        return orjson.loads(outcome.json)

    @contextmanager
    def frame(self, outer: Place, kind: Literal["parallel", "branch"], name: str) -> Iterator[Place]:
        """A line of work of its own, which a retry judges apart from its siblings."""
        inner, failed = Place(outer.within(kind, name).scope, next(self._frames)), True
        self.say(Entered(inner.scope, inner.frame, outer.frame))
        try:
            yield inner
            failed = False
        finally:
            self.say(Left(inner.scope, failed, inner.frame))

    async def together(self, works: Sequence[Callable[[], Awaitable[Result]]], limit: int) -> list[Result]:
        """At most `limit` at once. After an error none is begun, and it is raised once the others have ended."""
        queue, results, errors, key = deque(enumerate(works)), dict[int, Result](), list[Exception](), object()
        going = min(limit, len(works))

        async def work_off() -> None:
            nonlocal going
            while queue and not errors:
                index, work = queue.popleft()
                try:
                    results[index] = await work()
                except Exception as error:
                    errors.append(error)
            going -= 1
            if not going:
                self._ready.append((self._parked.pop(key), None))

        if going:
            self._ready.extend((work_off(), None) for _ in range(going))
            await _park(key)
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(works))]


@types.coroutine
def _park(key: object) -> Generator[object, Any, Any]:
    return (yield key)

"""Scripts as programs, run by a few worker processes.

A script's source is never parsed or run in the daemon. A program stays on the worker that opened it, and a worker
is ended only when it has had no work for a while and is not the last.
"""

import itertools
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from piewf_protocol.base import Dialect
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, WorkflowError
from piewfd.engine.program import Activation, Header, Outline, Program, ProgramLost, Resolution, Threw, Value
from piewfd.languages.script.limits import Limits
from piewfd.languages.script.link import Link, WorkerBroke
from piewfd.languages.script.messages import Close, GetHeader, GetOutline, Hand, Start

_READING_ATTEMPTS = 3
_decode_step = msgspec.json.Decoder(Activation).decode
_decode_outline = msgspec.json.Decoder(Outline).decode


@dataclass(eq=False)
class _Worker:
    link: Link
    load: int = 0
    life: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    async def run(self) -> None:
        with self.life:
            await self.link.run()


class ScriptWorkers:
    def __init__(self, tasks: TaskGroup, limits: Limits = Limits()) -> None:  # noqa: B008 - it is frozen
        self._tasks = tasks
        self._limits = limits
        self._workers: list[_Worker] = []
        self._numbers = itertools.count(1)

    async def outline(self, source: str, dialect: Dialect | None = None, *, lives_with_claude: bool = False) -> Outline:
        """What can be told of a script without running it."""
        try:
            return _decode_outline(await self._read(GetOutline(source, dialect, lives_with_claude)))
        except WorkerBroke as broke:
            return Outline(frozenset(), [], [], [broke.failure])

    async def header(self, source: str) -> Header:
        """Far quicker than an outline."""
        return msgspec.json.decode(await self._read(GetHeader(source)), type=Header)

    @asynccontextmanager
    async def open(
        self,
        source: str,
        args: bytes,
        functions: Sequence[str] = (),
        dialect: Dialect = "pi",
        reading: BudgetSnapshot | None = None,
        path: str = "",
    ) -> AsyncIterator[Program]:
        """`path` is that of the `workflow()` call which runs the script, if one does."""
        number = next(self._numbers)
        with self._borrow() as link:
            try:
                yield _Script(link, Start(number, source, args.decode(), list(functions), dialect, reading, path))
            finally:
                link.tell(Close(number))

    async def _read(self, request: GetOutline | GetHeader) -> msgspec.Raw:
        for _ in range(_READING_ATTEMPTS):
            with self._borrow() as link, suppress(ProgramLost):
                (body,) = await link.ask(request)
                return body
        raise WorkflowError(Code.INTERNAL_ERROR, "Script workers keep being killed. Is the machine out of memory?")

    @contextmanager
    def _borrow(self) -> Iterator[Link]:
        worker = self._least_loaded()
        worker.load += 1
        worker.life.deadline = math.inf
        try:
            yield worker.link
        finally:
            worker.load -= 1
            if worker.load == 0 and any(other.life.deadline == math.inf for other in self._living() if other != worker):
                worker.life.deadline = anyio.current_time() + self._limits.idle_seconds

    def _least_loaded(self) -> _Worker:
        self._workers = self._living()
        if len(self._workers) < self._limits.workers and all(worker.load for worker in self._workers):
            worker = _Worker(Link(self._limits))
            self._tasks.start_soon(worker.run, name="script worker")
            self._workers.append(worker)
        return min(self._workers, key=lambda worker: worker.load)

    def _living(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.link.alive and not worker.life.cancel_called]


@dataclass(frozen=True)
class _Script(Program):
    link: Link
    opening: Start

    async def start(self) -> Activation:
        try:
            return await _joined(await self.link.ask(self.opening))
        except WorkerBroke as broke:
            return [Threw(broke.failure)]

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        has_budget = self.opening.dialect == "claude"
        sent = [
            (call, outcome.json.decode() if isinstance(outcome, Value) else outcome, reading if has_budget else None)
            for call, outcome, reading in resolutions
        ]
        try:
            taken, *parts = await self.link.ask(Hand(self.opening.program, sent))
        except WorkerBroke as broke:
            return 1, [Threw(broke.failure)]
        return int(bytes(taken)), await _joined(parts)


async def _joined(parts: list[msgspec.Raw]) -> Activation:
    step = _decode_step(parts[0])
    for part in parts[1:]:
        await checkpoint()
        step += _decode_step(part)
    return step

"""Run scripts as programs in a small pool of worker processes.

A script's source is never parsed or run in the daemon. A program stays on the worker that opened it. A worker is
stopped only when it has been idle for a while and is not the last one.
"""

import itertools
import math
import os
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import ByteReceiveStream, TaskGroup
from anyio.lowlevel import checkpoint

from piewf_protocol.base import Dialect
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.framing import Splitter, frame
from piewfd.engine.program import Activation, Program, ProgramLost, Resolution, Threw, Value
from piewfd.languages.script import messages
from piewfd.languages.script.messages import Header, Limits, Outline
from piewfd.system.processes import open_child
from piewfd.system.streams import PEER_GONE, open_pipe

_ANALYSIS_ATTEMPTS = 3
_decode_activation = msgspec.json.Decoder(Activation).decode
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_decode_response = msgspec.json.Decoder(messages.Response[msgspec.Raw]).decode


class WorkerCrashed(WorkflowError):
    """The worker died because of this request, so sending it again would kill the next worker too."""


@dataclass(slots=True)
class _PendingResponse:
    parts: list[msgspec.Raw] = field(default_factory=list)
    error: Exception | None = None
    ready: anyio.Event = field(default_factory=anyio.Event)


class WorkerConnection:
    """The daemon's connection to one worker process.

    Only the connection's own tasks touch the pipes, so a caller may be cancelled at any moment: its request is still
    sent whole, and the response is read and dropped.
    """

    def __init__(self, limits: Limits) -> None:
        self.alive = True
        self.load = 0
        """The number of its open programs and analysis requests."""
        self.lifetime = anyio.CancelScope()
        """The scope that stops the process. It has a deadline while the worker is idle."""
        self._limits = limits
        self._pending: deque[_PendingResponse] = deque()
        self._early_requests = bytearray()
        self._send: Callable[[bytes], None] = self._early_requests.extend
        """Writes to the process or, until that has a pipe, to `_early_requests`."""

    async def request(self, request: messages.Request) -> list[msgspec.Raw]:
        """Send a request and return its response's parts. Raise `WorkerCrashed` or `ProgramLost` if the worker dies."""
        if not self.alive:
            raise ProgramLost("The script's worker has ended.")
        self._send(frame(request))
        pending = _PendingResponse()
        self._pending.append(pending)
        await pending.ready.wait()
        if pending.error:
            raise pending.error
        return pending.parts

    def notify(self, request: messages.Close) -> None:
        if self.alive:
            self._send(frame(request))

    async def run(self) -> None:
        """Run the process until it dies or this task is cancelled, then fail the pending requests."""
        failure = None
        try:
            with self.lifetime:
                failure = self._failure_for_exit(await self._run_process())
        except OSError as error:
            failure = Failure(Code.INTERNAL_ERROR, f"A script worker could not be started: {error}.")
        finally:
            self.alive = False
            for index, pending in enumerate(self._pending):
                pending.error = WorkerCrashed.of(failure) if failure and index == 0 else ProgramLost("The worker died.")
                pending.ready.set()

    async def _run_process(self) -> int:
        """Start the process, relay messages until it ends, and return its exit status."""
        command = [sys.executable, "-m", "piewfd.languages.script.worker", msgspec.json.encode(self._limits).decode()]
        async with open_pipe() as (stdin, writer):
            writer.write(self._early_requests)
            self._early_requests.clear()
            self._send = writer.write
            async with open_child(command, cwd="/", env=_environment(), stdin=stdin, stderr=None) as process:
                assert process.stdout
                await self._read_responses(process.stdout)
                self.alive = False
                return await process.wait()

    async def _read_responses(self, stdout: ByteReceiveStream) -> None:
        splitter = Splitter(sys.maxsize)  # The worker limits the size of its own output.
        with suppress(*PEER_GONE):
            while True:
                for line in splitter.feed(await stdout.receive(256 * 1024)):
                    assert isinstance(line, bytes)
                    response = _decode_response(line)
                    self._pending[0].parts.append(response.body)
                    if response.last:
                        self._pending.popleft().ready.set()

    def _failure_for_exit(self, status: int) -> Failure | None:
        """Return the failure that the current request caused, or None if the worker was killed from outside."""
        if status == -signal.SIGPROF:
            return self._limits.out_of_time()
        if status > 0 or -status in _CRASH_SIGNALS:
            return Failure(Code.INTERNAL_ERROR, f"The script's worker crashed (status {status}). See the daemon's log.")
        return None


def _environment() -> dict[str, str]:
    """Build a worker's environment: enough to import the daemon's code, and none of its secrets."""
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return {**inherited, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


class ScriptWorkers:
    """The pool of worker processes that analyse and run scripts."""

    def __init__(self, tasks: TaskGroup, limits: Limits = Limits(), primitives: Sequence[str] = ()) -> None:  # noqa: B008
        """`primitives` are the kinds of operation that get a global of the plain shape `kind(subject, options)`."""
        self.primitives = list(primitives)
        self._tasks = tasks
        self._limits = limits
        self._workers: list[WorkerConnection] = []
        self._program_ids = itertools.count(1)

    async def outline(self, source: str, dialect: Dialect | None = None, *, lives_with_claude: bool = False) -> Outline:
        """Analyse a script without running it."""
        request = messages.GetOutline(source, dialect, lives_with_claude)
        try:
            return msgspec.json.decode(await self._analyse(request), type=Outline)
        except WorkerCrashed as crash:
            return Outline(frozenset(), [], [], [crash.failure])

    async def header(self, source: str) -> Header:
        """Read a script's `meta` header, which is much faster than a full outline."""
        return msgspec.json.decode(await self._analyse(messages.GetHeader(source)), type=Header)

    @asynccontextmanager
    async def open(
        self,
        source: str,
        args: bytes,
        functions: Sequence[str] = (),
        dialect: Dialect = "pi",
        budget: BudgetSnapshot | None = None,
        path: str = "",
    ) -> AsyncIterator[Program]:
        """Open a script as a program. `path` is the path of the `workflow()` call that runs it, if any."""
        number = next(self._program_ids)
        start = messages.Start(number, source, args.decode(), list(functions), dialect, budget, path, self.primitives)
        with self._borrow() as connection:
            try:
                yield _Script(connection, start)
            finally:
                connection.notify(messages.Close(number))

    async def _analyse(self, request: messages.GetOutline | messages.GetHeader) -> msgspec.Raw:
        for _ in range(_ANALYSIS_ATTEMPTS):
            with self._borrow() as connection, suppress(ProgramLost):
                (body,) = await connection.request(request)
                return body
        raise WorkflowError(Code.INTERNAL_ERROR, "Script workers keep being killed. Is the machine out of memory?")

    @contextmanager
    def _borrow(self) -> Iterator[WorkerConnection]:
        """Reserve the least loaded worker, and start its idle timer once it has no more work."""
        worker = self._least_loaded()
        worker.load += 1
        worker.lifetime.deadline = math.inf
        try:
            yield worker
        finally:
            worker.load -= 1
            others = [other for other in self._live_workers() if other != worker]
            if worker.load == 0 and any(other.lifetime.deadline == math.inf for other in others):
                worker.lifetime.deadline = anyio.current_time() + self._limits.idle_seconds

    def _least_loaded(self) -> WorkerConnection:
        self._workers = self._live_workers()
        if len(self._workers) < self._limits.workers and all(worker.load for worker in self._workers):
            worker = WorkerConnection(self._limits)
            self._tasks.start_soon(worker.run, name="script worker")
            self._workers.append(worker)
        return min(self._workers, key=lambda worker: worker.load)

    def _live_workers(self) -> list[WorkerConnection]:
        return [worker for worker in self._workers if worker.alive and not worker.lifetime.cancel_called]


@dataclass(frozen=True)
class _Script(Program):
    connection: WorkerConnection
    start_request: messages.Start

    async def start(self) -> Activation:
        try:
            return await _join_parts(await self.connection.request(self.start_request))
        except WorkerCrashed as crash:
            return [Threw(crash.failure)]

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        has_budget = self.start_request.dialect == "claude"
        sent = [
            (call, outcome.json.decode() if isinstance(outcome, Value) else outcome, budget if has_budget else None)
            for call, outcome, budget in resolutions
        ]
        try:
            taken, *parts = await self.connection.request(messages.Activate(self.start_request.program, sent))
        except WorkerCrashed as crash:
            return 1, [Threw(crash.failure)]
        return int(bytes(taken)), await _join_parts(parts)


async def _join_parts(parts: list[msgspec.Raw]) -> Activation:
    activation = _decode_activation(parts[0])
    for part in parts[1:]:
        await checkpoint()
        activation += _decode_activation(part)
    return activation

"""The daemon's end of one worker process.

Only the link's own tasks touch the pipes, so a caller may be cancelled at any moment: its request is still sent
whole, and its reply is read and dropped. Every request ends in a reply, `WorkerBroke` or `ProgramLost`.
"""

import os
import signal
import sys
from collections import deque
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import ByteReceiveStream

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.framing import Splitter, frame
from piewfd.engine.program import ProgramLost
from piewfd.languages.script.limits import Limits
from piewfd.languages.script.messages import Close, GetHeader, GetOutline, Hand, Reply, Start
from piewfd.system.channel import PEER_GONE
from piewfd.system.outlet import Outlet
from piewfd.system.processes import child

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_decode_reply = msgspec.json.Decoder(Reply[msgspec.Raw]).decode


class WorkerBroke(WorkflowError):
    """The worker died of this very request, so asking again would kill the next one too."""


@dataclass(slots=True)
class _Answer:
    parts: list[msgspec.Raw] = field(default_factory=list)
    error: Exception | None = None
    ready: anyio.Event = field(default_factory=anyio.Event)


class Link:
    def __init__(self, limits: Limits) -> None:
        self.alive = True
        self._limits = limits
        self._awaited: deque[_Answer] = deque()
        self._outlet = Outlet()

    async def ask(self, request: GetOutline | GetHeader | Start | Hand) -> list[msgspec.Raw]:
        if not self.alive:
            raise ProgramLost("The script's worker has ended.")
        self._outlet.post(frame(request))
        answer = _Answer()
        self._awaited.append(answer)
        await answer.ready.wait()
        if answer.error:
            raise answer.error
        return answer.parts

    def tell(self, request: Close) -> None:
        if self.alive:
            self._outlet.post(frame(request))

    async def run(self) -> None:
        """Own the process until it dies or this is cancelled."""
        blame = None
        try:
            blame = self._blame(await self._converse())
        except OSError as error:
            blame = Failure(Code.INTERNAL_ERROR, f"A script worker could not be started: {error}.")
        finally:
            self.alive = False
            for place, answer in enumerate(self._awaited):
                answer.error = WorkerBroke.of(blame) if blame and place == 0 else ProgramLost("The worker died.")
                answer.ready.set()

    async def _converse(self) -> int:
        command = [sys.executable, "-m", "piewfd.languages.script.worker", msgspec.json.encode(self._limits).decode()]
        async with AsyncExitStack() as stack:
            with self._outlet.piped(stack) as stdin:
                process = await stack.enter_async_context(
                    child(command, cwd="/", env=_environment(), stdin=stdin, stderr=None)
                )
            assert process.stdout
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._outlet.keep_flushing)
                await self._read(process.stdout)
                tasks.cancel_scope.cancel()
            self.alive = False
            return await process.wait()

    async def _read(self, stdout: ByteReceiveStream) -> None:
        splitter = Splitter(sys.maxsize)  # the worker bounds what it says
        with suppress(*PEER_GONE):
            while True:
                for line in splitter.feed(await stdout.receive(256 * 1024)):
                    assert isinstance(line, bytes)
                    reply = _decode_reply(line)
                    self._awaited[0].parts.append(reply.body)
                    if reply.last:
                        self._awaited.popleft().ready.set()

    def _blame(self, status: int) -> Failure | None:
        """What the request in progress did to the worker, unless the end came from outside."""
        if status == -signal.SIGPROF:
            return self._limits.out_of_time()
        if status > 0 or -status in _CRASHES:
            return Failure(Code.INTERNAL_ERROR, f"The script's worker crashed (status {status}). See the daemon's log.")
        return None


def _environment() -> dict[str, str]:
    """Enough to find the code that the daemon runs, and none of its secrets."""
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return {**inherited, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

"""A Pi process with our extension in it, from its start to its end.

Its stdin stays open and silent: Pi exits when that closes, as it does however the daemon dies.
Its output may hold secrets, so it is dropped, but for the end of stderr, which explains a death.
"""

import os
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import anyio
import msgspec
from anyio.abc import Process, SocketListener

from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import Greeting
from piewf_protocol.locations import NODE_MODULES, Environment
from piewfd.harnesses.pi.pi import command_for, diagnose, require_versions
from piewfd.system.channel import PEER_GONE, Channel
from piewfd.system.processes import GRACE_SECONDS, PROCESS_TAG, child
from piewfd.system.secrets import redact

START_SECONDS = 60.0
SOCKET_VARIABLE = "PIEWF_HOST_SOCKET"

ARGUMENTS = [
    *("--no-session", "--no-approve"),
    *("--no-extensions", "--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files"),
    *("--extension", str(Path(__file__).parent / "extension" / "index.ts")),
]
_STDERR_BYTES = 8192
_STDERR_LINES = 8


def host_mark(folder: Path) -> str:
    """Marks the hosts of one store, and what their extensions start. Agents' commands have marks of their own."""
    return f"hosts/{folder.name}"


def with_our_modules(env: Environment) -> dict[str, str]:
    """So that extensions can import `pi-extensible-workflows`."""
    return {**env, "NODE_PATH": os.pathsep.join(filter(None, [str(NODE_MODULES), env.get("NODE_PATH")]))}


class KilledAtStart(WorkflowError):
    """That says nothing of the Pi itself, so another may well start."""


class PiProcess:
    def __init__(self, process: Process, env: Environment) -> None:
        self.was_killed = False
        """Known once `cause_of_exit` has returned."""
        self._process = process
        self._env = env
        self._stderr = b""
        self._stderr_closed = anyio.Event()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def drain(self) -> None:
        """Keep its pipes from filling, until they close."""
        assert self._process.stderr
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._drop_stdout)
            async for chunk in self._process.stderr:
                self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
            self._stderr_closed.set()

    async def _drop_stdout(self) -> None:
        assert self._process.stdout
        async for _ in self._process.stdout:
            pass

    async def wait(self) -> None:
        await self._process.wait()

    async def cause_of_exit(self) -> str:
        """How a process that has hung up ended. It is dead when this returns."""
        with anyio.move_on_after(GRACE_SECONDS):
            await self._process.wait()
        status = self._process.returncode
        self.was_killed = status in (-signal.SIGKILL, -signal.SIGTERM)  # now, since our own kill does not count
        self.kill()
        with anyio.move_on_after(GRACE_SECONDS):  # a process that left the group may hold the pipe
            await self._stderr_closed.wait()
        if status is None:
            return self.with_last_words("hung up, and was killed")
        return self.with_last_words(f"was killed by signal {-status}" if status < 0 else f"exited with status {status}")

    def with_last_words(self, fate: str) -> str:
        lines = redact(self._stderr.decode(errors="replace"), self._env).strip().splitlines()[-_STDERR_LINES:]
        return "\n".join([f"{fate}{', after saying:' if lines else '.'}", *(line[:500] for line in lines)])


@asynccontextmanager
async def started(pi: Path, env: Environment, cwd: str, folder: Path) -> AsyncIterator[tuple[PiProcess, Channel]]:
    """A Pi that is ready for orders, until the block ends. Otherwise PI_UNAVAILABLE, perhaps in an exception group."""
    address = folder / f"host-{secrets.token_hex(4)}.sock"
    async with AsyncExitStack() as stack:
        stack.callback(address.unlink, missing_ok=True)
        listener = await stack.enter_async_context(await anyio.create_unix_listener(address, mode=0o600))
        own_env = {**with_our_modules(env), "PWD": cwd, SOCKET_VARIABLE: str(address), PROCESS_TAG: host_mark(folder)}
        try:
            command = [*command_for(pi, env), "--mode", "rpc", *ARGUMENTS]
            spawned = await stack.enter_async_context(child(command, cwd=cwd, env=own_env, stdin=PIPE))
        except OSError as error:
            raise await diagnose(pi, env, cwd, f"could not be run: {error.strerror}.") from error
        process = PiProcess(spawned, env)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(process.drain)

        with anyio.move_on_after(START_SECONDS) as patience:
            met = await _meet(listener, process, stack)
        if patience.cancelled_caught:
            process.kill()
            raise await diagnose(pi, env, cwd, process.with_last_words(f"was not ready in {START_SECONDS:g} seconds"))
        if met is None:
            refusal = await diagnose(pi, env, cwd, await process.cause_of_exit())
            raise KilledAtStart.of(refusal.failure) if process.was_killed else refusal
        channel, greeting = met
        require_versions(pi, greeting.pi, greeting.node)
        address.unlink(missing_ok=True)  # now, because a daemon that is killed tidies nothing
        yield process, channel


async def _meet(listener: SocketListener, process: PiProcess, stack: AsyncExitStack) -> tuple[Channel, Greeting] | None:
    """None if the process ends first."""
    met = None
    async with anyio.create_task_group() as race:

        async def watch() -> None:
            await process.wait()
            race.cancel_scope.cancel()

        race.start_soon(watch)
        stream = await listener.accept()
        stack.push_async_callback(stream.aclose)
        channel = Channel(stream, stream)
        with suppress(*PEER_GONE):
            line = await channel.receive()
            assert isinstance(line, bytes)
            met = channel, msgspec.json.decode(line, type=Greeting)
        race.cancel_scope.cancel()
    return met

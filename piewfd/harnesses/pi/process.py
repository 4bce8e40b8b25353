"""Starts and stops the Pi process of an agent host, and chooses its environment.

Its stdin stays open and unused. Pi exits when stdin closes, so it ends with the daemon however the daemon dies.
Its output may hold secrets, so it is dropped, except for the end of stderr, which explains an exit.
"""

import os
import re
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

import anyio
import msgspec
from anyio.abc import Process, SocketAttribute, SocketListener

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Greeting
from piewf_protocol.locations import NODE_MODULES, Environment
from piewfd.harnesses.pi.executable import command_for, diagnose, require_versions
from piewfd.harnesses.pi.status_file import HostStatus
from piewfd.system.concurrency import race
from piewfd.system.linux import peer_credentials
from piewfd.system.processes import GRACE_SECONDS, PROCESS_TAG, open_child, signal_group
from piewfd.system.secrets import redact
from piewfd.system.streams import PEER_GONE, Channel

START_SECONDS = 60.0
SOCKET_VARIABLE = "PIEWF_HOST_SOCKET"

ARGUMENTS = [
    *("--no-session", "--no-approve"),
    *("--no-extensions", "--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files"),
    *("--extension", str(Path(__file__).parent / "extension" / "index.ts")),
]
_STDERR_BYTES = 8192
_STDERR_LINES = 8
_INCOMPATIBLE_STATUS = 78  # The extension's check of Pi's internals failed, and its last line says why.
_PER_SHELL = re.compile(
    rf"""
    {PROCESS_TAG} | _ | PWD | OLDPWD | SHLVL | PS[0-4] | COLUMNS | LINES
    | STARSHIP_SESSION_KEY | ATUIN_(SESSION|HISTORY_ID)
    | TTY | GPG_TTY | TERM | TERM_\w+ | COLORTERM | COLORFGBG | WINDOWID | WINDOW | STY | TMUX | TMUX_PANE
    | (ALACRITTY|GHOSTTY|GNOME_TERMINAL|HERDR|ITERM|KITTY|KONSOLE|VTE|WEZTERM|WT|ZELLIJ)(_\w+)?
    | SSH_(TTY|CLIENT|CONNECTION) | XDG_(SESSION_ID|VTNR) | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID
    | PI_(SESSION_ID|SESSION_FILE|PROVIDER|MODEL|REASONING_LEVEL)
    """,
    re.VERBOSE,
)


def host_tag(folder: Path) -> str:
    """Return the process tag of a store's hosts and of what their extensions start. Agents' commands have others."""
    return f"hosts/{folder.name}"


def with_our_modules(env: Environment) -> dict[str, str]:
    """Return `env` with a NODE_PATH that lets extensions import `pi-extensible-workflows`."""
    return {**env, "NODE_PATH": os.pathsep.join(filter(None, [str(NODE_MODULES), env.get("NODE_PATH")]))}


def shared_by_shells(env: Environment) -> dict[str, str]:
    """Drop the variables that differ between terminals, so that launches from all of them can share a host."""
    return {name: value for name, value in env.items() if not _PER_SHELL.fullmatch(name)}


def in_terminal(env: Environment, terminal: Environment) -> dict[str, str]:
    """Add a terminal's own variables, but not its process tag, since a sweep would then end the person's shell."""
    own = {name: value for name, value in terminal.items() if _PER_SHELL.fullmatch(name) and name != PROCESS_TAG}
    return shared_by_shells(env) | own


class KilledAtStart(WorkflowError):
    """Pi was killed by a signal while it started, so a second try may succeed."""


class PiProcess:
    """A running Pi, and the end of what it has written to stderr."""

    def __init__(self, process: Process, env: Environment) -> None:
        self.was_killed = False
        """Whether something else killed it. This is set by `cause_of_exit`."""
        self._process = process
        self._env = env
        self._stderr = b""
        self._stderr_closed = anyio.Event()

    def kill(self) -> None:
        signal_group(self._process.pid, signal.SIGKILL)

    async def read_stderr(self) -> None:
        """Read stderr until it closes, so that Pi never blocks on a full pipe."""
        assert self._process.stderr
        async for chunk in self._process.stderr:
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
        self._stderr_closed.set()

    async def wait(self) -> None:
        await self._process.wait()

    async def cause_of_exit(self) -> str:
        """Wait for a Pi that has disconnected to exit, kill it if it does not, and describe how it ended."""
        with anyio.move_on_after(GRACE_SECONDS):
            await self._process.wait()
        status = self._process.returncode
        self.was_killed = status in (-signal.SIGKILL, -signal.SIGTERM)  # Our own kill, below, does not count.
        self.kill()
        with anyio.move_on_after(GRACE_SECONDS):  # A process that left the group may hold the pipe open.
            await self._stderr_closed.wait()
        if status is None:
            return self.with_stderr("hung up, and was killed")
        return self.with_stderr(f"was killed by signal {-status}" if status < 0 else f"exited with status {status}")

    def last_lines(self) -> list[str]:
        """Return the last lines of stderr, with secrets redacted."""
        return redact(self._stderr.decode(errors="replace"), self._env).strip().splitlines()[-_STDERR_LINES:]

    def with_stderr(self, summary: str) -> str:
        """Return `summary`, followed by the last lines of stderr."""
        lines = self.last_lines()
        return "\n".join([f"{summary}{', after saying:' if lines else '.'}", *(line[:500] for line in lines)])


@asynccontextmanager
async def started(
    pi: Path, env: Environment, cwd: str, folder: Path
) -> AsyncIterator[tuple[PiProcess, Channel, HostStatus]]:
    """Run a host until the block ends. Raise PI_UNAVAILABLE, perhaps in an exception group, if it cannot start."""
    address = folder / f"host-{secrets.token_hex(4)}.sock"
    async with AsyncExitStack() as stack:
        stack.callback(address.unlink, missing_ok=True)
        listener = await stack.enter_async_context(await anyio.create_unix_listener(address, mode=0o600))
        status_path = address.with_suffix(".status")  # The host derives this name too.
        stack.callback(status_path.unlink, missing_ok=True)
        stack.callback(os.close, status_file := os.open(status_path, os.O_RDWR | os.O_CREAT, 0o600))
        own_env = {**with_our_modules(env), "PWD": cwd, SOCKET_VARIABLE: str(address), PROCESS_TAG: host_tag(folder)}
        try:
            command = [*command_for(pi, env), "--mode", "rpc", *ARGUMENTS]
            child = open_child(command, cwd=cwd, env=own_env, stdin=PIPE, stdout=DEVNULL)
            spawned = await stack.enter_async_context(child)
        except OSError as os_error:
            raise await diagnose(pi, env, cwd, f"could not be run: {os_error.strerror}.") from os_error
        process = PiProcess(spawned, env)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(process.read_stderr)

        with anyio.move_on_after(START_SECONDS) as deadline:
            connected = await race(lambda: _greet(listener, stack), process.wait)
        if deadline.cancelled_caught:
            process.kill()
            raise await diagnose(pi, env, cwd, process.with_stderr(f"was not ready in {START_SECONDS:g} seconds"))
        if connected is None:
            cause = await process.cause_of_exit()
            if spawned.returncode == _INCOMPATIBLE_STATUS and (lines := process.last_lines()):
                raise WorkflowError(Code.PI_UNAVAILABLE, f"{pi}: {lines[-1]}")
            error = await diagnose(pi, env, cwd, cause)
            raise KilledAtStart.of(error.failure) if process.was_killed else error
        channel, greeting, pid = connected
        require_versions(pi, greeting.pi, greeting.node)
        for path in (address, status_path):  # Remove them now, because a daemon that is killed cannot.
            path.unlink(missing_ok=True)
        yield process, channel, HostStatus(status_file, pid)


async def _greet(listener: SocketListener, stack: AsyncExitStack) -> tuple[Channel, Greeting, int] | None:
    """Accept the host's connection, and read its greeting and its process ID. Return None if it disconnects first."""
    stream = await stack.enter_async_context(await listener.accept())
    channel = Channel(stream)
    try:
        line = await channel.receive()
    except PEER_GONE:
        return None
    assert isinstance(line, bytes)
    return (
        channel,
        msgspec.json.decode(line, type=Greeting),
        peer_credentials(stream.extra(SocketAttribute.raw_socket)).pid,
    )

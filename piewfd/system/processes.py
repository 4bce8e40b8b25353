"""Starts child processes, captures their output, and ends them together with their descendants."""

import asyncio
import errno
import math
import os
import resource
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, Literal, Self

import anyio
import psutil
from anyio.abc import Process
from anyio.lowlevel import checkpoint_if_cancelled

from piewfd.system.linux import pipe_capacity
from piewfd.system.secrets import redact_output

PROCESS_TAG = "PIEWF_OPERATION"
"""The variable that names a process's operation. Descendants keep it even if they leave the process group."""

GRACE_SECONDS = 1.0

_CHUNK_BYTES = 64 * 1024
_COMMAND_DESCRIPTORS = 3  # Its two pipes, and perhaps a file for its input.
_DESCRIPTOR_RETRY_SECONDS = 0.2
_DISCARD_SECONDS = 10
_SHORT_SECONDS = 0.02
_LATE_SECONDS = 0.1  # Allows for the last output of `> >(tee log)`, which the shell does not wait for.
_LATE_BYTES = 1024 * 1024  # Keeps a background process from failing a finished command by flooding its output.
_SMALL_OUTPUT_BYTES = 1024 * 1024
_TAIL_BYTES = 2048
_LINE_LENGTH = 200
_MAX_TRIES = 5
_EXEC_SECONDS = 0.005


@asynccontextmanager
async def open_child(
    command: Sequence[str],
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    stdin: int = DEVNULL,
    stdout: int = PIPE,
    stderr: int | None = PIPE,
) -> AsyncIterator[Process]:
    """Start a process in its own group. End the group unless the block ends normally after the process has exited."""
    process = await anyio.open_process(
        command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=env, start_new_session=True
    )
    finished = False
    try:
        yield process
        finished = process.returncode is not None
    finally:
        with anyio.CancelScope(shield=True):
            if not finished:
                await _end_group(process.pid, process.wait)
            await process.aclose()


@dataclass
class Output:
    """What a command has printed so far. The caller owns it, so it survives a cancelled `capture`."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    overflowed: bool = False
    tail: bytes = b""
    """The end of both streams, in the order of arrival."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables whose values are redacted from `text` and `last_line`."""
    left_out: int = 0
    """How many earlier bytes are missing, if this is only the end of a remote command's output."""
    is_complete: bool = False
    """Whether the capture has finished."""
    awaits_descriptors: bool = False
    """Whether the command cannot start yet, because no file descriptors are free."""

    def text(self, stream: Literal["stdout", "stderr"]) -> str:
        return redact_output(bytes(getattr(self, stream)), self.secrets).decode(errors="replace")

    @property
    def last_line(self) -> str | None:
        tail = redact_output(self.tail, self.secrets).decode(errors="replace")
        lines = tail.strip().splitlines()  # A progress bar's `\r` ends a line too.
        return lines[-1].strip()[:_LINE_LENGTH] if lines else None


async def capture(
    command: Sequence[str],
    output: Output,
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    limit: int,
    stdin: int = DEVNULL,
    seconds: float | None = None,
) -> int | None:
    """Run a command until it exits or has printed `limit` bytes. Return its exit code, or None if it was killed.

    Raise `TimeoutError` once it has run for `seconds`. A process that it leaves in the background may go on printing,
    and that output is discarded.
    """
    await checkpoint_if_cancelled()
    with await _start(command, output, stdin=stdin, stdout=PIPE, stderr=PIPE, cwd=cwd, env=env) as process:
        finished = False
        try:
            with _Reader(process, output, limit) as reader, reader.until_overflow:
                with anyio.fail_after(seconds):
                    with anyio.move_on_after(_SHORT_SECONDS):  # Most commands are over by then, and need no thread.
                        await reader.closed.wait()
                    await _wait_for_exit(process)
                await reader.finish()
            finished = not output.overflowed
        finally:
            output.is_complete = True
            if not finished:
                with anyio.CancelScope(shield=True):
                    await _end_group(process.pid, partial(_wait_for_exit, process))
                    await _wait_for_exit(process)
    return process.returncode if finished and process.returncode >= 0 else None


async def run_command(
    command: Sequence[str], *, cwd: Path | str, env: Mapping[str, str], seconds: float = math.inf, stdin: int = DEVNULL
) -> tuple[int | None, Output]:
    """Run a command that prints little, and return its exit code and its output. Raise `TimeoutError` if it is late."""
    output = Output()
    code = await capture(command, output, cwd=cwd, env=env, limit=_SMALL_OUTPUT_BYTES, stdin=stdin, seconds=seconds)
    return code, output


def room_for_commands() -> int:
    """Return how many commands may run at once, so that half of the descriptors are left for logs and clients."""
    return max(1, descriptor_limit() // 2 // _COMMAND_DESCRIPTORS)


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


async def _start(command: Sequence[str], output: Output, **options: Any) -> "Popen[bytes]":
    """Start a process in its own group. If no descriptors are free, keep trying: nothing reports when one is closed."""
    while True:
        try:
            # This uses Popen because asyncio's transports, tasks and thread cost more than a short command does.
            return Popen(command, start_new_session=True, bufsize=0, **options)  # noqa: ASYNC220 - as asyncio's own
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
        output.awaits_descriptors = True
        await anyio.sleep(_DESCRIPTOR_RETRY_SECONDS)
        output.awaits_descriptors = False


class _Reader:
    """Copies what a process prints into an `Output`, during a `with` block."""

    def __init__(self, process: "Popen[bytes]", output: Output, limit: int) -> None:
        assert process.stdout and process.stderr
        self.closed = anyio.Event()
        """Set when no process can print any more."""
        self.until_overflow = anyio.CancelScope()
        self._pipes = {process.stdout.fileno(): output.stdout, process.stderr.fileno(): output.stderr}
        self._pid, self._output, self._limit = process.pid, output, limit
        self._late_limit = math.inf
        self._loop = asyncio.get_running_loop()

    def __enter__(self) -> Self:
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
            self._loop.add_reader(pipe, self._read, pipe)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    async def finish(self) -> None:
        """Read the last output of a process that has exited."""
        for pipe in list(self._pipes):  # All that it printed is in the pipes by now, and one read empties a pipe.
            self._read(pipe, pipe_capacity(pipe))
        if self._pipes and not self._output.overflowed:
            self._limit_late_output()
            with anyio.move_on_after(_LATE_SECONDS, shield=True):
                await self.closed.wait()
        self._stop()
        for pipe in () if self._output.overflowed else self._pipes:
            os.set_blocking(pipe, True)
            await _discard_the_rest(pipe)

    @property
    def _size(self) -> int:
        return len(self._output.stdout) + len(self._output.stderr)

    def _read(self, pipe: int, size: int = _CHUNK_BYTES) -> None:
        output = self._output
        try:
            chunk = os.read(pipe, size)
        except BlockingIOError:
            return
        self._pipes[pipe].extend(chunk)
        output.tail = (output.tail + chunk)[-_TAIL_BYTES:]
        output.overflowed = self._size > self._limit
        if not chunk:
            self._loop.remove_reader(pipe)
            del self._pipes[pipe]
        if not self._pipes:
            self.closed.set()
        if self._size > _LATE_BYTES and _has_exited(self._pid):  # A flood can outrun the thread that waits for it.
            self._limit_late_output()
        if output.overflowed:
            self.until_overflow.cancel()
        if output.overflowed or self._size > self._late_limit:
            self._stop()

    def _limit_late_output(self) -> None:
        self._late_limit = min(self._late_limit, self._size + _LATE_BYTES)

    def _stop(self) -> None:
        for pipe in self._pipes:
            self._loop.remove_reader(pipe)


async def _discard_the_rest(pipe: int) -> None:
    """Hand a pipe to a `cat` that outlives the daemon, and ends when the last background process has closed the pipe.

    The `cat` has no process tag, so `sweep` spares it and a process that is being ended can still print.
    """
    command, env = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"], {"PATH": os.environ.get("PATH", os.defpath)}
    with anyio.move_on_after(_DISCARD_SECONDS, shield=True):
        shell = await _start(command, Output(), stdin=pipe, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env)
        await _wait_for_exit(shell)


def _has_exited(child: int) -> bool:
    """Ask the kernel, since `Popen.poll` knows nothing while a thread waits. The child is not reaped."""
    try:
        return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


async def _wait_for_exit(process: "Popen[bytes]") -> None:
    """Wait in a thread that does not count towards the limit on threads, since a command may run for hours."""
    if process.poll() is None:
        await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


async def _end_group(leader: int, wait: Callable[[], Awaitable[object]]) -> None:
    signal_group(leader, signal.SIGTERM)
    with anyio.move_on_after(GRACE_SECONDS):
        await wait()
    signal_group(leader, signal.SIGKILL)


def signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


async def sweep(should_end: Callable[[str], bool]) -> set[str]:
    """End every process whose `PROCESS_TAG` satisfies `should_end`, and return the tags that were found."""
    tags = set[str]()
    await _end_all(partial(_find_tagged, should_end, set(), tags))
    return tags


def tags_of_children(parent: int) -> set[str]:
    """Return the `PROCESS_TAG` of each child of a process that is still running. This blocks."""
    tags = set[str]()
    with suppress(psutil.Error, OSError):
        for child in psutil.Process(parent).children():
            with suppress(psutil.Error, KeyError):
                tags.add(_environment_of(child, child.status())[PROCESS_TAG])
    return tags


async def end_with_variable(variable: str, value: str) -> None:
    """End exactly the processes that have this variable, and not their session, which may be a user's terminal."""

    def find() -> set[int]:
        processes = psutil.process_iter(["environ"])
        return {process.pid for process in processes if (process.info["environ"] or {}).get(variable) == value}

    await _end_all(find)


async def _end_all(find: Callable[[], set[int]]) -> None:
    """Send SIGTERM, and later SIGKILL, until `find` finds nothing. It repeats because a process may fork meanwhile."""
    kill_at, terminated = anyio.current_time() + GRACE_SECONDS, set[int]()
    with anyio.move_on_after(10, shield=True):  # A process that is stuck in the kernel never dies.
        while found := await anyio.to_thread.run_sync(find):
            overdue = anyio.current_time() > kill_at
            for pid in found if overdue else found - terminated:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL if overdue else signal.SIGTERM)
            terminated |= found
            await anyio.sleep(0.01)


def _find_tagged(should_end: Callable[[str], bool], sessions: set[int], tags: set[str]) -> set[int]:
    """Find the tagged processes and all others in their sessions. This adds to `sessions` and `tags`."""
    session_of = {}
    for pid in _every_pid():
        with suppress(psutil.Error, ProcessLookupError):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid() and (status := process.status()) != psutil.STATUS_ZOMBIE:
                session_of[pid] = os.getsid(pid)
                if (tag := _environment_of(process, status).get(PROCESS_TAG)) and should_end(tag):
                    sessions.add(session_of[pid])
                    tags.add(tag)
    sessions.discard(os.getsid(0))
    return {pid for pid, session in session_of.items() if session in sessions}


def _every_pid() -> Iterator[int]:
    """List the processes, and then those that have appeared meanwhile: a server may be forking to detach itself."""
    seen = set[int]()
    for _ in range(_MAX_TRIES):
        if not (new := set(psutil.pids()) - seen):
            return
        seen |= new
        yield from new


def _environment_of(process: psutil.Process, status: str) -> dict[str, str]:
    """Read a process's environment. It seems empty during an exec, so a busy process with none is read again."""
    for _ in range(_MAX_TRIES):
        if (env := process.environ()) or status not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
            break
        time.sleep(_EXEC_SECONDS)
        status = process.status()
    return env

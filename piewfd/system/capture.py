"""Runs a command and captures its output. A command waits if file descriptors run short."""

import asyncio
import errno
import math
import os
import resource
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, Literal, TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from piewfd.system.linux import pipe_capacity
from piewfd.system.processes import end_group
from piewfd.system.secrets import redact_output

Opened = TypeVar("Opened")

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
    start = partial(_popen, command, stdin=stdin, stdout=PIPE, stderr=PIPE, cwd=cwd, env=env)
    with await with_descriptors(start, output) as process:
        reader, finished = _Reader(process, output, limit), False
        try:
            with reader.until_overflow:
                with anyio.fail_after(seconds):
                    with anyio.move_on_after(_SHORT_SECONDS):  # Most commands are over by then, and need no thread.
                        await reader.closed.wait()
                    await _wait_for_exit(process)
                await reader.finish()
            finished = not output.overflowed
        finally:
            reader.stop()
            output.is_complete = True
            if not finished:
                with anyio.CancelScope(shield=True):
                    await end_group(process.pid, partial(_wait_for_exit, process))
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


async def with_descriptors(open_some: Callable[[], Opened], output: Output) -> Opened:
    """Open something for a command. If no descriptors are free, keep trying: nothing reports when one is closed."""
    while True:
        try:
            return open_some()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
        output.awaits_descriptors = True
        await anyio.sleep(_DESCRIPTOR_RETRY_SECONDS)
        output.awaits_descriptors = False


def _popen(command: Sequence[str], **options: Any) -> "Popen[bytes]":
    # asyncio's subprocess, with its transports, tasks and thread, measured 60% more daemon CPU for each command.
    return Popen(command, start_new_session=True, bufsize=0, **options)


class _Reader:
    """Copies what a process prints into an `Output`, until it is stopped."""

    def __init__(self, process: "Popen[bytes]", output: Output, limit: int) -> None:
        assert process.stdout and process.stderr
        self.closed = anyio.Event()
        """Set when no process can print any more."""
        self.until_overflow = anyio.CancelScope()
        self._pipes = {process.stdout.fileno(): output.stdout, process.stderr.fileno(): output.stderr}
        self._process, self._output, self._limit = process, output, limit
        self._late_bytes = 0
        self._loop = asyncio.get_running_loop()
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
            self._loop.add_reader(pipe, self._read, pipe)

    def stop(self) -> None:
        for pipe in self._pipes:
            self._loop.remove_reader(pipe)

    async def finish(self) -> None:
        """Read the last output of a process that has exited."""
        for pipe in list(self._pipes):  # All that it printed is in the pipes by now, and one read empties a pipe.
            self._read(pipe, pipe_capacity(pipe))
        if self._pipes and not self._output.overflowed:
            with anyio.move_on_after(_LATE_SECONDS, shield=True):
                await self.closed.wait()
        self.stop()
        for pipe in () if self._output.overflowed else self._pipes:
            await _discard_the_rest(pipe)

    def _read(self, pipe: int, size: int = _CHUNK_BYTES) -> None:
        output = self._output
        try:
            chunk = os.read(pipe, size)
        except BlockingIOError:
            return
        self._pipes[pipe].extend(chunk)
        output.tail = (output.tail + chunk)[-_TAIL_BYTES:]
        output.overflowed = len(output.stdout) + len(output.stderr) > self._limit
        if not chunk:
            self._loop.remove_reader(pipe)
            del self._pipes[pipe]
        elif self._process.poll() is not None:
            self._late_bytes += len(chunk)
        if not self._pipes:
            self.closed.set()
        if output.overflowed:
            self.until_overflow.cancel()
        if output.overflowed or self._late_bytes > _LATE_BYTES:
            self.stop()


async def _discard_the_rest(pipe: int) -> None:
    """Hand a pipe to a `cat` that outlives the daemon, and ends when the last background process has closed the pipe.

    The `cat` has no process tag, so `sweep` spares it and a process that is being ended can still print.
    """
    os.set_blocking(pipe, True)
    command, env = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"], {"PATH": os.environ.get("PATH", os.defpath)}
    start = partial(_popen, command, stdin=pipe, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env)
    with anyio.move_on_after(_DISCARD_SECONDS, shield=True):
        await _wait_for_exit(await with_descriptors(start, Output()))


async def _wait_for_exit(process: "Popen[bytes]") -> None:
    """Wait in a thread that does not count towards the limit on threads, since a command may run for hours."""
    # `Popen.wait` would keep `poll` from answering, and a flood of output can outrun the thread.
    wait = partial(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    while process.poll() is None:
        with suppress(ChildProcessError):
            await anyio.to_thread.run_sync(wait, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))

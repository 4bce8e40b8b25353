"""Starts child processes, captures their output, and ends them together with their descendants."""

import math
import os
import selectors
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Literal

import anyio
import psutil
from anyio.abc import Process
from anyio.lowlevel import checkpoint_if_cancelled

from piewfd.system.linux import exit_descriptor, pipe_capacity
from piewfd.system.secrets import redact_output

PROCESS_TAG = "PIEWF_OPERATION"
"""The variable that names a process's operation. Descendants keep it even if they leave the process group."""

GRACE_SECONDS = 1.0

_CHUNK_BYTES = 64 * 1024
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
    is_complete: bool = False
    """Whether the capture has finished."""

    def text(self, stream: Literal["stdout", "stderr"]) -> str:
        return redact_output(bytes(getattr(self, stream)), self.secrets).decode(errors="replace")

    @property
    def last_line(self) -> str | None:
        tail = redact_output(self.tail, self.secrets).decode(errors="replace")
        lines = tail.strip().splitlines()  # A progress bar's `\r` ends a line too.
        return lines[-1].strip()[:_LINE_LENGTH] if lines else None


async def capture(
    command: Sequence[str], output: Output, *, cwd: Path | str, env: Mapping[str, str], limit: int, stdin: int = DEVNULL
) -> int | None:
    """Run a command until it exits or has printed `limit` bytes. Return its exit code, or None if it was killed.

    A process that it leaves in the background may go on printing, and that output is discarded.
    """
    # This uses Popen because asyncio's transports, tasks and thread cost more than a short command does.
    await checkpoint_if_cancelled()
    process = Popen(  # noqa: ASYNC220 - It blocks only until the exec, as asyncio's own does.
        command, stdin=stdin, stdout=PIPE, stderr=PIPE, cwd=cwd, env=env, start_new_session=True, bufsize=0
    )
    assert process.stdout and process.stderr
    with process:
        try:
            pipes = {process.stdout.fileno(): output.stdout, process.stderr.fileno(): output.stderr}
            await _drain(process.pid, pipes, output, limit)
            if output.overflowed:
                return None
            code = await _wait_for_exit(process)
            return code if code >= 0 else None
        finally:
            if process.returncode is None:
                with anyio.CancelScope(shield=True):
                    await _end_group(process.pid, partial(_wait_for_exit, process))
                    await _wait_for_exit(process)


async def run_command(
    command: Sequence[str], *, cwd: Path | str, env: Mapping[str, str], seconds: float = math.inf, stdin: int = DEVNULL
) -> tuple[int | None, Output]:
    """Run a command that prints little, and return its exit code and its output. Raise `TimeoutError` if it is late."""
    output = Output()
    with anyio.fail_after(seconds):
        return await capture(command, output, cwd=cwd, env=env, limit=_SMALL_OUTPUT_BYTES, stdin=stdin), output


async def _drain(pid: int, pipes: dict[int, bytearray], output: Output, limit: int) -> None:
    """Read the pipes until the process has exited. Each is taken out of `pipes` when its last writer closes it."""

    def read(pipe: int, size: int = _CHUNK_BYTES) -> int:
        chunk = os.read(pipe, size)
        pipes[pipe].extend(chunk)
        if not chunk:
            selector.unregister(pipe)
            del pipes[pipe]
        output.tail = (output.tail + chunk)[-_TAIL_BYTES:]
        output.overflowed = len(output.stdout) + len(output.stderr) > limit
        return len(chunk)

    try:
        with selectors.DefaultSelector() as selector, exit_descriptor(pid) as exited:
            for descriptor in (*pipes, exited):
                selector.register(descriptor, selectors.EVENT_READ)
            while exited in selector.get_map() and not output.overflowed:
                await anyio.wait_readable(selector.fileno())
                for key, _ in selector.select(0):
                    if key.fd == exited:
                        selector.unregister(exited)
                    else:
                        read(key.fd)
            if not pipes or output.overflowed:
                return
            # All that the process printed is in the pipes by now, and one read empties a pipe.
            late = sum(read(key.fd, pipe_capacity(key.fd)) for key, _ in selector.select(0))
            with anyio.move_on_after(_LATE_SECONDS, shield=True):
                while pipes and late < _LATE_BYTES and not output.overflowed:
                    await anyio.wait_readable(selector.fileno())
                    late += sum(read(key.fd) for key, _ in selector.select(0))
        for pipe in () if output.overflowed else pipes:
            await _discard_the_rest(pipe)
    finally:
        output.is_complete = True


async def _discard_the_rest(pipe: int) -> None:
    """Hand a pipe to a `cat` that outlives the daemon, and ends when the last background process has closed the pipe.

    The `cat` has no process tag, so `sweep` spares it and a process that is being ended can still print.
    """
    command, env = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"], {"PATH": os.environ.get("PATH", os.defpath)}
    with anyio.CancelScope(shield=True):
        await anyio.run_process(
            command, stdin=pipe, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env, start_new_session=True, check=False
        )


async def _wait_for_exit(process: "Popen[bytes]") -> int:
    if process.poll() is None:
        with exit_descriptor(process.pid) as exited:
            await anyio.wait_readable(exited)
    return process.wait()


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

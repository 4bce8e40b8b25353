"""Starts child processes, and ends them together with their descendants."""

import os
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE

import anyio
import psutil
from anyio.abc import Process

PROCESS_TAG = "PIEWF_OPERATION"
"""The variable that names a process's operation. Descendants keep it even if they leave the process group."""

GRACE_SECONDS = 1.0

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
                await end_group(process.pid, process.wait)
            await process.aclose()


async def end_group(leader: int, wait: Callable[[], Awaitable[object]]) -> None:
    """Send a group SIGTERM, and SIGKILL once `wait` has returned or the grace is over."""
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


async def running_tags(is_wanted: Callable[[str], bool]) -> set[str]:
    """Return those of the running processes' tags that satisfy `is_wanted`."""
    tags = set[str]()
    await anyio.to_thread.run_sync(_find_tagged, is_wanted, set[int](), tags)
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

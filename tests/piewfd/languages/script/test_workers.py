import signal
import sys
from contextlib import AsyncExitStack, suppress

import anyio
import psutil
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from piewfd.engine.program import ProgramLost, Returned, Value
from tests.support.paper import deliver

WAITS = "return shell('x')"
UNSTOPPABLE = "for (;;) new Promise(() => { for (;;); })"  # a promise's executor swallows the interruption


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def worker_processes(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if is_running(child) and "piewfd.languages.script.worker" in child.cmdline()]


async def until(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110 - another process has no event to wait on
            await anyio.sleep(0.01)


@pytest.mark.parametrize(
    "loop",
    [
        "for (;;) try { for (;;); } catch {}",
        "for (;;) await null",
        "await shell('x'); const again = () => Promise.resolve().then(again); again()",
        "new Promise(() => { for (;;); }).catch(() => {})",
        "/(a+)+$/.test('a'.repeat(50) + '!')",
        "return { toJSON() { for (;;); } }",
    ],
)
async def test_an_endless_loop_ends_only_its_own_run(workers_with, loop):
    async with workers_with(cpu_seconds=0.1, workers=1) as workers, workers.open(WAITS, b"null") as neighbour:
        await neighbour.start()
        assert (await workers.play(loop)).failure.code == "WORKER_UNRESPONSIVE"
        assert await deliver(neighbour, 1, Value(b"7")) == [Returned(7)]


async def test_runaway_recursion_and_allocation_are_named(workers_with):
    async with workers_with(heap_bytes=8 * 2**20, stack_bytes=2**20) as workers:
        for source, cause in [
            ("const f = () => f(); f()", "recursion"),
            ("const f = async () => f(); await f()", "recursion"),
            ("const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)", "out of memory"),
            ("let list; const keep = () => list; await shell('x'); for (;;) list = { list }", "out of memory"),
            ("await (async () => { await shell('x'); for (let list; ; ) list = [list, {}] })()", "memory"),
            ("let text = 'x'; for (;;) text += text", "out of memory"),
            ("for (;;) agent('again')", "out of memory"),
            ("const text = 'x'.repeat(1e6); for (let n = 0; n < 500; n++) agent(text)", "out of memory"),
        ]:
            failure = (await workers.play(source)).failure
            assert failure.code == "SCRIPT_ERROR", source
            assert cause in failure.message, source


async def test_when_only_a_kill_helps_the_guilty_run_fails_and_its_neighbour_is_lost(workers_with):
    async with workers_with(cpu_seconds=0.1, grace_seconds=0.1, workers=1) as workers:
        async with workers.open(WAITS, b"null") as neighbour:
            await neighbour.start()
            assert (await workers.play(UNSTOPPABLE)).failure.code == "WORKER_UNRESPONSIVE"
            with pytest.raises(ProgramLost):
                await deliver(neighbour, 1, Value(b"7"))
        assert (await workers.play(WAITS)).value == "x"


async def test_a_kill_from_outside_blames_nobody(workers_with):
    async with workers_with(workers=1) as workers:
        async with workers.open("await shell('x'); for (;;);", b"null") as busy, anyio.create_task_group() as tasks:
            await busy.start()
            (process,) = worker_processes()
            tasks.start_soon(anyio.to_thread.run_sync, process.kill)
            with pytest.raises(ProgramLost):
                await deliver(busy, 1, Value(b"7"))
        assert (await workers.outline(WAITS)).kinds == {"shell"}


async def test_runs_that_are_cancelled_in_mid_request_leave_the_channel_whole(workers_with):
    async with workers_with(workers=1) as workers, workers.open(WAITS, b"null") as neighbour:
        await neighbour.start()
        (process,) = worker_processes()
        process.send_signal(signal.SIGSTOP)
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(workers.play, "return args", "more than a pipe holds" * 50_000)
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
        process.send_signal(signal.SIGCONT)
        assert await deliver(neighbour, 1, Value(b"7")) == [Returned(7)]


async def test_workers_come_with_the_load_and_all_but_one_go_with_it(workers_with):
    async with workers_with(workers=2, idle_seconds=0) as workers:
        assert worker_processes() == []
        async with AsyncExitStack() as runs:
            for _ in range(5):
                program = await runs.enter_async_context(workers.open(WAITS, b"null"))
                await program.start()
            assert len(worker_processes()) == 2
        await until(lambda: len(worker_processes()) == 1)
        warm = worker_processes()
        assert (await workers.play(WAITS)).value == "x"
        assert worker_processes() == warm
    assert worker_processes() == []


async def test_leaving_a_program_frees_its_memory(workers_with):
    async with workers_with() as workers:
        for _ in range(20):
            async with workers.open("const held = new Uint8Array(2e7).fill(1); await shell('x')", b"null") as program:
                await program.start()
        (process,) = worker_processes()
        assert process.memory_info().rss < 2e8


async def test_a_worker_sees_none_of_the_daemons_secrets(workers_with, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "secret")
    async with workers_with() as workers:
        await workers.play(WAITS)
        (process,) = worker_processes()
        assert "PROVIDER_KEY" not in process.environ()


DAEMON = f"""
import sys, anyio
from piewfd.engine.program import Resolution, Value
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.languages.script.messages import Limits

async def main():
    async with anyio.create_task_group() as tasks:
        workers = ScriptWorkers(tasks, Limits(cpu_seconds=0.4, grace_seconds=0.1))
        async with workers.open("return 1", b"0") as idle, workers.open("await shell('x');{UNSTOPPABLE}", b"0") as busy:
            await idle.start()
            await busy.start()
            tasks.start_soon(busy.activate, [Resolution(1, Value(b"0"))])
            await anyio.wait_all_tasks_blocked()
            print(sorted({{"quickjs", "tree_sitter"}} & sys.modules.keys()), flush=True)
            await anyio.sleep_forever()

anyio.run(main)
"""


async def test_no_worker_outlives_a_killed_daemon_which_never_loaded_the_engine():
    async with await anyio.open_process([sys.executable, "-c", DAEMON]) as daemon:
        try:
            assert await BufferedByteReceiveStream(daemon.stdout).receive_until(b"\n", 100) == b"[]"
            orphans = worker_processes(daemon.pid)
        finally:
            daemon.kill()
    assert orphans
    await until(lambda: not any(map(is_running, orphans)))

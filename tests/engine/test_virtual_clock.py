"""The tests' own clock skips a wait, but never past work that is under way."""

import subprocess
import threading
import time

import anyio
import pytest

from tests.support.virtual_clock import VirtualClock

HOUR = 3600


def skipped_during(work):
    """Return the seconds that a new clock skips while `work` runs, with a time limit of two hours."""
    clock = VirtualClock()

    async def limited():
        with anyio.fail_after(2 * HOUR):
            await work()

    options = {"backend_options": {"loop_factory": clock.new_loop}}
    loop = threading.Thread(target=anyio.run, args=[limited], kwargs=options, daemon=True)
    with clock.skipping():
        loop.start()
        loop.join(20)
    return clock.skipped


@pytest.mark.parametrize(
    "work",
    [lambda: anyio.run_process(["sleep", "0.1"]), lambda: anyio.to_thread.run_sync(time.sleep, 0.1)],
    ids=["command", "thread"],
)
def test_it_skips_nothing_while_work_sleeps_on_the_real_clock(work):
    assert skipped_during(work) == 0


def test_it_skips_a_wait_though_an_earlier_test_has_left_a_thread_with_a_process():
    started = threading.Event()

    def leftover():
        with subprocess.Popen(["sleep", "600"]) as earlier.process:
            started.set()

    earlier = threading.Thread(target=leftover)
    earlier.start()
    started.wait()
    try:
        assert skipped_during(lambda: anyio.sleep(HOUR)) == pytest.approx(HOUR, abs=20)
    finally:
        earlier.process.kill()
        earlier.join()

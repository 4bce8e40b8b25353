"""The clocks are moved by hand here. `make soak` freezes the real processes."""

import time

import anyio

from piewf_protocol.events import Logged, RunMoved
from piewfd.model.state import RunState
from piewfd.store.journal import Journal
from piewfd.system.sleep import FreezeAwareLoop
from tests.support.events import created

HOUR = 3600


def test_an_hours_freeze_counts_towards_neither_a_timeout_nor_a_runs_duration(monkeypatch, tmp_path):
    monotonic, time_ns = time.monotonic, time.time_ns
    state = RunState.of(created())
    journal = Journal(tmp_path, 1, 0, state.apply)

    async def work():
        journal.append(RunMoved(state="running"))
        with anyio.fail_after(HOUR / 2):
            monkeypatch.setattr(time, "monotonic", lambda: monotonic() + HOUR)
            monkeypatch.setattr(time, "time_ns", lambda: time_ns() + HOUR * 10**9)
            await anyio.sleep(0.001)
        on_waking = state.usage(journal.awake_time())
        journal.append(Logged(message="awake"))
        return on_waking, state.usage(journal.awake_time())

    usages = anyio.run(work, backend_options={"loop_factory": FreezeAwareLoop})

    assert all(usage.duration_ms < 60_000 for usage in usages)

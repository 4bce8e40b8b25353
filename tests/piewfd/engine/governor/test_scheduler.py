import itertools

import anyio
import pytest

from piewfd.engine.governor.scheduler import RunQueue, Scheduler

ARRIVALS = itertools.count()


class Crowd:
    """Tasks that each take a slot and keep it until they are told to leave."""

    def __init__(self, tasks):
        self._tasks, self._scopes, self.admitted = tasks, {}, []

    async def join(self, queue, names):
        for name in names.split():
            self._scopes[name] = anyio.CancelScope()
            self._tasks.start_soon(self._stay, queue, name)
        await anyio.wait_all_tasks_blocked()

    async def _stay(self, queue, name):
        with self._scopes[name]:
            async with queue.slot(next(ARRIVALS)):
                self.admitted.append(name)
                await anyio.sleep_forever()

    async def leave(self, names):
        for name in names.split():
            self._scopes[name].cancel()
            await anyio.wait_all_tasks_blocked()


@pytest.fixture
async def crowd():
    async with anyio.create_task_group() as tasks:
        yield Crowd(tasks)
        tasks.cancel_scope.cancel()


async def test_a_run_is_served_in_call_order_and_a_cancelled_call_gives_up_its_place(crowd):
    await crowd.join(RunQueue(Scheduler(9, 9), "s", 2), "a b c d e")
    assert crowd.admitted == ["a", "b"]

    await crowd.leave("c b a")
    assert crowd.admitted == ["a", "b", "d", "e"]


async def test_a_late_run_gets_its_share_ahead_of_an_early_runs_backlog(crowd):
    scheduler = Scheduler(4, 4)
    await crowd.join(RunQueue(scheduler, "s", 9), "a1 a2 a3 a4 a5 a6")
    await crowd.join(RunQueue(scheduler, "s", 9), "b1 b2 b3")

    await crowd.leave("a1 a2 a3 b1")
    assert crowd.admitted[4:] == ["b1", "b2", "a5", "b3"]


async def test_runs_take_turns_at_a_single_slot(crowd):
    scheduler = Scheduler(1, 1)
    for run in "abc":
        await crowd.join(RunQueue(scheduler, run, 9), f"{run}1 {run}2 {run}3")

    for _ in range(6):
        await crowd.leave(crowd.admitted[-1])
    assert crowd.admitted == ["a1", "a2", "b1", "c1", "a3", "b2", "c2"]


async def test_a_full_session_holds_up_no_other(crowd):
    scheduler = Scheduler(9, 2)
    await crowd.join(RunQueue(scheduler, "one", 9), "a1 a2")
    await crowd.join(RunQueue(scheduler, "one", 9), "b1")
    await crowd.join(RunQueue(scheduler, "two", 9), "c1")

    assert crowd.admitted == ["a1", "a2", "c1"]

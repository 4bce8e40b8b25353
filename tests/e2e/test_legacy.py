"""The runs that pi-extensible-workflows left in the store."""

import pytest

from piewf_protocol.methods import GetOverviews, GetTimeline
from tests.support.legacy import fingerprint, leave_run
from tests.support.world import refusal

pytestmark = pytest.mark.cold


def test_asking_again_and_again_reads_no_journal_and_writes_nothing(world):
    run, torn = leave_run(world), leave_run(world)
    world.write(torn / "state.json", "{")
    journal = world.write(run / "journal.json", {"completed": {"shell/1": "x" * 10_000_000}})
    world.output("daemon", "start")

    before = world.daemon.io_counters().read_chars
    assert len(world.call(GetOverviews())) == 2
    assert refusal(world.call, GetTimeline(run_id=run.name)).code == "RESUME_INCOMPATIBLE"
    assert world.daemon.io_counters().read_chars - before < journal.stat().st_size

    index = fingerprint(world.store)
    assert len(world.call(GetOverviews())) == 2
    assert fingerprint(world.store) == index

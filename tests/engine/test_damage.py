"""Logs that are emptied, ruined or restored from a backup."""

from piewf_protocol.methods import Delete, GetTimeline, List
from tests.support.queries import log_of
from tests.support.world import refusal


def test_an_emptied_log_is_listed_when_the_index_is_rebuilt_and_is_deleted_only_by_force(engine):
    damaged, healthy = engine.ended("return 1"), engine.ended("return 2")
    log = log_of(engine, damaged)
    engine.stop_daemon()
    log.write_bytes(b"")
    (engine.store / "index.sqlite").unlink()

    assert {run.run_id for run in engine.call(List())} == {damaged, healthy}
    assert "--force" in refusal(engine.call, Delete(run_id=damaged, context=engine.context())).message
    engine.output("delete", damaged, "--force")
    assert not log.parent.exists()


def test_a_damaged_ancestor_costs_a_later_retry_nothing(engine):
    first = engine.ended("await agent('paid'); throw new Error('x')")
    engine.wait(second := engine.retry(first))
    log_of(engine, first).write_text("ruined\n")

    assert engine.result(engine.retry(second, script="return agent('paid')")) == "echo:paid"
    assert engine.tasks == ["paid"]


def test_a_timeline_follows_a_log_that_is_restored_from_a_backup(engine):
    run = engine.launch("await checkpoint({ name: 'go', prompt: 'Go?', context: {} })")
    engine.reaches(run, "awaiting_input")
    backup = log_of(engine, run).read_bytes()
    engine.respond(run, name="go", approved=True)
    engine.wait(run)
    assert engine.call(GetTimeline(run_id=run)).run.state == "completed"

    log_of(engine, run).write_bytes(backup)
    assert engine.status(run).state == "interrupted"
    assert engine.call(GetTimeline(run_id=run)).run.state == "interrupted"

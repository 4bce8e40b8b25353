"""Budgets stop spending, and never cost work."""

from tests.support.scripts import exhausted
from tests.support.world import refusal


def test_a_raise_is_a_proposal_that_only_its_own_answer_settles(engine):
    run = exhausted(engine)
    for patch in (None, {"tokens": {"hard": 220}}):
        assert "tokens.hard above 220" in refusal(engine.resume, run, budget=patch).message

    rejected = engine.resume(run, budget={"tokens": {"hard": 900}})
    assert rejected.state == "awaiting_approval"
    assert engine.respond(run, proposal_id=rejected.proposal_id, approved=False).reason == "rejected"
    replaced, current = (engine.resume(run, budget={"tokens": None}).proposal_id for _ in range(2))
    engine.crash()
    for stale in (rejected.proposal_id, replaced):
        assert engine.respond(run, proposal_id=stale, approved=True).reason == "proposal_not_pending"
    assert [each.proposal_id for each in engine.status(run).waiting_on] == [current]
    assert len(engine.model.requests) == 2

    engine.output("respond", run, "--proposal", current, "--approve")
    assert (engine.result(run), engine.status(run).budget) == ("done", None)


def test_a_final_reply_that_overshoots_is_accepted(engine):
    run = engine.launch("return [await agent('one'), (await shell('true')).exitCode]", budget={"tokens": {"hard": 50}})

    assert engine.result(run) == ["echo:one", 0]
    assert [event["crossing"] for event in engine.events(run, "budget.crossed")] == ["overrun"]


def test_the_launch_limit_is_exact_however_wide_the_fan_out(engine):
    run = engine.ended("return Promise.all([...'abcdef'].map((x) => agent(x)))", budget={"agentLaunches": {"hard": 4}})
    assert (engine.status(run).state, sorted(engine.tasks)) == ("budget_exhausted", list("abcd"))

    engine.resume(run, budget={"agentLaunches": {"hard": 6}}, auto_approve=True)
    assert len(engine.result(run)) == len(engine.tasks) == 6


def test_time_that_commands_take_counts_against_the_duration(engine):
    late = engine.ended("await shell('sleep 0.2'); await agent('late')", budget={"durationMs": {"hard": 100}})
    assert (engine.status(late).state, engine.tasks) == ("budget_exhausted", [])


def test_tightening_applies_at_once_even_to_a_running_run(engine, gate):
    run = engine.launch(f"await agent('one'); await shell(`{gate.command}`); await agent('two')")
    gate.reached()

    assert engine.resume(run, budget={"tokens": {"hard": 100}}).state == "running"
    gate.open()
    assert (engine.wait(run).state, engine.tasks) == ("budget_exhausted", ["one"])


def test_a_retry_carries_the_budget_and_what_was_spent_of_it(engine):
    run = engine.ended("await agent('one'); throw new Error('x')", budget={"tokens": {"hard": 110}})
    child = engine.retry(run, script="await agent('one'); await agent('two')")

    assert (engine.wait(child).state, engine.tasks) == ("budget_exhausted", ["one"])
    assert "piewfctl resume" in refusal(engine.retry, child).message


def test_a_bad_budget_refuses_the_launch(engine):
    bad_limits = [5, {"max": 5}, {"hard": -1}, {"hard": 1.5}, {"hard": True}, {"hard": "5"}, {"soft": 2, "hard": 2}]
    for budget in [5, {"token": {}}, *({"tokens": limits} for limits in bad_limits)]:
        assert refusal(engine.launch, "return 1", budget=budget).code == "INVALID_METADATA"

"""Budgets stop spending, and never cost work."""

import json
import re

from piewfd.engine.budget import WRAP_UP
from tests.support.world import Terminal, bash, refusal

THREE_TURNS = "\n".join(["Work.", bash("echo 1 >> calls"), bash("echo 2 >> calls"), '@result {"result": "done"}'])


def exhausted(world):
    script = "try { return await agent(args); } catch { return 'the script saw it'; }"
    run = world.ended(script, args=THREE_TURNS, budget={"tokens": {"hard": 200}})
    assert world.status(run).state == "budget_exhausted"
    return run


def test_an_agent_that_the_budget_stops_goes_on_after_the_raise(world):
    run = exhausted(world)
    status = world.status(run)
    assert (status.agents[0].state, status.usage.tokens, world.lines("calls")) == ("paused", 220, ["1"])
    [offer] = re.findall(r"BUDGET_EXHAUSTED: .* --budget '(.*)'", world.ctl("wait", run).stderr)
    world.crash()

    assert world.output("resume", run, "--budget", offer, "--auto-approve") == '"done"'
    assert [request.turn for request in world.model.requests] == [0, 1, 2]
    assert world.lines("calls") == ["1", "2"]
    status = world.status(run)
    assert (status.usage.agent_launches, status.usage.tokens, status.budget_version) == (1, 330, 2)


def test_a_raise_is_a_proposal_that_only_its_own_answer_settles(world):
    run = exhausted(world)
    for patch in (None, {"tokens": {"hard": 220}}):
        assert "tokens.hard above 220" in refusal(world.resume, run, budget=patch).message

    rejected = world.resume(run, budget={"tokens": {"hard": 900}})
    assert rejected.state == "awaiting_approval"
    assert world.respond(run, proposal_id=rejected.proposal_id, approved=False).reason == "rejected"
    replaced, current = (world.resume(run, budget={"tokens": None}).proposal_id for _ in range(2))
    world.crash()
    for stale in (rejected.proposal_id, replaced):
        assert world.respond(run, proposal_id=stale, approved=True).reason == "proposal_not_pending"
    assert [each.proposal_id for each in world.status(run).waiting_on] == [current]
    assert len(world.model.requests) == 2

    world.output("respond", run, "--proposal", current, "--approve")
    assert (world.result(run), world.status(run).budget) == ("done", None)


def test_resume_asks_about_a_raise_on_a_terminal_and_says_how_to_approve_it_in_a_pipe(world):
    run, raised = exhausted(world), '{"tokens": {"hard": 900}}'
    piped = world.ctl("resume", run, "--budget", raised)
    assert piped.returncode == 1 and re.search(
        r"^BUDGET_EXHAUSTED: .*piewfctl respond .* --proposal", piped.stderr, re.M
    )

    terminal = Terminal(world, "resume", run, "--budget", raised)
    terminal.expect("[y/n]")
    terminal.type("y")
    terminal.expect("Completed")
    assert json.loads(world.finish(terminal.process).stdout) == "done"


def test_a_soft_limit_tells_each_agent_once_to_wrap_up(world):
    run = world.ended("await agent(args); await agent('later')", args=THREE_TURNS, budget={"costUsd": {"soft": 0.0001}})

    assert [request.texts("user").count(WRAP_UP) for request in world.model.requests] == [0, 1, 1, 1]
    assert [event["crossing"] for event in world.events(run, "budget.crossed")] == ["soft"]
    assert world.model.requests[-1].task == "later"


def test_a_final_reply_that_overshoots_is_accepted(world):
    run = world.launch("return [await agent('one'), (await shell('true')).exitCode]", budget={"tokens": {"hard": 50}})

    assert world.result(run) == ["echo:one", 0]
    assert [event["crossing"] for event in world.events(run, "budget.crossed")] == ["overrun"]


def test_the_launch_limit_is_exact_however_wide_the_fan_out(world):
    run = world.ended("return Promise.all([...'abcdef'].map((x) => agent(x)))", budget={"agentLaunches": {"hard": 4}})
    assert (world.status(run).state, sorted(world.tasks)) == ("budget_exhausted", list("abcd"))

    world.resume(run, budget={"agentLaunches": {"hard": 6}}, auto_approve=True)
    assert len(world.result(run)) == len(world.tasks) == 6


def test_time_that_commands_take_counts_against_the_duration(world):
    late = world.ended("await shell('sleep 0.2'); await agent('late')", budget={"durationMs": {"hard": 100}})
    assert (world.status(late).state, world.tasks) == ("budget_exhausted", [])


def test_tightening_applies_at_once_even_to_a_running_run(world, gate):
    run = world.launch(f"await agent('one'); await shell(`{gate.command}`); await agent('two')")
    gate.reached()

    assert world.resume(run, budget={"tokens": {"hard": 100}}).state == "running"
    gate.open()
    assert (world.wait(run).state, world.tasks) == ("budget_exhausted", ["one"])


def test_a_retry_carries_the_budget_and_what_was_spent_of_it(world):
    run = world.ended("await agent('one'); throw new Error('x')", budget={"tokens": {"hard": 110}})
    child = world.retry(run, script="await agent('one'); await agent('two')")

    assert (world.wait(child).state, world.tasks) == ("budget_exhausted", ["one"])
    assert "piewfctl resume" in refusal(world.retry, child).message


def test_a_bad_budget_refuses_the_launch(world):
    bad_limits = [5, {"max": 5}, {"hard": -1}, {"hard": 1.5}, {"hard": True}, {"hard": "5"}, {"soft": 2, "hard": 2}]
    for budget in [5, {"token": {}}, *({"tokens": limits} for limits in bad_limits)]:
        assert refusal(world.launch, "return 1", budget=budget).code == "INVALID_METADATA"

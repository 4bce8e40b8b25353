"""Budgets stop spending, and never cost work."""

import json
import re

from piewfd.engine.budget import WRAP_UP
from tests.support.scripts import THREE_TURNS, exhausted
from tests.support.world import Terminal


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

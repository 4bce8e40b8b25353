"""`why`. What it advises is typed into a shell, to see that it works."""

import json
import re
import shutil

import pytest
from msgspec.structs import replace

from piewf_protocol.results import Obstacle
from piewfd.engine.archive.record import read_record
from piewfd.model.operation import STALLED_MS
from piewfd.views.status.why import MachineLimits, reasons
from tests.support.world import until

FAN_OUT = "await Promise.all(Array.from({length: args}, (_, i) => agent(`@hold all\\n${i}`, {label: `a${i}`})))"


def why(world, run):
    return json.loads(world.output("why", run[:8], "--json"))


def comes_to(world, run, kind, words=""):
    def found():
        return next((r for r in why(world, run)["reasons"] if r["kind"] == kind and words in r["message"]), None)

    return until(found)


def test_its_advice_takes_a_run_past_every_obstacle_to_its_value(world, gate):
    script = """
        await shell(args);
        await checkpoint({name: "-it's $(live)", prompt: 'Ship?\\x1b[2J', context: {files: 3}});
        const colour = await ask({name: 'colour', prompt: 'Which?', choices: ['dark red', 'blue']});
        await agent('one');
        await agent('two');
        return colour"""
    run = world.launch(script, args=gate.command, budget={"agentLaunches": {"hard": 1}})
    gate.reached()
    assert comes_to(world, run, "running")["details"][0].startswith("the command `echo $$")
    assert not why(world, run)["needsPerson"]

    world.output("pause", run)
    comes_to(world, run, "pausing")
    gate.open()
    comes_to(world, run, "pause")
    world.obey(why(world, run)["next"] + " --background")

    comes_to(world, run, "checkpoint")
    shown = world.output("why", run)
    assert world.status(run).waiting_on[0].message in shown and '{"files": 3}' in shown and "\x1b" not in shown
    assert why(world, run)["needsPerson"]
    world.obey(why(world, run)["next"])
    world.obey(comes_to(world, run, "ask")["advice"][0]["command"])

    world.obey(comes_to(world, run, "budget")["advice"][0]["command"] + " --background")
    world.obey(comes_to(world, run, "proposal")["advice"][0]["command"])
    assert world.obey(comes_to(world, run, "completed")["advice"][0]["command"]) == '"dark red"'


def test_a_failure_leads_to_the_evidence_and_to_a_retry_that_can_work(world):
    run = world.ended("if ((await shell('cat fixed')).exitCode) throw new Error('not fixed'); return 'fine'")
    [reason] = why(world, run)["reasons"]
    assert reason["details"] == ["Its last command, `cat fixed`, exited with 1."]
    retry, output, _ = (each["command"] for each in reason["advice"])
    assert "No such file" in world.obey(output)
    world.write("fixed", "")
    assert world.obey(retry) == '"fine"'
    assert comes_to(world, run, "retried")["message"].endswith("is completed.")
    assert [each["kind"] for each in why(world, run)["reasons"]] == ["retried", "failed"]

    refused = world.ended("await agent('@fail 400 9\\nDo the thing', {label: 'doer'})")
    [reason] = why(world, refused)["reasons"]
    assert reason["details"] == ["It failed at agent 1 (doer)."]
    assert "Do the thing" in world.obey(reason["advice"][1]["command"])


@pytest.mark.cold
def test_it_names_the_limit_that_agents_are_queued_behind(world):
    world.daemon_settings('max_agents = 17\n[models."scripted/echo"]\nmax_agents = 2')
    run = world.launch(FAN_OUT, args=3, concurrency=1)
    comes_to(world, run, "concurrency", "2 agents are queued behind the run's concurrency of 1")

    wide = world.launch(FAN_OUT, args=16, concurrency=16, context=replace(world.context(), session_id="pi"))
    reason = comes_to(world, wide, "ceiling", "15 agents are queued behind the ceiling on scripted/echo, which is 2")
    assert str(world.store / "daemon.toml") in reason["details"][0]

    world.daemon_settings("max_agents = 17")
    last = world.launch(FAN_OUT, args=1, context=replace(world.context(), session_id="pi"))
    comes_to(world, last, "max_agents", "1 agent is queued behind the machine's max_agents, which is 17")

    world.output("stop", run)
    comes_to(world, last, "session", "the 16 that one Pi session may have")
    assert why(world, run)["next"] == f"piewfctl retry {run[:8]}"


@pytest.mark.cold
def test_the_days_cap_needs_a_person_as_a_reboot_does(world):
    world.daemon_settings("daily_cost_usd = 0.00001")
    run = world.launch("await agent('one'); return agent('two')")
    assert comes_to(world, run, "daily_cost_usd")["advice"][0]["command"] == "piewfctl providers"
    comes_to(world, run, "queued", "1 agent is queued until the provider may be asked")
    assert re.search(r"^! \w{8}  test  needs you .*\n  Today's spend", world.output("watch"), re.MULTILINE)

    world.stop_daemon()
    shutil.rmtree(world.root / "run" / "piewf")
    world.daemon_settings("")
    assert comes_to(world, run, "environment")["needsPerson"]
    assert world.obey(why(world, run)["next"]) == '"echo:two"'


def test_a_silent_agent_needs_a_person_and_an_unknown_obstacle_speaks_for_itself(world):
    run = world.launch(FAN_OUT, args=1)
    world.asked(1)
    state = read_record(world.directory(run)).state
    novel = Obstacle("weather", "It is raining.")

    stalled, waiting, _ = reasons(state, [novel], MachineLimits(), now=state.updated_at + STALLED_MS + 1)

    assert (stalled.message, stalled.needs_person) == ("No word from agent 1 (a0) for 10 minutes.", True)
    assert (waiting.kind, waiting.message) == ("weather", "It is raining.")
    world.obey(stalled.advice[0].command)
    world.asked(2)

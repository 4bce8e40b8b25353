"""`why`. What it advises is typed into a shell, to see that it works."""

import re
import shutil

from msgspec.structs import replace

from piewf_protocol.results import Blocker
from piewfd.engine.archive.record import read_record
from piewfd.model.operation import STALLED_MS
from piewfd.views.status.why import OutsideFacts, reasons
from tests.support.queries import comes_to, why
from tests.support.world import until

FAN_OUT = "await Promise.all(Array.from({length: args}, (_, i) => agent(`@hold all\\n${i}`, {label: `a${i}`})))"


def test_its_advice_takes_a_run_past_every_blocker_to_its_value(engine, gate):
    script = """
        await shell(args);
        await checkpoint({name: "-it's $(live)", prompt: 'Ship?\\x1b[2J', context: {files: 3}});
        const colour = await ask({name: 'colour', prompt: 'Which?', choices: ['dark red', 'blue']});
        await agent('one');
        await agent('two');
        return colour"""
    run = engine.launch(script, args=gate.command, budget={"agentLaunches": {"hard": 1}})
    gate.reached()
    assert comes_to(engine, run, "running")["details"][0].startswith("the command `echo $$")
    assert not why(engine, run)["needsPerson"]

    engine.output("pause", run)
    comes_to(engine, run, "pausing")
    gate.open()
    comes_to(engine, run, "pause")
    engine.obey(why(engine, run)["next"] + " --background")

    comes_to(engine, run, "checkpoint")
    shown = engine.output("why", run)
    assert engine.status(run).waiting_on[0].message in shown and "│ files: 3" in shown and "\x1b" not in shown
    assert why(engine, run)["needsPerson"]
    engine.obey(why(engine, run)["next"])
    engine.obey(comes_to(engine, run, "ask")["advice"][0]["command"])

    engine.obey(comes_to(engine, run, "budget")["advice"][0]["command"] + " --background")
    engine.obey(comes_to(engine, run, "proposal")["advice"][0]["command"])
    assert engine.obey(comes_to(engine, run, "completed")["advice"][0]["command"]) == '"dark red"'


def test_it_names_the_limit_that_agents_are_queued_behind(engine):
    engine.daemon_settings('max_agents = 17\n[models."scripted/echo"]\nmax_agents = 2')
    run = engine.launch(FAN_OUT, args=3, concurrency=1)
    comes_to(engine, run, "concurrency", "2 agents are queued behind the run's concurrency of 1")

    wide = engine.launch(FAN_OUT, args=16, concurrency=16, context=replace(engine.context(), session_id="pi"))
    reason = comes_to(engine, wide, "ceiling", "15 agents are queued behind the ceiling on scripted/echo, which is 2")
    assert str(engine.store / "daemon.toml") in reason["details"][0]

    engine.daemon_settings("max_agents = 17")
    last = engine.launch(FAN_OUT, args=1, context=replace(engine.context(), session_id="pi"))
    comes_to(engine, last, "max_agents", "1 agent is queued behind the machine's max_agents, which is 17")

    engine.output("stop", run)
    comes_to(engine, last, "session", "the 16 that one Pi session may have")
    assert why(engine, run)["next"] == f"piewfctl retry {run[:8]}"


def test_the_days_cap_needs_a_person_as_a_reboot_does(engine):
    engine.daemon_settings("daily_cost_usd = 0.00001")
    run = engine.launch("await agent('one'); return agent('two')")
    assert comes_to(engine, run, "daily_cost_usd")["advice"][0]["command"] == "piewfctl providers"
    comes_to(engine, run, "queued", "1 agent is queued until the provider accepts requests again")
    assert re.search(r"^! \w{8}  test  needs you .*\n  Today's spend", engine.output("watch"), re.MULTILINE)

    engine.stop_daemon()
    shutil.rmtree(engine.root / "run" / "piewf")
    engine.daemon_settings("")
    assert comes_to(engine, run, "environment")["needsPerson"]
    assert engine.obey(why(engine, run)["next"]) == '"echo:two"'


def test_a_silent_agent_needs_a_person_and_an_unknown_blocker_speaks_for_itself(engine):
    run = engine.launch(FAN_OUT, args=1)
    engine.asked(1)
    state = read_record(engine.directory(run)).state
    novel = Blocker("weather", "It is raining.")

    stalled, waiting, _ = reasons(state, [novel], OutsideFacts(), now=state.updated_at + STALLED_MS + 1)

    assert stalled.message == "There has been no activity from agent 1 (a0) for 10 minutes." and stalled.needs_person
    assert (waiting.kind, waiting.message) == ("weather", "It is raining.")
    engine.obey(stalled.advice[0].command)
    engine.asked(2)


def test_a_timer_is_no_work_in_a_paused_run_and_a_fork_is_not_called_a_retry(engine):
    run = engine.launch("await agent('x'); await new Promise((done) => setTimeout(done, 3_600_000))", dialect="claude")
    until(lambda: engine.events(run, "wait.started"))

    engine.output("pause", run)
    assert [each["kind"] for each in why(engine, run)["reasons"]] == ["pause"]

    engine.output("stop", run)
    fork = engine.fork(run, "x")
    assert f"The run {fork[:8]} (test) goes on from this one" in engine.output("why", run)

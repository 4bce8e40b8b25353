"""`daemon.toml`."""

import json

import pytest

from piewf_protocol.methods import GetProviders
from tests.support.providers import fan_out, in_turn, refusing
from tests.support.world import until


def test_three_runs_share_the_machines_ceiling_and_none_starves(engine):
    engine.daemon_settings("max_agents = 5")
    runs = [engine.launch(fan_out(12, f"run {name}\n@hold all\n@sleep 100")) for name in "abc"]
    until(lambda: all(len(engine.status(run).agents) == 12 for run in runs))
    engine.asked(5)
    engine.model.release("all")
    assert [engine.result(run) for run in runs] == [12] * 3
    assert engine.model.peak == 5
    assert {request.task.split("\n")[1] for request in engine.model.requests[:15]} == {"run a", "run b", "run c"}


def test_a_wide_fan_out_of_commands_queues(engine, gate):
    engine.daemon_settings("max_commands = 3")
    run = engine.launch(f"await Promise.all(Array.from({{ length: 40 }}, () => shell({gate.command!r})))")
    gate.reached(3)
    until(lambda: len(engine.events(run, "operation.requested")) == 40)
    assert len(engine.events(run, "shell.started")) == 3
    gate.open()
    engine.result(run)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_agent = 3", "did you mean 'max_agents'"),
        ("max_agents = 0", "max_agents"),
        ('[models."scripted/echo:off"]\nmax_agents = 1', "no thinking level"),
        ("daily_cost_usd = $5", "line 1"),
        ("max_agents = 3".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_edit_is_reported_and_the_old_values_outlast_a_restart(engine, text, words):
    engine.daemon_settings("\ufeffmax_agents = 7\r\ndaily_cost_usd = 5\r\n")
    engine.value("return 1")
    engine.daemon_settings(text)
    engine.stop_daemon()
    machine = engine.call(GetProviders())
    assert (machine.max_agents, machine.daily_cost_usd, words in machine.problem) == (7, 5, True)
    assert engine.status(engine.ended("return 1")).warnings == [machine.problem]
    assert "daemon.toml" in engine.ctl("doctor").stdout


def test_notify_is_told_on_stdin_when_a_run_needs_a_person_and_when_it_ends(engine):
    engine.daemon_settings(f"notify = 'cat >> {engine.project}/told; exit 1'")
    name, script = "$(touch injected)", 'return checkpoint({ name: "ship", prompt: "Ship?", context: {} })'
    engine.value(script, auto_approve=True)
    until(lambda: engine.lines("told"))
    run = engine.launch(script, name=name)
    until(lambda: len(engine.lines("told")) == 2)
    engine.respond(run, name="ship", approved=True)
    until(lambda: len(engine.lines("told")) == 3)

    unasked, asked, ended = map(json.loads, engine.lines("told"))
    assert (unasked["event"], asked["event"], asked["waitingOn"][0]["prompt"]) == ("ended", "waiting", "Ship?")
    assert (ended["runId"], ended["state"], ended["message"]) == (run, "completed", f"{name} completed.")
    assert not list(engine.root.rglob("injected"))
    assert "exit code 1" in engine.call(GetProviders()).problem


def test_notify_is_told_of_each_spent_quota_once(engine):
    engine.daemon_settings(f"notify = 'cat >> {engine.project}/told'")
    engine.model.refuse = in_turn(refusing(429, "Quota exceeded. It resets in 1 s."), None, refusing(402, "No credit."))
    engine.launch('await agent("One."); await agent("Two.")')
    until(lambda: len(engine.lines("told")) == 2)
    assert ["No credit." in json.loads(line)["message"] for line in engine.lines("told")] == [False, True]

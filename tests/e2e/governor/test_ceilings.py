"""`daemon.toml`."""

import json

import pytest

from piewf_protocol.methods import GetProviders
from tests.support.providers import fan_out, in_turn, refusing
from tests.support.world import until

pytestmark = pytest.mark.cold


def test_three_runs_share_the_machines_ceiling_and_none_starves(world):
    world.daemon_settings("max_agents = 5")
    runs = [world.launch(fan_out(12, f"run {name}\n@hold all\n@sleep 100")) for name in "abc"]
    until(lambda: all(len(world.status(run).agents) == 12 for run in runs))
    world.asked(5)
    world.model.release("all")
    assert [world.result(run) for run in runs] == [12] * 3
    assert world.model.peak == 5
    assert {request.task.split("\n")[1] for request in world.model.requests[:15]} == {"run a", "run b", "run c"}


def test_a_models_ceiling_holds_up_no_other_model_and_an_edit_takes_effect_in_mid_run(world):
    world.daemon_settings('[models."scripted/echo"]\nmax_agents = 1')
    run = world.launch(
        """await Promise.all([
            ...[1, 2, 3, 4].map((n) => agent(`Echo ${n}.\\n@hold all`)),
            agent("Other.\\n@hold all", { model: "scripted/other:off" }),
        ])""",
        concurrency=4,
    )
    until(lambda: "Other." in world.tasks and "Echo 1." in world.tasks)
    assert len(world.tasks) == 2

    world.daemon_settings("[providers.Scripted]\nmax_agents = 3")
    until(lambda: "Echo 2." in world.tasks)
    world.model.release("all")
    world.result(run)
    assert world.model.peak == 3


def test_a_wide_fan_out_of_commands_queues(world, gate):
    world.daemon_settings("max_commands = 3")
    run = world.launch(f"await Promise.all(Array.from({{ length: 40 }}, () => shell({gate.command!r})))")
    gate.reached(3)
    until(lambda: len(world.events(run, "operation.requested")) == 40)
    assert len(world.events(run, "shell.started")) == 3
    gate.open()
    world.result(run)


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
def test_a_bad_edit_is_reported_and_the_old_values_outlast_a_restart(world, text, words):
    world.daemon_settings("\ufeffmax_agents = 7\r\ndaily_cost_usd = 5\r\n")
    world.value("return 1")
    world.daemon_settings(text)
    world.stop_daemon()
    machine = world.call(GetProviders())
    assert (machine.max_agents, machine.daily_cost_usd, words in machine.problem) == (7, 5, True)
    assert world.status(world.ended("return 1")).warnings == [machine.problem]
    assert "daemon.toml" in world.ctl("doctor").stdout


def test_notify_is_told_on_stdin_when_a_run_needs_a_person_and_when_it_ends(world):
    world.daemon_settings(f"notify = 'cat >> {world.project}/told; exit 1'")
    name, script = "$(touch injected)", 'return checkpoint({ name: "ship", prompt: "Ship?", context: {} })'
    world.value(script, auto_approve=True)
    until(lambda: world.lines("told"))
    run = world.launch(script, name=name)
    until(lambda: len(world.lines("told")) == 2)
    world.respond(run, name="ship", approved=True)
    until(lambda: len(world.lines("told")) == 3)

    unasked, asked, ended = map(json.loads, world.lines("told"))
    assert (unasked["event"], asked["event"], asked["waitingOn"][0]["prompt"]) == ("ended", "waiting", "Ship?")
    assert (ended["runId"], ended["state"], ended["message"]) == (run, "completed", f"{name} completed.")
    assert not list(world.root.rglob("injected"))
    assert "exit code 1" in world.call(GetProviders()).problem


def test_notify_is_told_of_each_spent_quota_once(world):
    world.daemon_settings(f"notify = 'cat >> {world.project}/told'")
    world.model.refuse = in_turn(refusing(429, "Quota exceeded. It resets in 1 s."), None, refusing(402, "No credit."))
    world.launch('await agent("One."); await agent("Two.")')
    until(lambda: len(world.lines("told")) == 2)
    assert ["No credit." in json.loads(line)["message"] for line in world.lines("told")] == [False, True]

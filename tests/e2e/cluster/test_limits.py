"""Budgets, ceilings and refusals, for remote work."""

import json
import sys
from pathlib import Path

import pytest

from piewf_protocol.methods import Attach, Steer
from tests.support.cluster import Worker
from tests.support.graphs import command, dot, node
from tests.support.world import alive, bash, refusal, until


def test_a_budget_stops_a_remote_agent_and_its_session_goes_on_with_another_worker(world, cluster):
    [ada] = cluster.hire("ada")
    task = "\n".join(["Work", *[bash("echo $WORKER >> log; cat log")] * 4])
    run = cluster.launch(f"return agent({json.dumps(task)})", budget={"tokens": {"hard": 300}})

    assert world.wait(run).state == "budget_exhausted"
    assert (len(world.model.requests), world.status(run).usage.tokens) == (3, 330)

    ada.process.terminate()
    ada.process.wait()
    cluster.hire("bob")
    world.resume(run, budget={"tokens": {"hard": 1000}}, auto_approve=True)

    assert world.result(run).split()[:2] == ["ada", "ada"] and world.result(run).endswith("bob\n")
    assert (len(world.model.requests), world.status(run).usage.tokens) == (5, 550)
    assert len({event["sessionId"] for event in world.events(run, "agent.opened")}) == 1


@pytest.mark.cold
def test_the_days_cap_calls_a_remote_agent_back_until_it_is_raised(world, cluster, gate):
    cluster.configure(machine="daily_cost_usd = 0.0001")
    cluster.hire("ada")
    run = cluster.launch(f"return agent({json.dumps(chr(10).join(['Work', bash(gate.command), bash('echo on')]))})")
    pid = gate.reached()

    until(lambda: [each.kind for each in world.status(run).waiting_on] == ["daily_cost_usd"])
    assert not alive(pid)
    cluster.configure(machine="daily_cost_usd = 1")

    assert world.result(run) == "on\n"
    assert world.status(run).usage.tokens == 110 * len(world.model.requests) == 330


@pytest.mark.cold
def test_remote_agents_take_the_runs_concurrency_and_launches_but_not_the_machines_ceiling(world, cluster):
    cluster.configure(machine="max_agents = 1")
    cluster.hire("ada")
    world.launch("return agent('Local\\n@hold local')")
    world.asked(1)
    script = "return Promise.all([1, 2, 3, 4].map((n) => agent(`Remote ${n}\\n@hold remote`)))"
    run = cluster.launch(script, concurrency=2, budget={"agentLaunches": {"hard": 3}})
    world.asked(3)
    until(lambda: [agent.state for agent in world.status(run).agents] == ["running", "running", "queued", "queued"])
    assert len(world.events(run, "remote.dispatched")) == 2

    context = world.context()
    steering = refusal(world.call, Steer(run_id=run, agent="3", text="Hurry", context=context))
    attaching = refusal(world.call, Attach(run_id=run, agent="1", context=context))
    assert [(it.code, it.message.split()[0]) for it in (steering, attaching)] == [
        ("NOT_REMOTE", "Steering"),
        ("NOT_REMOTE", "Attaching"),
    ]

    world.model.release("remote")
    assert world.wait(run).state == "budget_exhausted"
    assert world.status(run).usage.agent_launches == len(world.events(run, "remote.dispatched")) == 3


def test_local_and_remote_agents_share_the_runs_concurrency(world, cluster):
    cluster.hire("ada")
    script = "return Promise.all([args, null, args].map((on, n) => agent(`${n}\\n@sleep 100`, { on })))"
    run = world.launch(script, args=cluster.queue, concurrency=1)

    assert world.result(run) == ["echo:0", "echo:1", "echo:2"]
    steps = world.events(run, "agent.started", "operation.completed")
    assert [event["type"] for event in steps] == ["agent.started", "operation.completed"] * 3
    assert len(world.events(run, "remote.dispatched")) == 2


def test_only_the_worker_judges_a_remote_agents_model(world, cluster):
    [ada] = cluster.hire("ada")
    models = ada.agent_folder / "models.json"
    models.write_text(models.read_text().replace('"other"', '"theirs"'))
    script = "return agent('Hello', { on: args.queue, model: %s })"

    assert world.value(script % "'scripted/theirs:off'", args={"queue": cluster.queue}) == "echo:Hello"
    failure = world.failure(script % "'scripted/other:off'", args={"queue": cluster.queue})
    assert failure.code == "UNKNOWN_MODEL"
    assert failure.message.startswith("On the worker ")
    assert "will fail" not in ada.log


def test_a_worker_without_pi_says_so_as_it_starts_and_still_runs_commands(world, cluster):
    ada = cluster.workers["ada"] = Worker(cluster, "ada")
    ada.env["PIEWF_PI"] = "no-such-pi"

    said = ada.start().ready().log
    assert "every agent that this worker takes will fail" in said
    assert "piewfctl runtime install" in said
    assert world.result(cluster.launch("return (await shell('echo $WORKER')).stdout")) == "ada\n"


def test_temporals_own_client_settings_are_the_launchers_and_the_workers(world, cluster):
    def launch(**env):
        return world.output("run", "flow.js", "--on", cluster.queue, "--background", env=world.env | env)

    world.write("flow.js", "return (await shell('echo $WORKER')).stdout")
    world.write(
        world.root / "ada" / ".config" / "temporalio" / "temporal.toml", '[profile.default]\nnamespace = "team"'
    )
    cluster.hire("ada")
    ours, others, encrypted = launch(TEMPORAL_NAMESPACE="team"), launch(), launch(TEMPORAL_API_KEY="a-key-for-tls")

    assert world.result(ours) == "ada\n"
    until(lambda: [each.kind for each in world.status(others).waiting_on] == ["no_worker"])
    until(lambda: [each.kind for each in world.status(encrypted).waiting_on] == ["no_server"])


@pytest.mark.cold
def test_without_the_extra_a_launch_and_a_worker_say_how_to_get_it(world):
    world.write(world.root / "site" / "sitecustomize.py", "import sys; sys.modules['temporalio'] = None")
    world.write("flow.js", "return (await shell('echo here')).stdout")
    env = {**world.env, "PYTHONPATH": str(world.root / "site")}

    assert world.output("run", "flow.js", env=env) == '"here\\n"'
    for words in (["run", "flow.js", "--on", "q"], ["worker", "--queue", "q"]):
        done = world.ctl(*words, env=env)
        assert done.returncode == 1
        python = Path(done.stderr.partition(" -m pip install 'piewfd[cluster]'")[0].split()[-1])
        assert python.parent == Path(sys.executable).parent


@pytest.mark.cold
def test_what_cannot_work_is_refused_by_name_and_a_dry_run_sends_nothing(world, cluster):
    def refused(script="await shell('true')", **parameters):
        failure = refusal(world.launch, script, **{"on": "q", **parameters})
        return f"{failure.code}: {failure.message}"

    assert refused("await agent('x', { tools: ['agent'] })").startswith("NOT_REMOTE: Starting child agents")
    assert world.failure("await agent('x', args)", args={"on": "q", "tools": ["agent"]}).code == "NOT_REMOTE"
    assert refused(sandbox="bubblewrap").startswith("NOT_REMOTE: The bubblewrap sandbox")
    assert "a queue's name" in refused("await shell('true', { on: 'two words' })", on=None)
    assert "is in no repository" in refused(context=world.context(cwd=world.agent_folder))

    cluster.configure(remote="origin")
    assert "git remote add origin" in refused()
    cluster.configure(remote="https://me:secret@127.0.0.1/x.git")
    assert "secret" not in refused()
    cluster.configure(remote=None)
    assert refused().startswith("CLUSTER_UNAVAILABLE: Remote work needs `remote`")
    cluster.configure(address=None)
    assert refused("await shell('true', { on: 'q' })", on=None).startswith("CLUSTER_UNAVAILABLE: Remote work needs `ad")

    assert world.value("return (await shell('false')).exitCode", on="q", dry_run=True) == 0
    assert cluster.refs() == []
    assert not [each for each in world.daemon.memory_maps() if "temporalio" in each.path]
    assert world.ctl("worker", "--queue", "q").stderr.startswith("CLUSTER_UNAVAILABLE: A worker needs")


def test_remote_work_that_prints_is_no_stall_and_a_remote_loop_is_stopped(world, cluster):
    cluster.hire("ada")
    world.result(cluster.launch("return agent('Start the host.')"))
    limit = 10  # It also covers the worker's checkout and its session's start, on a busy machine.
    printing = bash(f"for i in $(seq {limit + 2}); do echo .; sleep 1; done")
    work = node("work", prompt="\n".join(["Work.", printing, *[bash("false")] * 9]))

    dots = command("work", f"for i in $(seq {limit + 2}); do yes . | head -30000; sleep 1; done")

    run, of_dots = (cluster.launch(dot(f'{it} start -> work -> exit; stall_timeout="{limit}s"')) for it in (work, dots))

    assert world.wait(of_dots).error is None
    world.wait(run)
    assert [agent.error and agent.error.code for agent in world.status(run).agents] == ["AGENT_LOOPING"]

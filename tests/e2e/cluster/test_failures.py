"""Remote work when the daemon, a worker or the server goes away."""

import json
import shutil
import signal
import time

import pytest

from piewf_protocol import locations
from piewf_protocol.methods import Restart, Stop
from tests.support.cluster import scratch_cluster
from tests.support.temporal import Server
from tests.support.world import alive, bash, until


def agent_that_runs(*commands):
    return f"return agent({json.dumps(chr(10).join(['Work', *map(bash, commands)]))})"


def blocker(world, run, kind):
    return until(lambda: next((each for each in world.status(run).waiting_on if each.kind == kind), None))


def saved(world, run, text):
    """Waits until a worker has pushed that much of its session."""
    until(lambda: any(text in file.read_text() for file in world.directory(run).glob("transcripts/*")))


def test_a_new_daemon_finds_the_operation_which_runs_and_is_counted_once(world, cluster):
    cluster.hire("ada", "bob")
    first, second = world.gate("first"), world.gate("second")
    run = cluster.launch(agent_that_runs(first.command, second.command, "echo once >> log; cat log"))
    first.reached()
    until(lambda: world.status(run).usage.tokens == 110)

    world.crash()
    first.open()
    pid = second.reached()
    until(lambda: world.status(run).usage.tokens == 220)
    world.stop_daemon()
    assert alive(pid)
    second.open()
    until(lambda: any('"done"' in worker.log for worker in cluster.workers.values()))

    assert world.result(run) == "once\n"
    assert (len(first.arrivals), len(second.arrivals), len(world.model.requests)) == (1, 1, 4)
    assert world.status(run).usage.tokens == 440
    counts = [len(world.events(run, kind)) for kind in ("remote.dispatched", "agent.replied", "run.recovered")]
    assert counts == [1, 4, 2]


def test_when_a_worker_is_killed_the_other_goes_on_with_its_session_and_its_files(world, cluster, gate):
    cluster.configure(heartbeat_seconds=5)
    cluster.hire("ada", "bob")
    run = cluster.launch(agent_that_runs("echo $WORKER >> log", gate.command, "echo $WORKER >> log; cat log"))
    orphan = gate.reached()
    victim = cluster.holder_of(orphan)
    [other] = cluster.workers.keys() - {victim.name}
    saved(world, run, "toolResult")

    victim.process.kill()
    until(lambda: world.events(run, "remote.returned"))
    gate.open()

    assert world.result(run) == f"{victim.name}\n{other}\n"
    status = world.status(run)
    assert (status.agents[0].attempt, status.usage.agent_launches) == (1, 1)
    assert status.usage.tokens == 110 * len(world.model.requests)
    assert [event["reason"] for event in world.events(run, "remote.returned")] == ["lost"]


def test_turns_that_a_killed_worker_never_saved_are_still_counted(world, cluster):
    cluster.configure(heartbeat_seconds=5)
    [ada] = cluster.hire("ada")
    first, last = world.gate("first"), world.gate("last")
    run = cluster.launch(agent_that_runs(first.command, "true", last.command))
    first.reached()
    saved(world, run, "toolCall")

    away = cluster.remote.rename(world.root / "away")
    first.open()
    until(lambda: world.status(run).usage.tokens == 330)
    ada.process.kill()
    blocker(world, run, "no_remote")
    away.rename(cluster.remote)
    last.open()
    cluster.hire("bob")

    world.result(run)
    assert world.status(run).usage.tokens == 110 * len(world.model.requests) == 660


def test_a_worker_that_is_told_to_end_hands_its_work_back_and_one_that_starts_sweeps(world, cluster, gate):
    cluster.configure(heartbeat_seconds=5)
    [ada] = cluster.hire("ada")
    run = cluster.launch(f"return (await shell('{gate.command}; echo $WORKER')).stdout")
    orphan = gate.reached()

    ada.process.kill()
    ada.process.wait()
    assert alive(orphan)
    ada.start().ready()
    assert not alive(orphan)

    second = gate.reached(2)
    ada.process.send_signal(signal.SIGTERM)
    assert ada.process.wait() == 0
    assert not alive(second)
    gate.open()
    cluster.hire("bob")

    assert world.result(run) == "bob\n"
    assert [event["reason"] for event in world.events(run, "remote.returned")] == ["lost", "given_back"]
    assert [event.get("again", False) for event in world.events(run, "shell.started")][-1]


def test_a_stop_ends_the_remote_processes_and_a_retry_goes_on_from_there(world, cluster):
    cluster.hire("ada", "bob")
    in_agent, in_shell = world.gate("agent"), world.gate("shell")
    task = "\n".join(["Work", *map(bash, ["echo kept >> log", in_agent.command, "cat log"])])
    run = cluster.launch(f"return (await Promise.all([agent({json.dumps(task)}), shell('{in_shell.command}')]))[0]")
    pids = in_agent.reached(), in_shell.reached()

    stopping = world.spawn("stop", run)
    until(lambda: world.events(run, "run.stopping"))
    asked = time.monotonic()
    until(lambda: not any(map(alive, pids)))

    assert time.monotonic() - asked < 3
    assert world.finish(stopping).returncode == 0
    assert (world.status(run).state, world.status(run).usage.tokens) == ("stopped", 220)

    in_agent.open(), in_shell.open()
    assert world.result(world.retry(run)) == "kept\n"


def test_after_a_reboot_a_resume_finds_remote_work_and_a_stop_brings_it_home(world, cluster):
    cluster.hire("ada")
    wanted, unwanted = world.gate("wanted"), world.gate("unwanted")
    resumed = cluster.launch(f"return (await shell('{wanted.command}')).exitCode")
    stopped = cluster.launch(agent_that_runs("echo kept >> log", unwanted.command, "cat log"))
    _, pid = wanted.reached(), unwanted.reached()
    saved(world, stopped, "toolResult")

    world.crash()
    shutil.rmtree(locations.runtime_folder(world.env) / "env")
    assert [world.status(run).state for run in (resumed, stopped)] == ["interrupted"] * 2
    world.call(Stop(run_id=stopped, context=world.context()))
    until(lambda: not alive(pid))
    world.resume(resumed)
    wanted.open(), unwanted.open()

    assert (world.result(resumed), len(wanted.arrivals)) == (0, 1)
    assert world.status(stopped).usage.tokens == 220
    assert world.result(world.retry(stopped)) == "kept\n"


def test_a_restart_and_a_failure_of_the_script_call_a_worker_off(world, cluster):
    cluster.hire("ada")
    stuck, unwanted = world.gate("stuck"), world.gate("unwanted")
    task = "\n".join(["Work", bash(stuck.command), bash("echo free")])
    run = cluster.launch(f"shell('{unwanted.command}'); throw new Error(await agent({json.dumps(task)}))")
    pids = stuck.reached(), unwanted.reached()
    until(lambda: [agent.state for agent in world.status(run).agents] == ["running"])

    world.call(Restart(run_id=run, agent="1", context=world.context()))

    assert "free" in world.wait(run).error.message
    assert not any(map(alive, pids))


@pytest.mark.cold
def test_with_no_server_or_no_worker_status_says_so_and_nothing_is_lost(world, tmp_path, gate):
    server = Server(tmp_path)
    try:
        with scratch_cluster(world, server) as cluster:
            script = f"return (await shell('{gate.command}; echo $WORKER')).stdout"
            run, unwanted = cluster.launch(script), cluster.launch("await shell('true')")
            assert server.address in blocker(world, run, "no_server").message
            assert "cannot be reached" in world.output("status", run)

            world.crash()
            server.start()
            command = f"piewfctl worker --address {server.address} --queue {cluster.queue}"
            waiting = blocker(world, run, "no_worker")
            assert waiting.command == command and waiting.message == waiting.before_command + command
            assert f"1 command is queued for a worker on {cluster.queue}" in world.output("why", run)
            assert world.call(Stop(run_id=unwanted, context=world.context())).stopped

            [ada] = cluster.hire("ada")
            stopped = cluster.launch(script)
            gate.reached(2)
            until(lambda: not world.status(run).waiting_on)
            server.stop()
            blocker(world, run, "no_server")
            gate.open()
            until(lambda: ada.log.count('"done"') == 2)
            world.call(Stop(run_id=stopped, context=world.context()))
            server.start()

            assert world.result(run) == world.result(world.retry(stopped)) == "ada\n"
            assert len(gate.arrivals) == 2
            assert unwanted not in ada.log
    finally:
        server.stop()


def test_results_wait_on_the_worker_while_the_git_remote_is_away(world, cluster, gate):
    cluster.hire("ada")
    run = cluster.launch(f"return (await shell('{gate.command}; echo done')).stdout")
    gate.reached()

    away = cluster.remote.rename(world.root / "away")
    gate.open()
    assert "cannot push" in blocker(world, run, "worker_waits").message
    failure = world.failure("await shell('true')", on=cluster.queue)
    away.rename(cluster.remote)

    assert (failure.code, "[cluster] remote" in failure.message) == ("WORKTREE_FAILED", True)
    assert world.result(run) == "done\n"
    assert len(gate.arrivals) == 1

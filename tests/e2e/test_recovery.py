"""A run outlives the daemon, its agent host and its script worker, with nobody asking."""

import json
import os
import signal

import pytest

from tests.support.races import race_through_crashes
from tests.support.world import alive, bash, until


@pytest.mark.cold
@pytest.mark.parametrize("how", ["crash", "stop_daemon"])
def test_a_command_that_is_cut_off_runs_again_and_the_script_never_sees_it_killed(world, gate, how):
    run = world.launch(f"""
        await shell("echo built >> steps");
        return (await shell(`echo testing >> steps; {gate.command}`)).exitCode;""")
    first = gate.reached()

    getattr(world, how)()
    world.output("daemon", "start")
    gate.reached(2)
    assert not alive(first)
    gate.open()

    assert world.result(run) == 0
    assert world.lines("steps") == ["built", "testing", "testing"]
    assert [event.get("again", False) for event in world.events(run, "shell.started")] == [False, False, True]


def test_a_command_that_is_signalled_just_before_the_daemon_is_not_logged_as_finished(world, gate):
    run = world.launch(f"return (await shell(`{gate.command}`)).exitCode")
    command, daemon = gate.reached(), world.daemon
    os.kill(command, signal.SIGTERM)
    until(lambda: not alive(command))
    daemon.terminate()
    until(lambda: not alive(daemon.pid))
    gate.open()

    assert world.result(run) == 0


@pytest.mark.parametrize("victim", ["daemon", "host"])
def test_an_agent_killed_in_its_second_tool_call_does_not_repeat_its_first(world, gate, victim):
    task = "\n".join(["Work.", bash("echo first >> calls"), bash(gate.command), '@result {"result": "done"}'])
    run = world.launch("return agent(args)", args=task)
    command = gate.reached()

    world.crash() if victim == "daemon" else world.host.kill()

    assert world.result(run) == "done"
    assert world.lines("calls") == ["first"] and not alive(command)
    assert [request.turn for request in world.model.requests] == [0, 1, 2]
    assert "its effects are unknown" in world.model.requests[-1].texts("tool")[-1]
    usage = world.status(run).usage
    assert (usage.agent_launches, usage.tokens) == (1, 330)


def test_a_frozen_host_is_killed_before_its_agent_goes_on(world):
    run = world.launch("return agent('Slow.\\n@hold reply')")
    world.asked(1)
    host = world.host
    host.suspend()
    world.crash()
    world.output("daemon", "start")
    world.asked(2)

    assert not alive(host.pid)
    world.model.release("reply")
    assert world.result(run) == "echo:Slow."


@pytest.mark.parametrize(
    "call", ['agent(`@tool write {"path": "x", "content": "x"}`)', "shell('touch by-shell; echo x >> x')"]
)
def test_a_result_is_not_paid_for_again_if_the_crash_comes_while_it_is_committed(world, gate, call):
    world.write(".gitattributes", "x filter=slow\n")
    world.commit("Make committing slow")
    has_result = f"grep -qr piewf.result {world.store}/projects --include=*.jsonl"
    wait = f"if {has_result} || [ -e by-shell ]; then {gate.command}; fi; cat"  # not when a turn is saved
    world.git("config", "filter.slow.clean", wait)
    run = world.launch(f"return withWorktree('w', async ({{ branch }}) => (await {call}, branch))")
    gate.reached()
    requests = len(world.model.requests)
    world.status(run)
    git = world.gits()
    world.crash()
    git[0].kill()  # as systemd would, which leaves index.lock behind
    gate.open()

    assert world.git("show", f"{world.result(run)}:x") == "x"
    assert len(world.model.requests) == requests


def test_a_killed_script_worker_costs_its_runs_nothing(world, gate):
    run = world.launch(f"log('once'); await shell('echo 1 >> steps'); await shell(`{gate.command}`); return 'whole'")
    gate.reached()
    for worker in world.workers():
        worker.kill()
    gate.open()

    assert world.result(run) == "whole"
    assert (world.lines("steps"), len(gate.arrivals), len(world.events(run, "program.logged"))) == (["1"], 1, 1)


def test_an_agent_that_keeps_crashing_its_host_fails_with_the_reason_and_spares_its_neighbour(world):
    world.install("fatal.ts")
    run = world.launch("""
        const neighbour = agent("Innocent.\\n@hold reply");
        const error = await agent("fatal").catch((error) => error);
        log("failed");
        return [error.code, error.message, await neighbour];""")
    until(lambda: world.events(run, "program.logged"))
    world.model.release("reply")

    code, message, neighbour = world.result(run)
    assert (code, neighbour) == ("AGENT_FAILED", "echo:Innocent.")
    assert "crashed 4 times" in message and "status 7" in message


def test_queued_agents_keep_their_order_and_a_waiting_client_rides_out_the_crash(world):
    script = world.write("flow.js", "return Promise.all(['a\\n@hold a', 'b', 'c'].map((task) => agent(task)))")
    client = world.spawn("run", script, "--concurrency", "1")
    world.asked(1)
    world.crash()
    world.asked(2)
    world.model.release("a")

    assert json.loads(world.finish(client).stdout) == ["echo:a", "echo:b", "echo:c"]
    assert world.tasks == ["a", "a", "b", "c"]


@pytest.mark.cold
def test_a_server_that_a_finished_command_started_survives_a_recovery(world, gate):
    world.launch(f"await shell('sleep 600 >/dev/null 2>&1 & echo $! > server'); await shell(`{gate.command}`)")
    gate.reached()
    world.crash()
    world.output("daemon", "start")
    gate.reached(2)

    assert alive(int(world.lines("server")[0]))


def test_a_stop_that_a_crash_interrupts_is_finished_by_the_next_daemon(world, gate):
    run = world.launch(f"await shell(`trap '' TERM; {gate.command}`)")
    stubborn, log = gate.reached(), world.directory(run) / "events.jsonl"
    stopper = world.spawn("stop", run)
    until(lambda: "run.stopping" in log.read_text())
    stopper.kill()
    world.crash()

    assert world.wait(run).state == "stopped"
    assert len(gate.arrivals) == 1 and not alive(stubborn)


def test_races_pair_the_same_way_through_kills_and_a_retry_and_no_finished_agent_is_asked_again(world):
    race_through_crashes(world, seed=0)


@pytest.mark.cold
@pytest.mark.parametrize("signal_for_git", [signal.SIGTERM, signal.SIGKILL])
def test_a_worktree_that_a_crash_left_half_made_is_made_again(world, gate, signal_for_git):
    world.write(".gitattributes", "README.md filter=slow\n")
    world.commit("Make checking out slow")
    world.git("config", "filter.slow.smudge", f"sh -c '{gate.command}; cat'")
    run = world.launch("return withWorktree('w', async () => (await shell('touch x; cat README.md')).stdout)")
    gate.reached()
    [git] = world.gits()
    world.crash()
    git.send_signal(signal_for_git)
    gate.open()

    assert world.result(run) == "A project.\n"
    assert world.git("branch", "--format=%(refname:short)").split() == ["main", f"piewf/{run[:8]}/w"]

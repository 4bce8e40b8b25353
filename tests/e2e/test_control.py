"""Stopping, steering and restarting agents in the real Pi."""

from piewf_protocol.methods import Restart, Steer
from tests.support.world import alive, bash, refusal, until


def test_stop_ends_what_an_agents_commands_left_behind_even_without_their_environment(world, gate):
    detach = "nohup setsid sh -c 'env -i sleep 600 & echo $! $$ > pids; wait' >/dev/null 2>&1 &"
    run = world.launch("await agent(args)", args=f"{bash(detach)}\n{bash(gate.command)}")
    processes = [gate.reached(), *map(int, until(lambda: world.lines("pids"))[0].split())]

    world.output("stop", run)

    assert not any(map(alive, processes))


def test_steering_reaches_a_running_agent_before_its_next_turn_and_a_queued_one_at_its_start(world, gate):
    run = world.launch(
        "await Promise.all([agent(args, {label: 'First'}), agent('second')])", args=bash(gate.command), concurrency=1
    )
    gate.reached()
    world.output("steer", run, "First", "Use tabs.")
    world.output("steer", run, "2", "Use spaces.")
    gate.open()
    world.result(run)

    assert [request.texts("user")[1:] for request in world.model.requests] == [[], ["Use tabs."], ["Use spaces."]]
    late = refusal(world.call, Steer(run_id=run, agent="1", text="late"))
    assert late.code == "AGENT_FAILED" and "The message was not sent, because the agent has completed." in str(late)
    assert refusal(world.call, Steer(run_id=run, agent="9", text="who")).code == "UNKNOWN_AGENT_TYPE"


def test_a_restart_frees_one_hung_agent_which_keeps_its_finished_turns(world, gate):
    hung = "\n".join([bash("echo first >> calls"), bash(gate.command), '@result {"result": "freed"}'])
    run = world.launch("return Promise.all([agent(args), agent('other\\n@hold other')])", args=hung)
    command = gate.reached()

    world.output("restart", run, "1")
    until(lambda: world.status(run).agents[0].state == "completed")
    world.model.release("other")

    assert world.result(run) == ["freed", "echo:other"]
    assert world.lines("calls") == ["first"] and not alive(command) and world.tasks.count("other") == 1
    assert refusal(world.call, Restart(run_id=run, agent="1")).code == "AGENT_FAILED"

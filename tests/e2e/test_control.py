"""Pause, resume, stop, steer and restart."""

from piewf_protocol.methods import Pause, Restart, Steer, Stop
from tests.support.world import alive, bash, refusal, until


def states(world, run):
    return [event.get("state", "resumed") for event in world.events(run, "run.moved", "run.resumed")]


def test_a_pause_lets_work_in_flight_finish_starts_no_more_and_survives_a_crash(world):
    run = world.launch(
        "await Promise.all([agent('a\\n@hold a'), agent('b')]); return shell('echo $KEY')", concurrency=1
    )
    world.asked(1)
    assert world.call(Pause(run_id=run)).state == "pausing"
    world.model.release("a")
    world.reaches(run, "paused")
    world.crash()

    status = world.status(run)
    assert (status.state, [agent.state for agent in status.agents]) == ("paused", ["completed", "queued"])
    assert f"piewfctl resume {run[:8]}" in status.waiting_on[0].message
    world.env["KEY"] = "the resumer's"
    world.resume(run)
    assert (world.result(run)["stdout"], world.tasks) == ("the resumer's\n", ["a", "b"])


def test_resuming_while_a_run_is_pausing_cancels_the_pause(world, gate):
    run = world.launch(f"await shell(`{gate.command}`); return 1")
    gate.reached()
    world.output("pause", run)
    assert world.output("resume", run, "--background") == run
    gate.open()

    assert (world.result(run), len(gate.arrivals)) == (1, 1)
    assert states(world, run) == ["running", "pausing", "resumed"]


def test_an_answer_given_during_a_pause_takes_effect_at_the_resume(world):
    run = world.launch("return checkpoint({name: 'go', prompt: 'Go?', context: null})")
    world.reaches(run, "awaiting_input")
    assert world.call(Pause(run_id=run)).state == "paused"
    assert world.respond(run, name="go", approved=True).accepted
    assert world.status(run).state == "paused"

    assert world.output("resume", run) == '"approved"'


def test_a_move_that_is_not_legal_says_what_is(world, gate):
    done, going = world.ended("return 1"), world.launch(f"await shell(`{gate.command}`)")

    assert "piewfctl retry" in refusal(world.call, Pause(run_id=done)).message
    for run, advice in [(done, "piewfctl retry"), (going, "piewfctl wait"), ("nothing", "piewfctl list")]:
        failure = refusal(world.resume, run)
        assert failure.code == "RESUME_INCOMPATIBLE" and advice in failure.message


def test_a_run_can_be_stopped_from_every_state_in_which_it_waits(world):
    question = "await checkpoint({name: 'go', prompt: 'Go?', context: null})"
    asking, paused = world.launch(question), world.launch(question)
    world.call(Pause(run_id=paused))
    exhausted = world.ended("await agent('x')", budget={"tokens": {"hard": 0}})
    world.reaches(asking, "awaiting_input")

    for run in (asking, paused, exhausted):
        assert world.call(Stop(run_id=run)).stopped
        assert (world.status(run).state, world.status(run).waiting_on) == ("stopped", [])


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
    assert refusal(world.call, Steer(run_id=run, agent="1", text="late")).code == "AGENT_FAILED"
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

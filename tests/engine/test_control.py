"""Pause, resume and stop."""

from piewf_protocol.methods import Pause, Stop
from tests.support.world import refusal


def states(engine, run):
    return [event.get("state", "resumed") for event in engine.events(run, "run.moved", "run.resumed")]


def test_a_pause_lets_work_in_flight_finish_starts_no_more_and_survives_a_crash(engine):
    run = engine.launch(
        "await Promise.all([agent('a\\n@hold a'), agent('b')]); return shell('echo $KEY')", concurrency=1
    )
    engine.asked(1)
    assert engine.call(Pause(run_id=run)).state == "pausing"
    engine.model.release("a")
    engine.reaches(run, "paused")
    engine.crash()

    status = engine.status(run)
    assert (status.state, [agent.state for agent in status.agents]) == ("paused", ["completed", "queued"])
    assert f"piewfctl resume {run[:8]}" in status.waiting_on[0].message
    engine.env["KEY"] = "the resumer's"
    engine.resume(run)
    assert (engine.result(run)["stdout"], engine.tasks) == ("the resumer's\n", ["a", "b"])


def test_resuming_while_a_run_is_pausing_cancels_the_pause(engine, gate):
    run = engine.launch(f"await shell(`{gate.command}`); return 1")
    gate.reached()
    engine.output("pause", run)
    assert engine.output("resume", run, "--background") == run
    gate.open()

    assert (engine.result(run), len(gate.arrivals)) == (1, 1)
    assert states(engine, run) == ["running", "pausing", "resumed"]


def test_an_answer_given_during_a_pause_takes_effect_at_the_resume(engine):
    run = engine.launch("return checkpoint({name: 'go', prompt: 'Go?', context: null})")
    engine.reaches(run, "awaiting_input")
    assert engine.call(Pause(run_id=run)).state == "paused"
    assert engine.respond(run, name="go", approved=True).accepted
    assert engine.status(run).state == "paused"

    assert engine.output("resume", run) == '"approved"'


def test_a_move_that_is_not_legal_says_what_is(engine, gate):
    done, going = engine.ended("return 1"), engine.launch(f"await shell(`{gate.command}`)")

    assert "piewfctl retry" in refusal(engine.call, Pause(run_id=done)).message
    for run, advice in [(done, "piewfctl retry"), (going, "piewfctl wait"), ("nothing", "piewfctl list")]:
        failure = refusal(engine.resume, run)
        assert failure.code == "RESUME_INCOMPATIBLE" and advice in failure.message


def test_a_run_can_be_stopped_from_every_state_in_which_it_waits(engine):
    question = "await checkpoint({name: 'go', prompt: 'Go?', context: null})"
    asking, paused = engine.launch(question), engine.launch(question)
    engine.call(Pause(run_id=paused))
    exhausted = engine.ended("await agent('x')", budget={"tokens": {"hard": 0}})
    engine.reaches(asking, "awaiting_input")

    for run in (asking, paused, exhausted):
        assert engine.call(Stop(run_id=run)).stopped
        assert (engine.status(run).state, engine.status(run).waiting_on) == ("stopped", [])

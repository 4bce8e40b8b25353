"""Steering that arrives while an agent gives its result, in the real Pi. Only the model is scripted."""

import json

import pytest

from piewf_protocol.methods import Steer
from tests.support.apis.anthropic import Anthropic
from tests.support.world import bash, refusal, until

NUMBER = {"type": "integer"}


def results(*values):
    """Each result waits for the release of its own index."""
    return "\n".join(f"@hold {at}\n@result {json.dumps({'result': value})}" for at, value in enumerate(values))


def launch(world, task, budget=None, **options):
    return world.launch("return agent(...args)", args=[task, options], budget=budget)


def steer_in_turn(world, server, run, turn):
    until(lambda: len(server.requests) > turn)
    world.call(Steer(run_id=run, agent="1", text=f"Steer {turn}."))
    server.release(str(turn))


@pytest.mark.parametrize(("options", "value"), [({}, "6"), ({"outputSchema": NUMBER}, 6)])
def test_each_late_steer_earns_a_turn_which_is_not_one_of_the_five_tries(world, serve, options, value):
    server = serve(Anthropic())
    run = launch(world, results(*"0123456"), **options)

    for turn in range(6):
        steer_in_turn(world, server, run, turn)
    server.release("6")

    assert (world.result(run), world.status(run).warnings) == (value, [])
    assert [request.texts("user")[-1] for request in server.requests[1:]] == [f"Steer {turn}." for turn in range(6)]


@pytest.mark.cold
def test_the_further_turn_survives_a_crash(world, serve):
    server = serve(Anthropic())
    run = launch(world, results("early", "steered"))
    steer_in_turn(world, server, run, 0)
    until(lambda: len(server.requests) == 2)

    world.crash()
    server.release("1")

    assert world.result(run) == "steered"
    assert "".join(server.requests[-1].texts("user")).count("Steer 0.") == 1


@pytest.mark.parametrize("limit", [{"maxTurns": 1}, {"budget": {"tokens": {"hard": 5}}}])
def test_with_no_turn_left_the_paid_result_stands_and_the_run_says_so(world, serve, limit):
    server = serve(Anthropic())
    run = launch(world, results("early", "steered"), **limit)

    steer_in_turn(world, server, run, 0)

    assert (world.result(run), len(server.requests)) == ("early", 1)
    assert any("no turn left in which to read its last steering" in each for each in world.status(run).warnings)


def is_warned_of_unfinished_steering(world, run):
    return any("did not finish what its steering asked" in each for each in world.status(run).warnings)


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"maxTurns": 2}, [bash("true")]), ({"timeoutMs": 6000}, [bash("sleep 600")]), ({}, [bash("false")] * 6)],
    ids=["turns", "time", "loop"],
)
def test_if_a_limit_ends_the_further_turns_the_earlier_result_stands(world, serve, options, steps):
    server = serve(Anthropic())
    world.value("return agent('Start the host.')")
    server.requests.clear()
    run = launch(world, "\n".join([results("early"), *steps]), retries=1, **options)

    steer_in_turn(world, server, run, 0)

    assert (world.result(run), len(server.requests)) == ("early", 1 + len(steps))
    assert is_warned_of_unfinished_steering(world, run)


@pytest.mark.cold
def test_the_earlier_result_survives_a_crash_and_its_handle_goes_on(world, serve, gate):
    server = serve(Anthropic())
    script = (
        "const it = agent.create({ name: 'it', maxTurns: 2 }); return [await it.send(args), await it.send('Next.')]"
    )
    run = world.launch(script, args="\n".join([results("early"), bash(gate.command), '@result {"result": "next"}']))
    steer_in_turn(world, server, run, 0)
    gate.reached()

    world.crash()

    assert world.result(run) == ["early", "next"] and is_warned_of_unfinished_steering(world, run)


def test_a_steer_is_refused_once_the_result_is_final_though_the_agent_has_not_ended(world):
    world.install("transports.ts")
    run = launch(world, "Work.", via="remote", lingers=True, answers=[{"result": "Done."}])
    until(lambda: any("disposing" in line for line in world.lines("transports.jsonl")))

    error = refusal(world.call, Steer(run_id=run, agent="1", text="Late."))

    assert "has given its result" in str(error) and world.status(run).agents[0].state == "running"
    assert not world.events(run, "agent.steered")

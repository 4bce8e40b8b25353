"""An extension that blocks the shared host stalls no other work."""

import time

import pytest

from piewf_protocol.methods import Stop
from tests.support.graphs import dot, node
from tests.support.world import alive, bash, until


@pytest.fixture
def extension(world):
    yield world.install("blocking.ts")
    world.write("free", "")


def blocked_host(world):
    return int(until(lambda: world.lines("blocked"))[0])


def named_in_why(world, run):
    return until(lambda: "has been blocked" in (why := " ".join(world.output("why", run).split())) and why)


def test_a_tool_that_blocks_and_then_returns_costs_nobody_a_timeout_or_a_second_request(world, extension, gate):
    # All that is slow to start does so before the two limits begin to count.
    culprit = world.launch("return agent('@hold call\\n@tool exec {}', { label: 'deployer' })", name="release")
    script = "await shell(args); return agent('Neighbour.\\n@hold reply', { timeoutMs: 5000 })"
    neighbour = world.launch(script, args=gate.command)
    world.asked(1)
    gate.reached()
    graph = dot('stall_timeout="5s"\n' + node("think", prompt="Node.\n@hold reply") + "start -> think -> exit")
    watched = world.launch(graph)
    world.asked(2)
    gate.open()
    world.asked(3)
    is_overdue = time.monotonic() + 5.5
    world.model.release("call")
    blocked_host(world)
    world.model.release("reply")

    assert world.value("return agent('Newcomer.')") == "echo:Newcomer."
    cause = f"by the tool exec of {extension}, in agent 1 (deployer) of the run {culprit[:8]} (release)."
    assert cause in named_in_why(world, culprit)
    assert cause in (why := named_in_why(world, neighbour)) and f"piewfctl stop {culprit[:8]}" in why
    until(lambda: time.monotonic() > is_overdue)
    world.write("free", "")

    assert (world.result(culprit), world.result(neighbour)) == ("exec", "echo:Neighbour.")
    assert world.wait(watched).state == "completed"
    assert len(world.lines("blocked")) == 1 and len(world.model.requests) == 5


def test_a_culprit_times_out_and_a_neighbour_that_it_cut_off_gets_a_host_of_its_own(world, extension, gate):
    script = "await agent(args[0]); await shell(args[1])"
    neighbour = world.launch(script, args=["@hold reply\n" + bash("echo $PPID >> hosts"), gate.command])
    world.asked(1)
    culprit = world.launch("return agent('Block at once.', { timeoutMs: 3000 })")
    host = blocked_host(world)
    world.model.release("reply")

    assert world.wait(culprit).error.code == "AGENT_TIMEOUT" and not alive(host)
    gate.reached()
    [moved_to] = world.lines("hosts")
    until(lambda: not alive(int(moved_to)))  # A shared host would outlast the agent.
    gate.open()
    assert world.wait(neighbour).state == "completed"
    [warning] = world.status(neighbour).warnings
    assert f"blocked by the before_agent_start handler of {extension}, in agent 1" in warning


def test_stopping_a_neighbour_spares_the_culprit_and_stopping_the_culprit_ends_its_host(world, extension):
    neighbour = world.launch("return agent('@tool linger {}')")
    until(lambda: world.lines("lingering"))
    culprit = world.launch("return agent('Block at once.')")
    host = blocked_host(world)

    world.call(Stop(run_id=neighbour))
    assert world.wait(neighbour).state == "stopped" and alive(host)
    assert f"by the before_agent_start handler of {extension}" in named_in_why(world, culprit)
    world.call(Stop(run_id=culprit))
    assert world.wait(culprit).state == "stopped" and not alive(host)


def test_a_function_and_a_hook_that_block_are_named_and_finish(world, extension):
    calling = world.launch("return stall({})")
    blocked_host(world)
    hooked = world.launch("return agent('Hello.', { label: 'hooked' })")

    assert f"by the extension {extension}, in a call of stall of the run" in named_in_why(world, calling)
    assert f"by the setup hook slow of {extension}, in agent 1 (hooked)" in named_in_why(world, hooked)
    world.write("free", "")
    assert (world.result(calling), world.result(hooked)) == ("done", "echo:Hello.")
    assert len(world.lines("blocked")) == 2

"""`piewfctl attach`, in a real terminal."""

import json

import pytest

from piewf_protocol.methods import Attach, GetTree, Pause, Restart, Steer, Stop
from tests.support.children import Child
from tests.support.tmux import Shell
from tests.support.world import alive, bash, command_of, environment_of, refusal, until

HELD = "/quit returns the agent"


@pytest.fixture
def shell(world):
    with Shell(world) as shell:
        yield shell


def launch(world, gate, *later, options=None, wrap="{}", **parameters):
    """An agent that is in its first turn's command."""
    task = "\n".join(["Fix it.", bash(gate.command), *later])
    call = f"agent({json.dumps(task)}, {json.dumps({'label': 'fixer', **(options or {})})})"
    run = world.launch(f"return {wrap.format(call)}", **parameters)
    gate.reached()
    return run


def take_over(shell, gate, run):
    shell.run(f"piewfctl attach {run[:8]} fix")
    shell.shows("Waiting for 'fixer' to finish its turn")
    gate.open()
    return shell.shows("Holding fixer", HELD)


def releases(world, run):
    return [event["reason"] for event in world.events(run, "agent.released")]


def guest(world):
    [pi] = [each for each in world.processes() if "PIEWF_TERMINAL_FOR" in environment_of(each)]
    return pi


def test_a_person_works_in_the_agents_own_session_and_the_run_goes_on_from_there(world, gate, shell):
    world.write("AGENTS.md", "The secret of the context file.")
    world.commit("Add context")
    options = {"tools": ["!*", "bash"], "contextFiles": []}
    later = [bash("echo mended > mended.txt"), "@say Mended.", '@result {"result": "done"}']
    run = launch(world, gate, *later, options=options, wrap="withWorktree('fix', () => {})")
    assert "Fix it." in take_over(shell, gate, run)

    status = world.status(run)
    assert (status.agents[0].attached, status.waiting_on[0].kind, len(world.model.requests)) == ("held", "hold", 1)
    assert world.call(GetTree(run_id=run)).nodes[0].attached == "held"
    assert "running (held)" in world.output("status", run)
    shell.enter("/new")
    shell.shows("one agent's session")
    shell.enter("/reload")
    shell.shows("Reloaded", HELD)
    world.call(Steer(run_id=run, agent="1", text="Be kind."))
    shell.enter("Mend the file.")
    shell.shows("↑300")
    shell.enter("/quit")
    assert "To resume" not in shell.shows("The run has taken 'fixer' back.", "exit 0")

    assert (world.result(run), releases(world, run)) == ("done", ["left"])
    first, *rest = world.model.requests
    assert [(each.tools, each.system, each.model) for each in rest] == [(first.tools, first.system, first.model)] * 3
    assert first.tools == ["bash", "workflow_result"] and "secret" not in first.system
    assert [rest[-1].texts("user").count(text) for text in ("Mend the file.", "Be kind.")] == [1, 1]
    status = world.status(run)
    assert (status.usage.tokens, status.usage.agent_launches, status.agents[0].attached) == (4 * 110, 1, None)
    assert world.git("show", f"{status.worktrees[0].branch}:mended.txt") == "mended"


def test_a_result_given_there_is_judged_and_counts_and_the_hold_is_outside_the_timeout(world, gate, shell):
    schema = {"type": "object", "properties": {"bugs": {"type": "integer"}}, "required": ["bugs"]}
    later = ['@result {"bugs": "many"}', '@result {"bugs": 2}']
    run = launch(world, gate, *later, options={"outputSchema": schema, "timeoutMs": 15_000})
    take_over(shell, gate, run)

    assert "Another terminal has agent 1" in refusal(world.call, Attach(run_id=run, context=world.context())).message
    until(lambda: world.status(run).usage.duration_ms > 17_000)
    shell.enter("Count them.")

    shell.shows("The run has the result of 'fixer'.", "exit 0")
    assert (world.result(run), len(world.model.requests), releases(world, run)) == ({"bugs": 2}, 3, ["answered"])


@pytest.mark.parametrize("victim", ["pi", "piewfctl", "terminal"])
def test_the_run_takes_the_agent_back_from_a_terminal_that_dies(world, gate, shell, victim):
    run = launch(world, gate, "@say Thinking.", '@result {"result": "done"}')
    take_over(shell, gate, run)
    shell.enter("Think.")
    shell.shows("↑200")
    pi = guest(world)

    if victim == "terminal":
        shell.close()
    else:
        (pi if victim == "pi" else pi.parent()).kill()

    assert (world.result(run), world.status(run).usage.tokens) == ("done", 3 * 110)
    until(lambda: not alive(pi.pid))
    if victim == "pi":
        shell.shows("PI_UNAVAILABLE: Pi was killed by signal 9.", "exit 1", without=[HELD])


def test_a_hold_outlasts_the_daemon_and_a_pause(world, gate, shell):
    run = launch(world, gate, '@result {"result": "done"}')
    take_over(shell, gate, run)
    before = guest(world)

    world.crash()
    until(lambda: len(world.events(run, "agent.opened")) == 3)
    assert not alive(before.pid)
    shell.shows(HELD)
    assert world.call(Pause(run_id=run)).state == "pausing"
    assert len(world.model.requests) == 1
    shell.enter("Finish.")

    shell.shows("The run has the result", "exit 0")
    world.reaches(run, "paused")
    world.resume(run)
    assert (world.result(run), releases(world, run)) == ("done", ["answered"])


def test_a_new_daemon_ends_a_suspended_pi_before_it_goes_on_with_the_session(world, gate, shell):
    run = launch(world, gate, "@hold last", '@result {"result": "done"}')
    take_over(shell, gate, run)
    pi = guest(world)
    pi.parent().suspend()
    pi.suspend()

    world.crash()
    world.status(run)
    world.asked(2)

    assert (alive(pi.pid), releases(world, run)) == (False, ["lost"])
    shell.run("echo the shell is spared")
    shell.shows("exit 0")
    world.model.release("last")
    assert world.result(run) == "done"


def test_a_restart_opens_pi_again_and_a_stop_closes_it_with_nothing_lost(world, gate, shell):
    run = launch(world, gate, "@say Noted.", '@result {"result": "done"}')
    shell.run(f"piewfctl attach {run}")
    shell.shows("Waiting for 'fixer'")
    world.call(Restart(run_id=run, agent="1"))  # its command would never end
    shell.shows(HELD)
    world.call(Restart(run_id=run, agent="1"))
    until(lambda: len(world.events(run, "agent.opened")) == 3)
    shell.shows(HELD)
    shell.enter("Remember the milk.")
    shell.shows("↑200")

    world.call(Stop(run_id=run))

    shell.shows("'fixer' has ended", "exit 0", without=[HELD])
    assert world.result(world.retry(run)) == "done"
    assert "Remember the milk." in world.model.requests[-1].texts("user")


def test_the_budget_stops_a_held_agent_before_its_next_request(world, gate, shell):
    run = launch(world, gate, "@say One.", "@say Two.", budget={"tokens": {"hard": 200}})
    take_over(shell, gate, run)
    shell.enter("Say one.")
    shell.shows("↑200")
    shell.enter("Say two.")

    shell.shows("BUDGET_EXHAUSTED: The budget has stopped 'fixer'.", "exit 1")
    assert (world.wait(run).state, len(world.model.requests)) == ("budget_exhausted", 2)


def test_a_queued_agent_is_held_before_its_first_request(world, gate, shell):
    first = json.dumps(bash(gate.command))
    run = world.launch(f"return Promise.all([agent({first}), agent('Review it.')])", concurrency=1)
    gate.reached()
    shell.run(f"piewfctl attach {run} review")
    shell.shows("Waiting for 'Review it.' to start")
    gate.open()

    shell.shows("Holding Review it.")
    assert "Review it." not in world.tasks
    shell.enter("/quit")
    assert world.result(run)[1] == "echo:Review it."


def test_a_person_who_gives_up_waiting_leaves_the_agent_undisturbed(world, gate, shell):
    run = launch(world, gate, '@result {"result": "done"}')
    shell.run(f"piewfctl attach {run}")
    shell.shows("Waiting for 'fixer'")
    shell.press("C-c")
    until(lambda: not any("attach" in command_of(each) for each in world.processes()))
    world.status(run)
    gate.open()

    assert (world.result(run), len(world.model.requests)) == ("done", 2)


def test_a_finished_agent_opens_on_a_copy_that_can_only_read_even_from_a_retry(world, shell):
    run = world.ended("await agent('Name a colour.', {label: 'paint\\x1b[31m'}); throw new Error('no')")
    world.wait(retry := world.retry(run))
    files = {path: path.read_bytes() for path in world.directory(run).rglob("*.jsonl")}

    shell.run(f"piewfctl attach {retry} 1")
    shell.shows("A copy of paint", "Name a colour.")
    shell.enter("Why that one?")
    shell.shows("↑200")
    shell.enter("/quit")

    assert "To resume" not in shell.shows("exit 0")
    first, asked = world.model.requests
    assert (asked.tools, asked.model, asked.task) == (["read"], first.model, "Name a colour.")
    assert asked.system.startswith(first.system)
    assert {path: path.read_bytes() for path in files} == files


def test_a_copy_of_a_handles_turn_ends_with_that_turn(world, shell):
    turns = ["First turn.", "Second turn.", "Third turn."]
    run = world.ended("const h = agent.create({name: 'writer'}); for (const t of args) await h.send(t)", args=turns)

    for number in (1, 2):
        shell.run(f"clear; piewfctl attach {run} 'writer #{number}'")
        shell.shows(f"A copy of writer #{number}", turns[number - 1])
        shell.enter("Why?")
        world.asked(len(turns) + number)
        assert world.model.requests[-1].texts("user") == [*turns[:number], "Why?"]
        shell.shows(f"↑{number + 1}00")
        shell.enter("/quit")
        shell.shows("exit 0")


def test_a_copy_of_a_fork_has_its_parents_turns_as_far_as_the_fork(world, shell):
    script = """
        const reader = agent.create({ name: "reader" });
        await reader.send("Read.");
        const fork = reader.fork({ name: "fork" });
        await reader.send("Go on.");
        await fork.send("Build.");
    """
    shell.run(f"piewfctl attach {world.ended(script)} fork")
    shell.shows("A copy of fork #1", "Read.", "Build.")
    shell.enter("Why?")

    world.asked(4)
    assert world.model.requests[-1].texts("user") == ["Read.", "Build.", "Why?"]


def test_the_wait_for_a_parent_names_the_child_that_it_waits_for(world, gate, shell):
    child = Child("helper", bash(gate.command))
    task = "\n".join(["Lead.", child.start, "@hold lead", child.get])
    run = world.launch("return agent(args, {label: 'boss', tools: ['agent']})", args=task)
    gate.reached()
    world.asked(3)

    shell.run(f"piewfctl attach {run} boss")
    shell.shows("Waiting for 'boss' to finish its turn")
    world.model.release("lead")
    shell.shows("Waiting for 'boss', whose turn waits for its child 'helper'")
    gate.open()

    shell.shows("Holding boss", HELD)


def test_a_name_that_is_missing_or_ambiguous_gets_a_list(world):
    run = world.ended(
        "for (const label of ['review api', 'review ui', 'fix']) await agent('x', {label});"
        "await agent('x', {tools: ['no' + 'such'], label: 'lost'})"
    )

    def refused(name):
        return refusal(world.call, Attach(run_id=run, agent=name, context=world.context())).message

    assert refused("Review").endswith("Give a number:\n   1  completed  review api\n   2  completed  review ui")
    assert "has no agent '7'" in refused("7") and "   3  completed  fix" in refused("7")
    assert "Say which agent" in refused("")
    assert "has no session" in refused("lost")
    for name in ("review u", "2", f"{run}:2", f"{run[:8]}:2", world.status(run).agents[1].path):
        assert world.call(Attach(run_id=run, agent=name, context=world.context())).agent == f"{run}:2"
    assert "Pi needs a terminal" in world.ctl("attach", run, "fix").stderr
    assert f"In another terminal: piewfctl attach {run[:8]} 3" in world.ctl("attach", run, "fix", "--pane").stderr


def test_a_held_agent_has_what_its_hooks_gave_it_and_its_children(world, gate, shell):
    world.install_example("setup-hook.ts")
    later = [
        '@tool note {"fact": "It leaks."}',
        '@tool agent {"prompt": "Help.", "label": "helper"}',
        "@say Started.",
        '@result {"result": "done"}',
    ]
    run = launch(world, gate, *later, options={"notebook": True, "tools": ["!*", "bash", "agent"]})
    take_over(shell, gate, run)
    shell.enter("Note it, and get help.")
    until(lambda: [each.state for each in world.status(run).agents] == ["running", "completed"])
    shell.shows("↑400")
    shell.enter("Finish.")

    assert (world.result(run), world.lines("NOTES.md")) == ("done", ["- It leaks."])
    first, *rest = (each for each in world.model.requests if each.task.startswith("Fix it."))
    assert [(each.tools, each.system) for each in rest] == [(first.tools, first.system)] * 4


def test_a_later_turn_of_a_handle_remembers_what_a_person_said(world, gate, shell):
    second = json.dumps("\n".join(["@anew", bash(gate.command), '@result {"result": "two"}']))
    third = json.dumps('@anew\n@result {"result": "three"}')
    run = world.launch(
        "const fixer = agent.create({name: 'fixer'});"
        f"return [await fixer.send('One.'), await fixer.send({second}), await fixer.send({third})]"
    )
    gate.reached()
    shell.run(f"piewfctl attach {run}")
    shell.shows("Waiting for")
    gate.open()
    shell.shows(HELD)
    shell.enter("Remember the milk.")

    assert world.result(run) == ["echo:One.", "two", "three"]
    assert "Remember the milk." in world.model.requests[-1].texts("user")
    assert world.status(run).usage.tokens == 4 * 110


def test_an_agent_on_another_transport_is_refused_and_goes_on(world, gate, shell):
    world.install_example("transport.ts")
    task = json.dumps(f'{bash(gate.command)}\n@say {{"result": "done"}}')
    both = f"[1, 2].map(() => agent({task}, {{ownProcess: true}}))"
    run = world.launch(f"return Promise.all({both})", concurrency=1)
    gate.reached()

    running = refusal(world.call, Attach(run_id=run, agent="1", context=world.context()))
    assert "the transport process" in running.message
    shell.run(f"piewfctl attach {run} 2")
    shell.shows("to start")
    gate.open()

    shell.shows("INVALID_STATE: The agent runs on the transport process", "exit 1")
    assert (world.result(run), len(world.model.requests)) == (["done", "done"], 4)

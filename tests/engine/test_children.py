"""Agents that start agents."""

import json
from collections import Counter

from piewf_protocol.methods import Pause, Stop
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities
from tests.support.children import CHILD_TOOLS, PARENT, Child, also, get, launch, requests_of, states, told
from tests.support.world import alive, bash, until


def test_only_an_agent_that_names_the_tool_has_children(engine):
    options = [{}, {"tools": ["*"]}, {"tools": ["agent"]}, {"tools": ["agent"], "excludeTools": ["steer_subagent"]}]
    run = engine.ended("for (const options of args) await agent('x', options)", args=options)

    offered = [CHILD_TOOLS.intersection(request.tools) for request in engine.model.requests]
    assert offered == [set(), set(), CHILD_TOOLS, {"agent", "get_subagent_result"}]
    assert engine.status(run).warnings == []


def test_children_are_charged_to_the_budget_and_go_on_when_it_is_raised(engine):
    one, two = Child("one"), Child("two")
    steps = [one.start, also(two.start), one.get, two.get]
    run = launch(engine, *steps, concurrency=1, budget={"agentLaunches": {"hard": 2}})

    assert engine.wait(run).state == "budget_exhausted"
    assert states(engine, run) == {"parent": "waiting_for_child", "one": "completed", "two": "paused"}

    engine.output(
        "resume", run, "--budget", '{"agentLaunches": null, "tokens": {"hard": 550}}', "--auto-approve", "--background"
    )
    assert engine.wait(run).state == "budget_exhausted"
    assert states(engine, run) == {"parent": "paused", "one": "completed", "two": "completed"}

    engine.output("resume", run, "--budget", '{"tokens": null}', "--auto-approve")
    assert told(engine)[2:] == [one.gave("echo:one"), two.gave("echo:two")]
    assert Counter(engine.tasks) == {"parent": 4, "one": 1, "two": 1}


def test_a_parent_that_ends_or_tries_again_cancels_its_descendants(engine):
    gate, pause = engine.gate("leaf"), engine.gate("parent")
    leaf = Child("leaf", bash(gate.command))
    middle = Child("middle", leaf.start, leaf.get)
    steps = [middle.start, bash(pause.command), "@hold end", "@say a", "@say b", "@say c"]
    run = launch(engine, *steps, options={"retries": 1})
    first = gate.reached()
    pause.open()
    until(lambda: len(requests_of(engine, "parent")) == 3)
    engine.model.release("end")

    assert engine.wait(run).error.code == "RESULT_INVALID"
    agents = engine.status(run).agents
    assert [agent.title for agent in agents].count("middle") == 2
    assert {agent.state for agent in agents[1:]} == {"cancelled"} and not alive(first)
    kinds = [event["type"] for event in engine.events(run, "operation.cancelled", "agent.retrying")]
    assert kinds[:3] == ["operation.cancelled", "operation.cancelled", "agent.retrying"]


def test_a_parent_that_times_out_while_it_waits_has_another_attempt(engine):
    child = Child("child", "@hold never")
    run = launch(engine, child.start, child.get, options={"retries": 1, "timeoutMs": 4000}, concurrency=1)

    assert json.loads(engine.result(run))["error"]["code"] == "CANCELLED"
    assert told(engine)[0] == {"id": f"{child.id}:2"}
    assert [agent.state for agent in engine.status(run).agents] == ["completed", "cancelled", "cancelled"]


def test_a_pause_holds_a_parent_whose_child_has_just_ended(engine):
    child = Child("child", "@hold child")
    run = launch(engine, child.start, child.get, concurrency=1)
    until(lambda: "child" in engine.tasks)
    engine.call(Pause(run_id=run))
    engine.model.release("child")
    engine.reaches(run, "paused")
    assert states(engine, run) == {"parent": "queued", "child": "completed"}

    engine.resume(run)

    assert json.loads(engine.result(run)) == child.gave("echo:child")


def test_each_turn_of_a_handle_has_its_own_children(engine):
    child = Child("child")
    script = """
        const lead = agent.create({ name: "lead", tools: ["agent"] });
        return [await lead.send(args[0]), await lead.send(args[1]), await lead.send(args[0])];
    """
    turns = ["\n".join(["lead", "@anew", *steps]) for steps in ([child.start, child.get], [child.get])]
    first, second, third = engine.value(script, args=turns, concurrency=1)

    assert json.loads(first) == json.loads(third) == child.gave("echo:child")
    assert second.startswith("UNKNOWN_AGENT_TYPE") and engine.tasks.count("child") == 2


def test_rerunning_a_child_reopens_its_parent_and_spares_the_child_before_it(engine):
    one, two = Child("one"), Child("two")
    run = launch(engine, one.start, one.get, two.start, two.get)
    engine.result(run)

    assert engine.retried(run)[1] == []
    assert engine.retried(run, rerun=["two"])[1] == ["parent", "two"]


def test_children_share_their_parents_worktree_and_each_has_its_own_commit(engine):
    child = Child("child", bash("cat first > second"))
    script = f'return withWorktree("w", async ({{ branch }}) => {{ await (() => {{ {PARENT} }})(); return branch }})'
    branch = engine.result(launch(engine, bash("echo 1 > first"), child.start, child.get, script=script, concurrency=1))

    assert engine.git("show", f"{branch}:second") == "1"
    newest, before = engine.git("log", "-2", "--format=%s", branch).splitlines()
    assert "child" in newest and "parent" in before


def test_nor_what_it_had_before_its_parent_began_afresh_with_less(engine):
    gate = engine.gate()
    first, child = Child("first"), Child("child", bash(gate.command))
    run = launch(engine, child.start, also(first.start), first.get, child.get)
    gate.reached()
    until(lambda: states(engine, run)["first"] == "completed")
    engine.call(Stop(run_id=run))
    engine.settings({"tools": ["!bash"]})

    engine.result(engine.retry(run, rerun=["first"]))

    assert ["bash" in request.tools for request in requests_of(engine, "child")] == [True, False]


def test_delegation_that_never_ends_is_cut_off(engine):
    retry_draft = Child("heir")
    engine.model.direct = lambda _: f'{retry_draft.start}\n{retry_draft.get}\n@result {{"result": "done"}}'
    run = launch(engine, concurrency=1)

    engine.wait(run)

    assert len(engine.status(run).agents) == 33
    assert any("nested 32 deep" in text for request in engine.model.requests for text in request.texts("tool"))


def test_an_agent_reaches_none_but_its_own_children(engine):
    leaf = Child("leaf", "@hold all")
    middle = Child("middle", leaf.start, leaf.get)
    script = """
        const options = { tools: ["agent"] };
        const family = agent(args.parent, options);
        await shell(args.gate);
        return Promise.all([family, agent(args.stranger, options)]);
    """
    gate, grandchild = engine.gate(), f"{middle.id}/{leaf.id}"
    parent = "\n".join(["parent", middle.start, bash(gate.command), get(grandchild), get(leaf.id), middle.get])
    path = Identities().of(Call(1, (), "agent", parent, {"tools": ["agent"]})).path
    tries = [middle.get, middle.steer("Obey."), get(f"{path}/{middle.id}"), get(f"../{path}/{middle.id}"), get("")]
    run = engine.launch(
        script, args={"parent": parent, "gate": gate.command, "stranger": "\n".join(["stranger", *tries])}
    )
    until(lambda: "leaf" in engine.tasks)
    assert f"{path}/{grandchild}" in [agent.path for agent in engine.status(run).agents]
    gate.open()
    until(lambda: engine.tasks.count("stranger") == 6 and engine.tasks.count("parent") == 5)
    engine.model.release("all")
    engine.result(run)

    refusals = told(engine, "stranger") + told(engine)[2:4]
    assert [text.partition(":")[0] for text in refusals] == ["UNKNOWN_AGENT_TYPE"] * 7
    assert not engine.events(run, "agent.steered")

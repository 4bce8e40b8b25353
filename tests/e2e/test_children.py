"""Agents that start agents."""

import json
from collections import Counter

import pytest

from piewf_protocol.methods import GetTree, Stop
from piewfd.engine.archive.record import read_events
from piewfd.model.state import RunState
from piewfd.views.notices.lifecycle import apply_and_report
from tests.support.children import CHILD_TOOLS, PARENT, Child, also, get, launch, requests_of, states, told
from tests.support.pi import install_shim, print_mode, tool
from tests.support.providers import in_turn, refusing
from tests.support.world import bash, until


def lifecycle(world, run):
    directory = world.directory(run)
    created, *rest = read_events(directory)
    state = RunState.of(created)
    return [notice.payload for event in rest for notice in apply_and_report(state, event, directory)]


def test_a_family_of_three_generations_works_in_one_slot(world):
    leaf = Child("leaf")
    middle = Child("middle", leaf.start, leaf.get)
    counter = Child("counter", '@result {"n": 2}', outputSchema={"type": "object"})
    steps = [middle.start, also(counter.start), counter.steer("Count well."), middle.get, also(counter.get), middle.get]
    run = launch(world, *steps, counter.steer("Too late."), concurrency=1)
    world.result(run)

    first, second, _, from_middle, from_counter, again, late = told(world)
    assert [first, second, from_counter] == [{"id": middle.id}, {"id": counter.id}, counter.gave({"n": 2})]
    assert json.loads(from_middle["value"]) == leaf.gave("echo:leaf")
    assert again.startswith("AGENT_RESULT_COLLECTED") and late.startswith("AGENT_FAILED")
    assert requests_of(world, "counter")[0].texts("user")[1:] == ["Count well."]
    assert world.model.peak == 1
    assert list(dict.fromkeys(world.tasks)) == ["parent", "middle", "counter", "leaf"]

    status = world.status(run)
    titles = {agent.id: agent.title for agent in status.agents}
    assert {agent.title: titles.get(agent.parent_id) for agent in status.agents} == {
        "parent": None,
        "middle": "parent",
        "counter": "parent",
        "leaf": "middle",
    }
    assert (status.usage.tokens, status.usage.agent_launches) == (110 * len(world.tasks), 4)
    [top] = world.call(GetTree(run_id=run)).nodes
    assert [(node.title, [each.title for each in node.children]) for node in top.children] == [
        ("middle", ["leaf"]),
        ("counter", []),
    ]
    moves = [each for each in lifecycle(world, run) if "agentId" in each]
    assert {each["displayLabel"]: titles.get(each.get("parentId")) for each in moves}["leaf"] == "middle"
    story = [each["state"] for each in moves if each["displayLabel"] == "parent"]
    assert story == ["queued", "running", "waiting_for_child", "queued", "running", "completed"]
    rows = world.output("status", run).partition("AGENT")[2].splitlines()[1:]
    column = rows[0].index("parent")
    assert [row[column:][:12].rstrip("0123456789 ") for row in rows] == ["parent", "└ middle", "  └ leaf", "└ counter"]


@pytest.mark.parametrize("mishap", ["daemon", "host", "stop"])
def test_a_parent_that_goes_on_finds_its_children_and_pays_for_nothing_twice(world, mishap):
    gate = world.gate()
    early, quick, slow = Child("early"), Child("quick"), Child("slow", bash(gate.command), '@result {"result": "done"}')
    steps = [early.start, early.get, quick.start, also(slow.start), slow.steer("Be brief."), also(slow.get), quick.get]
    run = launch(world, *steps, concurrency=1)
    gate.reached()
    assert states(world, run) == {
        "parent": "waiting_for_child",
        "early": "completed",
        "quick": "completed",
        "slow": "running",
    }

    if mishap == "daemon":
        world.crash()
    elif mishap == "host":
        world.host.kill()
    else:
        world.call(Stop(run_id=run))
        run = world.retry(run, script=f"// edited\n{PARENT}")
    world.result(run)

    assert told(world)[-2:] == [slow.gave("done"), quick.gave("echo:quick")]
    assert Counter(world.tasks) == {"parent": 6, "early": 1, "quick": 1, "slow": 2}
    assert requests_of(world, "slow")[-1].texts("user").count("Be brief.") == 1
    assert len(gate.arrivals) == 1 and set(states(world, run).values()) == {"completed"}
    assert world.status(run).usage.tokens == 1100


def test_a_child_whose_id_a_crash_kept_from_its_parent_is_not_started_twice(world):
    gate, child = world.gate(), Child("child")
    run = launch(
        world, child.start, also(bash(gate.command)), child.start, child.get, child.start, get(f"{child.id}:2")
    )
    gate.reached()
    until(lambda: states(world, run).get("child") == "completed")
    world.host.kill()
    world.result(run)

    starts = [each["id"] for each in told(world) if isinstance(each, dict) and "ok" not in each]
    assert starts == [child.id, f"{child.id}:2"] and world.tasks.count("child") == 2


@pytest.mark.parametrize("mishap", ["daemon", "host"])
def test_a_message_that_a_parent_repeats_after_a_crash_is_read_again(world, mishap):
    gate = world.gate()
    child = Child("child", bash("true"), "@hold child", bash("true"))
    steps = [child.start, also(child.steer("Hurry.")), bash(gate.command), child.steer("Hurry."), child.get]
    run = launch(world, *steps)
    gate.reached()
    until(lambda: len(requests_of(world, "child")) == 2)
    assert "Hurry." in requests_of(world, "child")[-1].texts("user")

    for waits in range(2):  # the second crash finds the message logged, and not yet read
        world.crash() if mishap == "daemon" else world.host.kill()
        until(lambda waits=waits: len(world.events(run, "agent.waiting")) > waits)
    world.model.release("child")
    world.result(run)

    assert len(world.events(run, "agent.steered")) == 2
    assert requests_of(world, "child")[-1].texts("user").count("Hurry.") == 2


def test_a_retry_gives_a_failed_child_another_try_unless_its_parent_has_already_heard(world):
    heard, unheard = Child("heard", "@fail 400 1"), Child("unheard", "@fail 400 1")
    steps = [heard.start, also(unheard.start), heard.get, bash("true"), unheard.get]
    once = in_turn(refusing(400))
    world.model.refuse = lambda request, in_flight: once(request, in_flight) if request.turn == 2 else None
    run = launch(world, *steps, concurrency=1)
    assert world.wait(run).error.code == "AGENT_FAILED"
    assert states(world, run) == {"parent": "failed", "heard": "failed", "unheard": "failed"}

    _, paid = world.retried(run)

    assert sorted(paid) == ["parent", "unheard"]
    assert told(world)[2]["error"]["code"] == "AGENT_FAILED" and told(world)[-1] == unheard.gave("echo:unheard")


def test_codemode_gets_objects_and_may_wait_for_several_at_once(world):
    code = """
        const started = await Promise.all(["a", "b", "c"].map((prompt) => tools.agent({ prompt, label: prompt })));
        const ended = await Promise.all(started.map(({ id }) => tools.get_subagent_result({ id })));
        return ended.map(({ value }) => value).join();
    """
    run = launch(world, tool("codemode", code=code), options={"tools": ["agent", "codemode"]}, concurrency=1)

    assert "echo:a,echo:b,echo:c" in world.result(run) and world.model.peak == 1


def test_a_run_that_pi_launched_has_children_with_no_more_than_that_pi(world):
    install_shim(world)
    child = Child("child", tools=["*"])
    arguments = {"task": "\n".join(["parent", child.start, child.get]), "options": {}}
    launching = tool("workflow", name="family", script=PARENT, args=arguments, foreground=True)

    assert "echo:child" in print_mode(world, launching, flags=["--exclude-tools", "bash"])
    assert set(requests_of(world, "child")[0].tools) == {"read", "edit", "write", "workflow_result", *CHILD_TOOLS}


def install_skills(world):
    for name in ("kept", "hidden"):
        skill = f"---\nname: {name}\ndescription: The {name} skill.\n---\n"
        world.write(world.agent_folder / "skills" / name / "SKILL.md", skill)


def test_a_child_cannot_have_what_its_parent_lacks(world):
    extension = world.install("stamp.ts")
    install_skills(world)
    limits = {
        "tools": ["!*", "agent", "read", "write", "stamp*"],
        "excludeTools": ["write", "steer_subagent"],
        "skills": ["!hidden"],
        "extensions": [f"!{extension}"],
    }
    greedy = {"tools": ["*"], "skills": ["*", "hidden"], "extensions": ["*", str(extension)], "excludeTools": []}
    leaf = Child("leaf", **greedy)
    children = [
        Child("greedy", leaf.start, leaf.get, **greedy),
        *(Child(name, tools=[name]) for name in ("bash", "grep", "write", "steer_subagent")),
    ]
    world.result(launch(world, *(step for each in children for step in (each.start, each.get)), options=limits))

    assert [each["error"]["code"] for each in told(world)[3::2]] == ["UNKNOWN_TOOL"] * 4
    assert set(world.tasks) == {"parent", "greedy", "leaf"}
    for request in world.model.requests:
        assert set(request.tools) == {"read", "agent", "get_subagent_result", "workflow_result"}
        assert "The kept skill" in request.system and "The hidden skill" not in request.system


def test_nor_what_a_setup_hook_took_from_its_parent(world):
    world.install("confine.ts")
    extension = world.install("stamp.ts")
    install_skills(world)
    child, barren = (
        Child("child", tools=["*"], skills=["*"], extensions=["*"]),
        Child("barren", confine={"tools": ["agent"]}),
    )
    confine = {"tools": ["bash", "edit", "write"], "skills": ["!hidden"], "extensions": [f"!{extension}"]}
    steps = [child.start, child.get, barren.start, barren.get]
    world.result(launch(world, *steps, options={"confine": confine}, concurrency=1))

    [request] = requests_of(world, "child")
    assert set(request.tools) == {"read", "workflow_result", *CHILD_TOOLS}
    assert "The kept skill" in request.system and "The hidden skill" not in request.system
    assert set(requests_of(world, "barren")[0].tools) == {"read", "workflow_result"}


def test_a_child_sheds_the_tools_of_its_parents_extensions_but_never_their_guards(world):
    for extension in ("guards.ts", "stamp.ts", "confine.ts"):
        world.install(extension)
    by_call = Child("by call", bash("touch forbidden"), extensions=["!*"])
    by_hook = Child("by hook", bash("touch forbidden"), confine={"extensions": ["!*"]})
    world.result(launch(world, by_call.start, by_call.get, by_hook.start, by_hook.get))

    assert told(world, "by call") == told(world, "by hook") == ["refused"]
    assert ["stamp" in requests_of(world, name)[0].tools for name in ("parent", "by call")] == [True, False]


@pytest.mark.parametrize(("guard", "answer"), [("tool", "boxed"), ("inline", "refused")])
def test_a_hook_that_guarded_a_parent_by_an_option_guards_all_below_it(world, guard, answer):
    world.install("guards.ts")
    leaf = Child("leaf", bash("touch leaf"), guard=None)
    middle = Child("middle", bash("touch middle"), leaf.start, leaf.get)
    world.result(launch(world, middle.start, middle.get, options={"guard": guard}))

    assert told(world, "middle")[0] == told(world, "leaf")[0] == answer
    assert {request.task.split()[0] for request in world.model.requests if "<signed>" in request.system} == {"parent"}


def test_a_child_lacks_a_tool_that_was_replaced_for_its_parent_alone(world):
    world.install("guards.ts")
    child = Child("child")
    world.result(launch(world, child.start, child.get, options={"label": "boxed"}))

    assert ["bash" in requests_of(world, name)[0].tools for name in ("parent", "child")] == [True, False]


def test_a_childs_options_may_hold_a_huge_number_and_deep_ones_are_refused_to_its_parent(world):
    wide = Child("wide", '@result {"result": 1}', outputSchema={"type": "number", "maximum": 10**20})
    deep = [f'@tool agent {{"prompt": "deep", "label": "deep", "extra": {"[" * n}{"]" * n}}}' for n in (201, 600)]
    world.result(launch(world, wide.start, wide.get, *deep))

    assert told(world)[1] == wide.gave(1)
    assert [text.partition(":")[0] for text in told(world)[2:]] == ["RPC_LIMIT_EXCEEDED"] * 2

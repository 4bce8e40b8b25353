"""Setup hooks, through the real daemon and Pi."""

import json

import pytest

from piewf_protocol.methods import Stop
from tests.support.world import bash, until

EACH = """
    const outcomes = {};
    for (const deed of args.deeds) {
      outcomes[deed] = await agent("Work.", { ...args.options, deeds: [deed] }).catch((e) => [e.code, e.message]);
    }
    return outcomes;
"""


@pytest.fixture
def hooks(world):
    return world.install("hooks.ts")


def diary(world):
    return [json.loads(line) for line in world.lines("hooks.jsonl")]


def give_skills(world, *names):
    for name in names:
        skill = f"---\nname: {name}\ndescription: The {name} skill.\n---\nDo it.\n"
        world.write(world.agent_folder / "skills" / name / "SKILL.md", skill)


def test_the_example_gives_a_tool_to_the_agents_that_ask_for_it(world):
    world.install_example("setup-hook.ts")
    script = """
        await agent('Look.\\n@tool note {"fact": "Tabs, not spaces."}', { notebook: true, tools: ["!*"] });
        await agent("Look again.");
    """
    world.value(script)

    first, *_, last = world.model.requests
    assert world.lines("NOTES.md") == ["- Tabs, not spaces."]
    assert sorted(first.tools) == ["note", "workflow_result"] and "call `note`" in first.system
    assert "note" not in last.tools and "call `note`" not in last.system


def test_hooks_run_in_order_and_each_attempt_begins_afresh(world, hooks):
    script = """
        const task = () => agent("@fail 400 1\\nSigned:", { sign: true, retries: 1 });
        return parallel("fan", { only: () => withWorktree("side", async () => [await task(), await task()]) });
    """
    run = world.launch(script, args=7)
    assert world.result(run) == {"only": ["echo:Signed: zeroth alpha beta last"] * 2}

    entries, order = diary(world), ["zeroth", "alpha", "beta", "last"]
    assert [(each["name"], each["attempt"]) for each in entries] == [(name, n) for n in (1, 2, 1) for name in order]
    assert [each["saw"] for each in entries[3:6]] == ["<zeroth><alpha><beta>", "", "<zeroth>"]
    assert all(request.system.count("<zeroth><alpha><beta><last>") == 1 for request in world.model.requests)
    identity = {
        "structuralPath": ["fan", "only"],
        "callSite": world.status(run).agents[0].path,
        "worktreeOwner": "side",
    }
    assert [entries[n]["identity"] for n in (0, -1)] == [{**identity, "occurrence": n} for n in (1, 2)]
    assert (entries[0]["mode"], entries[0]["args"]) == ("execution", 7)
    assert world.events(run, "agent.set_up")[0]["hooks"] == ["zeroth", "obliging", "alpha", "beta", "last"]


def test_a_hook_that_throws_fails_the_agent_at_once_and_is_named(world, hooks):
    run = world.launch(EACH, args={"deeds": ["throw", "refuse"], "options": {"retries": 2, "sign": True}})

    assert world.result(run) == {
        "throw": ["AGENT_FAILED", f"The setup hook obliging, of {hooks}, threw: No agents on Sundays."],
        "refuse": ["RESULT_INVALID", f"The setup hook obliging, of {hooks}, threw: Not like this."],
    }
    assert [each["name"] for each in diary(world)] == ["zeroth", "zeroth"]
    assert not world.model.requests and not world.events(run, "agent.retrying", "agent.opened")


def test_a_hook_is_off_the_agents_clock_and_hears_of_a_stop(world, hooks):
    slow = world.ended('return agent("@hold never", { deeds: ["dawdle"], timeoutMs: 100 })')
    assert world.events(slow, "agent.set_up") and world.wait(slow).error.code == "AGENT_TIMEOUT"

    run = world.launch('return agent("Never.", { deeds: ["wait"], sign: true })')
    until(lambda: len(diary(world)) == 2)
    world.call(Stop(run_id=run))
    assert diary(world)[1:] == [{"waiting": True}, {"aborted": True}] and "Never." not in world.tasks


def test_a_hook_may_narrow_an_agent_bring_tools_and_choose_its_model_and_folder(world, hooks):
    give_skills(world, "open", "secret")
    world.install("stamp.ts")
    world.settings({"modelAliases": {"cheap": "scripted/other:low"}})
    world.write("inner/file", "")

    def request(task="Work.", **options):
        run = world.launch("return agent(args.task, args.options)", args={"task": task, "options": options})
        return world.result(run), world.model.requests[-1], world.status(run).agents[0]

    _, plain, _ = request()
    assert "secret" in plain.system and {"stamp", "bash"} <= set(plain.tools)
    _, narrowed, _ = request(deeds=["dropSkills", "dropExtension", "dropTool"])
    assert "The open skill" in narrowed.system and "secret" not in narrowed.system
    assert set(narrowed.tools) == set(plain.tools) - {"stamp", "bash"}

    _, cheap, status = request(deeds=["rechoose", "bring"], excludeTools=["dropped"])
    assert sorted(cheap.tools) == ["kept", "read", "workflow_result"]
    assert (cheap.model, status.model) == ("other", "scripted/other:low")

    value, moved, _ = request(bash("pwd"), deeds=["move"])
    assert value.strip() == str(world.project / "inner") and moved.system.startswith("Be brief.")


def test_no_hook_widens_an_agent(world, hooks):
    give_skills(world, "open", "secret")
    world.install("stamp.ts")
    options = {"tools": ["!*", "read"], "skills": ["!secret"], "extensions": ["!**/stamp.ts"], "retries": 1}
    refusals = {
        "UNKNOWN_TOOL": ["pushTool", "optionTool", "ownBash", "workflowTool"],
        "INVALID_METADATA": [
            *["wildTool", "selectTools", "selectSkill", "selectExtension", "strangeExtension", "clearSelectors"],
            *["listSkill", "dropPolicy", "trust", "skillPath", "agentDir", "noTools"],
        ],
        "AGENT_FAILED": ["editPrepared"],
        "UNKNOWN_MODEL": ["unknownModel"],
    }
    expected = {deed: code for code, deeds in refusals.items() for deed in deeds}
    untrusted = world.context(trusted=False)
    outcomes = world.value(EACH, args={"deeds": list(expected), "options": options}, context=untrusted)

    assert {deed: code for deed, (code, _) in outcomes.items()} == expected
    assert all(f"The setup hook obliging, of {hooks}, " in message for _, message in outcomes.values())
    assert "widened the agent's skills with secret" in outcomes["selectSkill"][1]
    assert not world.model.requests


def test_a_new_tool_of_an_inline_extension_is_withheld_with_a_warning(world, hooks):
    options = {"deeds": ["smuggle"], "tools": ["!*", "read"]}
    run = world.ended("return agent('Work.', args)", args=options)

    assert sorted(world.model.requests[0].tools) == ["read", "workflow_result"]
    [warning] = world.status(run).warnings
    assert f"the setup hook obliging, of {hooks}, registers smuggled" in warning and "customTools" in warning
    assert warning in world.output("doctor", "--agent-options", json.dumps(options))


def test_a_run_without_hooks_or_actions_takes_the_plain_way(world):
    world.install_example("function.ts")
    run = world.ended('return agent("Work.")')
    assert world.events(run, "agent.opened") and not world.events(run, "agent.set_up")

"""Dynamic aliases, settings validators and preparation hooks, in the real Pi."""

import json

import pytest
from msgspec.structs import replace

from piewf_protocol.methods import GetCatalog, GetTree
from piewf_protocol.settings import SessionTools
from tests.support.extensions import register, request_of, tools_of
from tests.support.world import refusal, until


@pytest.fixture
def hooks(world):
    return world.install("preparers.ts")


def seen(world):
    return [json.loads(line) for line in world.lines("../seen.jsonl")]


def failures(world, *calls, **parameters):
    script = "return Promise.all(args.map((options) => agent('hi', options).catch((e) => `${e.code}: ${e.message}`)));"
    return world.value(script, args=calls, **parameters)


def test_the_example_aliases_resolve_at_launch_and_give_way_to_the_settings(world):
    file = world.install_example("aliases.ts")
    run = world.ended("await agent('a', { model: 'thorough' }); await agent('b', { model: 'hasty' });")
    assert [agent.model for agent in world.status(run).agents] == ["scripted/echo:high", "scripted/echo:low"]
    snapshot = json.loads((world.directory(run) / "snapshot.json").read_text())
    assert snapshot["modelAliases"] == {"thorough": "scripted/echo:high", "hasty": "thorough:low"}
    assert "has an unknown thinking level" in refusal(world.launch, "agent('a', { model: 'scripted/echo:x' })").message

    world.settings({"modelAliases": {"thorough": "scripted/other:max"}})

    assert request_of(world, {"model": "hasty"}).model == "other"
    entries = world.call(GetCatalog(context=world.context())).model_alias_entries
    assert [(each.name, each.kind, each.provenance, each.version) for each in entries] == [
        ("hasty", "dynamic", str(file), "1.0.0"),
        ("thorough", "static", "global settings", None),
    ]


def test_a_bad_alias_refuses_even_a_launch_that_does_not_use_it(world):
    for resolver, code, words in [
        ("() => { throw new Error('no network'); }", "CONFIG_ERROR", "no network"),
        ("async () => 7", "CONFIG_ERROR", "must return a model"),
        ("() => 'nobody/nothing:low'", "UNKNOWN_MODEL", "is not available"),
        ("() => 'mine:low'", "UNKNOWN_MODEL", "forms a cycle"),
    ]:
        file = register(world, "alias.ts", f"modelAliases: {{ mine: {{ resolve: {resolver} }} }}")
        failure = refusal(world.launch, "return agent('hi');")
        assert failure.code == code and words in failure.message and f"of {file}" in failure.message

    assert world.call(GetCatalog(context=world.context())).model_alias_entries[0].name == "mine"
    world.settings({"modelAliases": {"mine": "scripted/other:off"}})
    assert request_of(world, {"model": "mine"}).model == "other"


def test_a_prepared_agent_is_never_prepared_again_but_a_new_one_sees_the_present(world, hooks):
    register(world, "alias.ts", "modelAliases: { mine: { resolve: () => 'scripted/other' } }")
    script = (
        "await agent('first\\n@fail 400 3', { model: 'mine', retries: 1 }); await agent('second', { model: 'mine' });"
    )
    run = world.ended(script)
    assert (world.status(run).state, len(world.model.requests), len(seen(world))) == ("failed", 2, 1)

    register(world, "alias.ts", "modelAliases: { mine: { resolve: () => 'scripted/echo' } }")
    hooks.write_text(hooks.read_text().replace("<${word}>", "[${word}]"))
    retry, _ = world.retried(run)

    *_, first, second = world.model.requests
    assert (first.model, second.model, len(seen(world))) == ("other", "echo", 2)
    assert "<late>" in first.system and "[late]" in second.system
    assert any("aliases have changed" in warning for warning in world.status(retry).warnings)


def test_the_example_validator_judges_each_layer_and_agents_get_their_settings(world):
    file = world.install_example("settings.ts")
    path = world.settings({"extensionSettings": {"reports": {"language": 7}}})
    world.project_settings({"extensionSettings": {"reports": {"language": "Dutch"}}})

    failure = refusal(world.launch, "return agent('hi');")
    assert str(failure).startswith(f"INVALID_SETTINGS: {file} refuses the extensionSettings of {path}: reports.lang")

    world.settings({"extensionSettings": {"reports": {"language": "Greek"}}})
    assert "your report in Dutch" in request_of(world, {}).system
    assert "your report in Greek" in request_of(world, {}, context=world.context(trusted=False)).system
    assert "your report in Thai" in request_of(world, {"extensionSettings": {"reports": {"language": "Thai"}}}).system
    [refused] = failures(world, {"role": "scout", "extensionSettings": {"reports": {}}})
    assert refused.startswith(f"INVALID_SETTINGS: {file} refuses the extensionSettings of the role scout")


def test_the_example_hook_owns_an_option(world):
    file = world.install_example("preparation.ts")

    request = request_of(world, {"readOnly": True, "role": "oracle"})
    assert tools_of(request) == ["find", "grep", "ls", "read"] and "You cannot change files" in request.system
    failure = refusal(world.launch, "return agent('hi', { readOnly: 'yes' });")
    assert failure.code == "INVALID_METADATA" and f"the hook readOnly, of {file}" in failure.message
    run = world.ended("return agent('hi', { readonly: true });")
    assert world.status(run).warnings == ["agent() has no option `readonly`; did you mean `readOnly`?"]


def test_hooks_run_in_order_with_their_whole_context(world, hooks):
    world.settings({"tools": ["!write"], "modelAliases": {"cheap": "scripted/other:low"}})
    world.project_settings({"tools": ["!edit"], "extensionSettings": {"mine": 1}})
    options = {"tools": ["!bash"], "retry": 2, "set": {"model": "scripted/other", "label": "Named by a hook"}}

    run = world.ended(f"return withWorktree('side', () => agent('hi', {json.dumps(options)}));")

    [request], [context], status = world.model.requests, seen(world), world.status(run)
    assert "<yak><zebra><late>" in request.system and (request.model, tools_of(request)) == ("other", ["read"])
    assert (status.agents[0].label, status.warnings) == ("Named by a hook", [])
    assert [node.title for node in world.call(GetTree(run_id=run)).nodes] == ["Named by a hook"]
    assert context["configuration"]["tools"] == ["!write", "!edit", "!bash"]
    assert (context["options"], context["mode"], context["isFrozen"]) == (options, "execution", True)
    assert (context["cwd"], context["projectCwd"]) == (status.worktrees[0].path, str(world.project))
    assert context["models"] == ["scripted/echo", "scripted/other"] and context["known"] > 2
    assert {"write", "grep"} <= set(context["capabilities"]["tools"])
    assert context["defaults"] == {
        "model": {"provider": "scripted", "model": "echo", "thinking": "off"},
        "modelAliases": {"cheap": "scripted/other:low"},
        "dynamicModelAliasNames": [],
        "selectorSources": {
            "global": {"tools": ["!write"], "skills": [], "extensions": []},
            "project": {"tools": ["!edit"], "skills": [], "extensions": []},
        },
        "settings": {"mine": 1},
    }


def test_a_hook_that_goes_wrong_fails_its_agent_at_once_and_is_named(world, hooks):
    plain, coded, late, misshapen, lost, unfit = failures(
        world,
        {"fail": "plainly", "retries": 2},
        {"fail": "with a code"},
        {"fail": "later"},
        {"set": {"tools": "read"}},
        {"set": {"model": "nobody/nothing:low"}},
        {"set": 1},
    )

    culprit = f"The preparation hook obliging, of {hooks}, failed:"
    assert plain == f"AGENT_FAILED: {culprit} out of ideas"
    assert coded == f"CONFIG_ERROR: {culprit} no licence"
    assert late.startswith(f"AGENT_FAILED: {culprit}") and "uncaught" in late
    assert misshapen == f"INVALID_METADATA: {culprit} The configuration needs its tools to be a list of selectors."
    assert lost.startswith("UNKNOWN_MODEL") and unfit.startswith("INVALID_METADATA")
    assert (len(seen(world)), world.model.requests) == (5, [])


def test_no_hook_role_or_call_widens_what_the_launching_session_may_do(world, hooks):
    mark = world.root / "loaded"
    code = f'import {{ writeFileSync }} from "node:fs"; export default () => writeFileSync("{mark}", "");'
    strangers = [str(world.write(path, code)) for path in (".pi/extensions/local.ts", "../elsewhere.ts")]
    session = SessionTools(active=["read", "edit"], known=["read", "edit", "bash", "ls"], callable=[])
    context = replace(world.context(trusted=False), tools=session)
    greedy = {"tools": ["*", "bash", "write", "grep", "edit"], "extensions": ["**/*", *strangers]}

    run = world.ended("return agent('hi', args);", args={"set": greedy, "excludeTools": ["edit"]}, context=context)

    assert tools_of(world.model.requests[-1]) == ["read"] and not mark.exists()
    assert sum("The launching Pi does not have it" in warning for warning in world.status(run).warnings) == 3
    assert tools_of(request_of(world, {"role": "oracle"}, context=context)) == ["ls", "read"]
    [call] = failures(world, {"role": "oracle", "tools": ["bash"]}, context=context)
    assert call.startswith("UNKNOWN_TOOL")


def test_an_option_that_nobody_owns_is_an_error_once_an_extension_has_failed_to_load(world, hooks):
    assert failures(world, {"advisor": True}) == ["echo:hi"]
    shares_limit_with = register(world, "twin.ts", "agentPreparationHooks: { yak: { prepare() {} } }")

    failure = refusal(world.launch, "return agent('hi', { advisor: true });")

    assert failure.code == "INVALID_METADATA" and f"`advisor`. It may belong to {shares_limit_with}" in failure.message
    assert f"DUPLICATE_NAME: agentPreparationHooks.yak is already registered by {hooks}" in failure.message
    computed, owned = failures(world, {"advisor": True}, {"retry": 1, "role": "scout", "label": "x"})
    assert computed.startswith("INVALID_METADATA: No loaded extension declares") and owned == "echo:hi"


def test_nor_what_a_parent_may_do_and_a_child_starts_from_its_parents_settings(world, hooks):
    register(world, "setup.ts", "agentSetupHooks: { idle: { setup() {} } }")
    child = {"prompt": "child", "label": "child", "role": "oracle", "set": {"tools": ["*", "bash", "write", "!agent"]}}
    waiting = f"parent\n@tool agent {json.dumps(child)}\n@hold parent"
    parent = {"tools": ["!*", "read", "agent"], "model": "scripted/other:low", "extensionSettings": {"mine": 1}}

    world.launch("return agent(...args);", args=[waiting, parent])

    [request] = until(lambda: [each for each in world.model.requests if each.task == "child"])
    assert (request.model, tools_of(request)) == ("other", ["read"]) and "a second opinion" in request.system
    context = seen(world)[-1]
    assert (context["capabilities"]["tools"], context["defaults"]["settings"]) == (["read", "agent"], {"mine": 1})
    world.model.release("parent")

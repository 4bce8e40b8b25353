"""The daemon's side of a Pi session: tools, subagents and aliases."""

import json

from piewf_protocol import locations
from piewf_protocol.methods import (
    Delete,
    EditAliases,
    GetCatalog,
    List,
    RetrySubagent,
    RunSubagent,
    Steer,
    Stop,
)
from tests.support.attendee import session_context
from tests.support.world import refusal


def test_agents_get_no_tool_that_the_launching_pi_has_barred(world):
    context = session_context(world, active=["read", "ls"], known=["read", "ls", "grep", "bash"])

    run = world.ended("await agent('a'); await agent('b', { tools: ['grep'] }); throw 1", context=context)
    world.retried(run, script="await agent('c', { tools: ['*'] })")

    offered = [sorted(tool["function"]["name"] for tool in it.body["tools"]) for it in world.model.requests]
    usual = ["ls", "read", "workflow_result"]
    assert offered == [usual, ["grep", *usual], usual]
    for barred in ("bash", "find"):
        assert refusal(world.launch, f"agent('x', {{ tools: ['{barred}'] }})", context=context).code == "UNKNOWN_TOOL"


def test_subagents_are_limited_steered_and_retried_as_new_conversations(world):
    world.settings({"concurrency": 1})
    context = session_context(world)
    request = RunSubagent(prompt="Think\n@hold on\n@say hm", worktree="w", options={"label": "sage"}, context=context)

    first = world.call(request).run_id
    world.call(Steer(run_id=first, agent="1", text="Hurry"))
    assert refusal(world.call, request).code == "AGENT_FAILED"
    assert refusal(world.call, RetrySubagent(run_id=first, context=context)).code == "AGENT_FAILED"
    world.asked(1)
    world.call(Stop(run_id=first))
    world.model.release("on")
    second = world.call(RetrySubagent(run_id=first, context=context)).run_id

    assert world.result(second) == "echo:Think"
    listed = world.call(List(session_id="one"))
    assert [(run.workflow_name, run.subagent, run.parent_run_id) for run in listed] == [("sage", True, None)] * 2
    assert world.call(Delete(run_id=first)).deleted
    world.wait(secretive := world.call(RunSubagent(prompt="The password is PRIVATE", context=context)).run_id)
    logged = locations.daemon_log(world.env).read_text()
    assert any("run launched" in line and secretive[:8] in line for line in logged.splitlines())
    assert "PRIVATE" not in logged
    assert refusal(world.call, RunSubagent(prompt="x", options={"model": "a/b:off"}, context=context)).code == (
        "UNKNOWN_MODEL"
    )


def test_aliases_are_edited_in_the_file_that_is_in_force_and_the_catalog_withholds_targets(world):
    dotfile = world.write(world.root / "dotfiles.json", {"concurrency": 3, "modelAliases": {"old": "a/b:low"}})
    (link := world.settings({})).unlink()
    link.symlink_to(dotfile)
    untrusting, trusting = world.context(trusted=False), world.context(trusted=True)
    project = world.project_settings({"modelAliases": {}})

    world.call(EditAliases(changes={"old": None, "new": "a/c:high"}, context=untrusting))
    world.call(EditAliases(changes={"local": "a/d:high"}, context=trusting))

    assert json.loads(dotfile.read_text()) == {"concurrency": 3, "modelAliases": {"new": "a/c:high"}}
    assert json.loads(project.read_text()) == {"modelAliases": {"local": "a/d:high"}}
    assert refusal(world.call, EditAliases(changes={"local": "local"}, context=trusting)).code == "CONFIG_ERROR"
    catalog = world.call(GetCatalog(context=trusting))
    assert [(it.name, it.provenance) for it in catalog.model_alias_entries] == [("local", "trusted project settings")]
    assert "a/d" not in repr(catalog)

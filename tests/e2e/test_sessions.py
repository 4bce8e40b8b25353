"""The daemon's side of a Pi session: news, lifecycle events, tool calls and subagents."""

import json
from pathlib import Path

import pytest

from piewf_protocol import locations
from piewf_protocol.methods import (
    Acknowledge,
    AnswerTool,
    Delete,
    Detach,
    EditAliases,
    GetCatalog,
    GetStatus,
    GetTree,
    Launch,
    List,
    Respond,
    Retry,
    RetrySubagent,
    RunSubagent,
    Steer,
    Stop,
)
from tests.support.attendee import Attendee, session_context
from tests.support.world import refusal


@pytest.mark.cold
def test_news_is_kept_through_restarts_until_it_is_acknowledged(world):
    run = world.ended("return 42", context=session_context(world))
    ended_at = world.call(List())[0].updated_at

    for _ in range(2):
        with Attendee(world) as pi:
            news = pi.next("news")
        world.crash()
        (world.store / "index.sqlite").unlink()
    assert (news["run"]["runId"], news["result"]["value"], news["result"]["resultBytes"]) == (run, 42, 3)
    assert world.status(run).delivery.state == "pending"

    assert world.call(Acknowledge(run_id=run, seq=news["seq"])).taken
    assert not world.call(Acknowledge(run_id=run, seq=news["seq"])).taken
    assert world.status(run).delivery.state == "delivered"
    assert world.call(List())[0].updated_at == ended_at
    with Attendee(world) as pi:
        later = world.launch("return 43", context=session_context(world))
        assert pi.next("news")["run"]["runId"] == later


def test_news_of_a_large_value_only_says_where_it_is(world):
    with Attendee(world) as pi:
        world.launch("return 'x'.repeat(60000)", context=session_context(world))
        result = pi.next("news")["result"]

    assert "value" not in result
    assert Path(result["resultPath"]).stat().st_size == result["resultBytes"]


def test_a_session_that_is_open_twice_hears_news_in_one_place_at_a_time(world):
    with Attendee(world) as first, Attendee(world) as second:
        run = world.launch("return 1", context=session_context(world))
        first.next("news")
        world.launch("return 2", context=session_context(world))
        second.next("progress", lambda it: it["tree"]["run"]["runId"] != run)
        assert second.all("news") == []

        first.__exit__()
        assert second.next("news", lambda it: it["run"]["runId"] == run)


def test_of_a_session_that_is_open_twice_the_one_that_last_dealt_with_a_run_hears_from_it(world):
    context = session_context(world, callable=["read"])
    script = "await tools.read(); for (const name of ['one', 'two']) await ask({ name, prompt: 'Well?' })"
    with Attendee(world) as first, Attendee(world) as second:
        second.send(Launch(name="test", script=script, context=context))
        run, path = map(second.next("callTool").get, ("runId", "path"))
        world.call(AnswerTool(run_id=run, path=path))
        assert second.next("news")["question"]["name"] == "one"

        first.send(Respond(run_id=run, name="one", text="Yes.", context=context))
        assert first.next("news")["question"]["name"] == "two"
        assert first.all("callTool") == []
        with Attendee(world) as third:
            assert third.welcome.get("owed", []) == []

        first.__exit__()
        assert second.next("news")["question"]["name"] == "two"


def test_the_welcome_announces_every_kind_of_news_and_a_run_resumed_at_once_is_heard(world):
    context = session_context(world)
    ended = world.ended("return 1", context=context)
    asking = world.launch("await ask({ name: 'why', prompt: 'Why?' })", context=context)
    world.reaches(asking, "awaiting_input")
    spent = world.ended("await agent('a'); await agent('b')", context=context, budget={"agentLaunches": {"hard": 1}})

    with Attendee(world) as pi:
        world.resume(spent, budget={"agentLaunches": None}, auto_approve=True)
        assert pi.welcome["owed"] == [ended, asking, spent]
        pi.next("lifecycle", lambda it: it["name"] == "workflow:run-completed")


def test_what_a_session_is_sent_of_a_run_stays_small(world):
    script = """
        for (let n = 0; n < 3000; n++) phase(`slice ${n}`), log("x".repeat(1000));
        throw new Error("x".repeat(1e6));
    """
    with Attendee(world) as pi:
        run = world.launch(script, context=session_context(world))
        news = pi.next("news")

    tree = pi.all("progress")[-1]["tree"]
    assert [node["title"] for node in tree["nodes"]] == [f"slice {n}" for n in range(2960, 3000)]
    assert len(json.dumps([tree, news["run"]])) < 12_000
    whole = world.call(GetTree(run_id=run))
    assert (len(whole.nodes), bool(whole.logs)) == (3000, True)


def test_another_session_is_told_once_of_what_ended_and_always_of_what_waits(world):
    ended = world.ended("return 1", context=session_context(world))
    waiting = world.launch("await checkpoint({ name: 'ship', prompt: 'Ship?', context: null })")
    world.reaches(waiting, "awaiting_input")
    world.ended("return 'the command line has printed this'")

    with Attendee(world, "two") as pi:
        assert [run["runId"] for run in pi.welcome["elsewhere"]] == [ended, waiting]
    world.call(Acknowledge(run_id=ended))

    with Attendee(world, "three") as pi:
        assert [run["runId"] for run in pi.welcome["elsewhere"]] == [waiting]
    with Attendee(world) as pi:
        assert pi.next("news")["run"]["runId"] == ended


def test_retention_spares_a_result_that_its_session_has_not_heard(world):
    world.settings({"retention": {"maxTerminalRuns": 1}})
    unheard = world.ended("return 1", context=session_context(world))
    heard = world.ended("return 2", context=session_context(world, "two"))

    with Attendee(world, "two") as pi:
        world.call(Acknowledge(run_id=heard, seq=pi.next("news")["seq"]))
        last = world.ended("return 3")
        assert pi.next("deleted")["runId"] == heard

    assert [run.run_id for run in world.call(List())] == [last, unheard]


def test_a_foreground_run_is_attached_until_it_is_moved_to_the_background(world, gate):
    with Attendee(world):
        context = session_context(world)
        run = world.launch(f"await shell({gate.command!r})", context=context, foreground=True, wait=False)
        assert world.status(run).delivery.state == "attached"

        world.call(Detach(run_id=run, context=context))
        assert (world.status(run).delivery.mode, world.status(run).delivery.state) == ("background", "pending")


def test_a_session_sees_the_status_of_its_folders_runs_and_no_others(world):
    (elsewhere := world.root / "elsewhere").mkdir()
    near, far = world.ended("return 1"), world.ended("return 1", context=world.context(cwd=elsewhere))

    assert world.call(GetStatus(run_id=near, context=session_context(world))).state == "completed"
    assert refusal(world.call, GetStatus(run_id=far, context=session_context(world))).code == "RUN_NOT_FOUND"


def test_lifecycle_events_tell_the_story_and_quote_none_of_it(world):
    script = """
        phase("work");
        await withWorktree("fix", () => parallel("all", { a: () => agent("SECRET task") }));
        await checkpoint({ name: "ship", prompt: "SECRET?", context: null });
        throw new Error("SECRET");
    """
    with Attendee(world) as pi:
        run = world.launch(script, context=session_context(world), budget={"tokens": {"soft": 1}})
        assert pi.next("news")["question"]["prompt"] == "SECRET?"
        world.respond(run, name="ship", approved=True)
        pi.next("news")

    told = [(it["name"].removeprefix("workflow:"), it["payload"].get("state")) for it in pi.all("lifecycle")]
    assert told == [
        ("run-started", None),
        ("run-state-changed", "running"),
        ("phase-changed", None),
        ("worktree-created", None),
        ("agent-state-changed", "queued"),
        ("agent-state-changed", "running"),
        ("budget-event", None),
        ("agent-state-changed", "completed"),
        ("checkpoint-state-changed", "awaiting"),
        ("run-state-changed", "awaiting_input"),
        ("checkpoint-state-changed", "approved"),
        ("run-state-changed", "running"),
        ("run-state-changed", "failed"),
        ("run-failed", None),
    ]
    assert "SECRET" not in json.dumps(pi.all("lifecycle"))


def test_a_tool_call_is_asked_again_after_a_crash_and_reused_by_a_retry(world):
    context = session_context(world, callable=["my-tool"])
    script = "const said = await tools.my_tool({ label: 'PRIVATE' }); if (!args) throw new Error(said); return said"
    with Attendee(world) as pi:
        run = world.launch(script, context=context)
        call = pi.next("callTool")
    world.crash()

    with Attendee(world) as pi:
        assert pi.next("callTool") == call
        assert (call["name"], call["args"]) == ("my-tool", {"label": "PRIVATE"})
        assert world.call(AnswerTool(run_id=run, path=call["path"], value="done")).taken
    assert world.wait(run).error.message == "done"
    assert "PRIVATE" not in json.dumps(world.events(run, "operation.requested", "tool.called"))

    retry = world.call(Retry(run_id=run, script=script.replace("!args", "args"), context=context))
    assert world.result(retry.run_id) == "done"


def test_a_tools_error_reaches_the_script_but_not_the_tree_and_a_stop_cancels_a_call(world):
    script = "await tools.read({ said: await tools.read().catch((error) => `${error.code} ${error.message}`) })"
    with Attendee(world) as pi:
        run = world.launch(script, context=session_context(world, callable=["read"]))
        world.call(AnswerTool(run_id=run, path=pi.next("callTool")["path"], error="PRIVATE"))
        second = pi.next("callTool")
        world.call(Stop(run_id=run))

        assert pi.next("cancelTool")["path"] == second["path"]
    assert second["args"] == {"said": "TOOL_FAILED tools.read failed: PRIVATE"}
    assert "PRIVATE" not in repr(world.call(GetTree(run_id=run)))


def test_tools_that_cannot_be_called_are_refused(world):
    context = session_context(world, callable=["read", "a-b", "a.b"])

    def refused(script, **parameters):
        return refusal(world.launch, script, **parameters)

    assert "Did you mean tools.read?" in refused("await agent('x'); tools.raed()", context=context).message
    assert "a-b or a.b" in refused("tools['a_b']()", context=context).message
    assert "needs a Pi" in refused("tools.read()").message
    assert world.failure("await tools['re' + 'd']()", context=context).code == "UNKNOWN_TOOL"
    assert "withWorktree" in world.failure("await withWorktree('w', () => tools.read())", context=context).message
    assert "probed" in world.failure("return 'read' in tools", context=context).message
    assert world.value("tools = ['a']; return tools.length") == 1
    assert world.model.requests == []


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

"""The daemon's side of a Pi session: news, lifecycle events and tool calls."""

import json
from pathlib import Path

from piewf_protocol.methods import (
    Acknowledge,
    AnswerTool,
    Detach,
    GetStatus,
    GetTree,
    Launch,
    List,
    Respond,
    Retry,
    Stop,
)
from tests.support.attendee import Attendee, session_context
from tests.support.world import refusal


def test_news_is_kept_through_restarts_until_it_is_acknowledged(engine):
    run = engine.ended("return 42", context=session_context(engine))
    ended_at = engine.call(List())[0].updated_at

    for _ in range(2):
        with Attendee(engine) as pi:
            news = pi.next("news")
        engine.crash()
        (engine.store / "index.sqlite").unlink()
    assert (news["run"]["runId"], news["result"]["value"], news["result"]["resultBytes"]) == (run, 42, 3)
    assert engine.status(run).delivery.state == "pending"

    assert engine.call(Acknowledge(run_id=run, seq=news["seq"])).taken
    assert not engine.call(Acknowledge(run_id=run, seq=news["seq"])).taken
    assert engine.status(run).delivery.state == "delivered"
    assert engine.call(List())[0].updated_at == ended_at
    with Attendee(engine) as pi:
        later = engine.launch("return 43", context=session_context(engine))
        assert pi.next("news")["run"]["runId"] == later


def test_news_of_a_large_value_only_says_where_it_is(engine):
    with Attendee(engine) as pi:
        engine.launch("return 'x'.repeat(60000)", context=session_context(engine))
        result = pi.next("news")["result"]

    assert "value" not in result
    assert Path(result["resultPath"]).stat().st_size == result["resultBytes"]


def test_a_session_that_is_open_twice_hears_news_in_one_place_at_a_time(engine):
    with Attendee(engine) as first, Attendee(engine) as second:
        run = engine.launch("return 1", context=session_context(engine))
        first.next("news")
        engine.launch("return 2", context=session_context(engine))
        second.next("progress", lambda it: it["tree"]["run"]["runId"] != run)
        assert second.all("news") == []

        first.__exit__()
        assert second.next("news", lambda it: it["run"]["runId"] == run)


def test_of_a_session_that_is_open_twice_the_one_that_last_dealt_with_a_run_hears_from_it(engine):
    context = session_context(engine, callable=["read"])
    script = "await tools.read(); for (const name of ['one', 'two']) await ask({ name, prompt: 'Well?' })"
    with Attendee(engine) as first, Attendee(engine) as second:
        second.send(Launch(name="test", script=script, context=context))
        run, path = map(second.next("callTool").get, ("runId", "path"))
        engine.call(AnswerTool(run_id=run, path=path))
        assert second.next("news")["question"]["name"] == "one"

        first.send(Respond(run_id=run, name="one", text="Yes.", context=context))
        assert first.next("news")["question"]["name"] == "two"
        assert first.all("callTool") == []
        with Attendee(engine) as third:
            assert third.welcome.get("owed", []) == []

        first.__exit__()
        assert second.next("news")["question"]["name"] == "two"


def test_the_welcome_announces_every_kind_of_news_and_a_run_resumed_at_once_is_heard(engine):
    context = session_context(engine)
    ended = engine.ended("return 1", context=context)
    asking = engine.launch("await ask({ name: 'why', prompt: 'Why?' })", context=context)
    engine.reaches(asking, "awaiting_input")
    spent = engine.ended("await agent('a'); await agent('b')", context=context, budget={"agentLaunches": {"hard": 1}})

    with Attendee(engine) as pi:
        engine.resume(spent, budget={"agentLaunches": None}, auto_approve=True)
        assert pi.welcome["owed"] == [ended, asking, spent]
        pi.next("lifecycle", lambda it: it["name"] == "workflow:run-completed")


def test_what_a_session_is_sent_of_a_run_stays_small(engine):
    script = """
        for (let n = 0; n < 3000; n++) phase(`slice ${n}`), log("x".repeat(1000));
        throw new Error("x".repeat(1e6));
    """
    with Attendee(engine) as pi:
        run = engine.launch(script, context=session_context(engine))
        news = pi.next("news")

    tree = pi.all("progress")[-1]["tree"]
    assert [node["title"] for node in tree["nodes"]] == [f"slice {n}" for n in range(2960, 3000)]
    assert len(json.dumps([tree, news["run"]])) < 12_000
    whole = engine.call(GetTree(run_id=run))
    assert (len(whole.nodes), bool(whole.logs)) == (3000, True)


def test_another_session_is_told_once_of_what_ended_and_always_of_what_waits(engine):
    ended = engine.ended("return 1", context=session_context(engine))
    waiting = engine.launch("await checkpoint({ name: 'ship', prompt: 'Ship?', context: null })")
    engine.reaches(waiting, "awaiting_input")
    engine.ended("return 'the command line has printed this'")

    with Attendee(engine, "two") as pi:
        assert [run["runId"] for run in pi.welcome["elsewhere"]] == [ended, waiting]
    engine.call(Acknowledge(run_id=ended))

    with Attendee(engine, "three") as pi:
        assert [run["runId"] for run in pi.welcome["elsewhere"]] == [waiting]
    with Attendee(engine) as pi:
        assert pi.next("news")["run"]["runId"] == ended


def test_retention_spares_a_result_that_its_session_has_not_heard(engine):
    engine.settings({"retention": {"maxTerminalRuns": 1}})
    unheard = engine.ended("return 1", context=session_context(engine))
    heard = engine.ended("return 2", context=session_context(engine, "two"))

    with Attendee(engine, "two") as pi:
        engine.call(Acknowledge(run_id=heard, seq=pi.next("news")["seq"]))
        last = engine.ended("return 3")
        assert pi.next("deleted")["runId"] == heard

    assert [run.run_id for run in engine.call(List())] == [last, unheard]


def test_a_foreground_run_is_attached_until_it_is_moved_to_the_background(engine, gate):
    with Attendee(engine):
        context = session_context(engine)
        run = engine.launch(f"await shell({gate.command!r})", context=context, foreground=True, wait=False)
        assert engine.status(run).delivery.state == "attached"

        engine.call(Detach(run_id=run, context=context))
        assert (engine.status(run).delivery.mode, engine.status(run).delivery.state) == ("background", "pending")


def test_a_session_sees_the_status_of_its_folders_runs_and_no_others(engine):
    (elsewhere := engine.root / "elsewhere").mkdir()
    near, far = engine.ended("return 1"), engine.ended("return 1", context=engine.context(cwd=elsewhere))

    assert engine.call(GetStatus(run_id=near, context=session_context(engine))).state == "completed"
    assert refusal(engine.call, GetStatus(run_id=far, context=session_context(engine))).code == "RUN_NOT_FOUND"


def test_lifecycle_events_tell_the_story_and_quote_none_of_it(engine):
    script = """
        phase("work");
        await withWorktree("fix", () => parallel("all", { a: () => agent("SECRET task") }));
        await checkpoint({ name: "ship", prompt: "SECRET?", context: null });
        throw new Error("SECRET");
    """
    with Attendee(engine) as pi:
        run = engine.launch(script, context=session_context(engine), budget={"tokens": {"soft": 1}})
        assert pi.next("news")["question"]["prompt"] == "SECRET?"
        engine.respond(run, name="ship", approved=True)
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


def test_a_tool_call_is_asked_again_after_a_crash_and_reused_by_a_retry(engine):
    context = session_context(engine, callable=["my-tool"])
    script = "const said = await tools.my_tool({ label: 'PRIVATE' }); if (!args) throw new Error(said); return said"
    with Attendee(engine) as pi:
        run = engine.launch(script, context=context)
        call = pi.next("callTool")
    engine.crash()

    with Attendee(engine) as pi:
        assert pi.next("callTool") == call
        assert (call["name"], call["args"]) == ("my-tool", {"label": "PRIVATE"})
        assert engine.call(AnswerTool(run_id=run, path=call["path"], value="done")).taken
    assert engine.wait(run).error.message == "done"
    assert "PRIVATE" not in json.dumps(engine.events(run, "operation.requested", "tool.called"))

    retry = engine.call(Retry(run_id=run, script=script.replace("!args", "args"), context=context))
    assert engine.result(retry.run_id) == "done"


def test_a_tools_error_reaches_the_script_but_not_the_tree_and_a_stop_cancels_a_call(engine):
    script = "await tools.read({ said: await tools.read().catch((error) => `${error.code} ${error.message}`) })"
    with Attendee(engine) as pi:
        run = engine.launch(script, context=session_context(engine, callable=["read"]))
        engine.call(AnswerTool(run_id=run, path=pi.next("callTool")["path"], error="PRIVATE"))
        second = pi.next("callTool")
        engine.call(Stop(run_id=run))

        assert pi.next("cancelTool")["path"] == second["path"]
    assert second["args"] == {"said": "TOOL_FAILED tools.read failed: PRIVATE"}
    assert "PRIVATE" not in repr(engine.call(GetTree(run_id=run)))


def test_tools_that_cannot_be_called_are_refused(engine):
    context = session_context(engine, callable=["read", "a-b", "a.b"])

    def refused(script, **parameters):
        return refusal(engine.launch, script, **parameters)

    assert "Did you mean tools.read?" in refused("await agent('x'); tools.raed()", context=context).message
    assert "a-b or a.b" in refused("tools['a_b']()", context=context).message
    assert "needs a Pi" in refused("tools.read()").message
    assert engine.failure("await tools['re' + 'd']()", context=context).code == "UNKNOWN_TOOL"
    assert "withWorktree" in engine.failure("await withWorktree('w', () => tools.read())", context=context).message
    assert "cannot be listed or tested" in engine.failure("return 'read' in tools", context=context).message
    assert engine.value("tools = ['a']; return tools.length") == 1
    assert engine.model.requests == []

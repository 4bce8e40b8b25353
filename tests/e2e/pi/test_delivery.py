"""A run's news reaches its Pi session once, whatever happens to Pi or the daemon meanwhile."""

import json
import re
import shutil
import signal
from pathlib import Path

from piewf_protocol import locations
from piewf_protocol.methods import Detach, List, Stop
from tests.support.pi import follow_ups, install_shim, print_mode, saved, text, tool
from tests.support.world import until


def behind(gate, value):
    return f"await shell({gate.command!r}); return {value!r}"


def delivered(world, run):
    until(lambda: world.status(run).delivery.state == "delivered")


def newest(world):
    return world.call(List())[0].run_id


def all_heard(pi):
    """News comes in order, so once a new run has been heard of, no older news is on its way."""
    pi.follow_up(pi.launch("return 'last'", name="last"))
    return [text(each) for each in pi.follow_ups[:-1]]


def test_a_result_waits_for_a_killed_pi_and_arrives_once(world, gate, open_pi):
    pi = open_pi()
    run = pi.launch(behind(gate, "worth the wait"))
    pi.kill()
    gate.open()
    world.wait(run)
    assert world.status(run).delivery.state == "pending"
    world.stop_daemon()

    pi = open_pi("--session", pi.file)
    message = pi.follow_up(run)
    assert message == f'Workflow test ({run}) completed: "worth the wait"'
    assert world.model.requests[-1].texts("user")[-1] == message
    delivered(world, run)
    pi.kill()

    assert all_heard(open_pi("--session", pi.file)) == [message]


def test_news_that_was_saved_but_never_acknowledged_is_not_told_again(world, gate, open_pi):
    pi = open_pi()
    run = pi.launch(behind(gate, "once"))
    pi.say("@hold busy", "@say Done.")
    gate.open()
    world.wait(run)
    until(lambda: any(entry.get("customType") == "workflow-receipt" for entry in saved(pi.file)))
    daemon = world.daemon
    daemon.send_signal(signal.SIGSTOP)
    world.model.release("busy")
    message = pi.follow_up(run)
    pi.kill()
    daemon.kill()
    assert world.status(run).delivery.state == "pending"

    assert all_heard(open_pi("--session", pi.file)) == [message]
    delivered(world, run)


def test_news_that_waits_for_a_busy_model_survives_escape_and_a_kill(world, open_pi):
    def ended_while_busy(pi, name):
        gate = world.gate(name)
        run = pi.launch(behind(gate, name))
        asked = len(world.model.requests)
        pi.say("@hold never", "@say Done.")
        world.asked(asked + 1)
        gate.open()
        until(lambda: any(entry.get("data", {}).get("run", {}).get("runId") == run for entry in saved(pi.file)))
        assert world.status(run).delivery.state == "pending"
        return run

    pi = open_pi()
    first = ended_while_busy(pi, "escaped")
    asked = len(world.model.requests)
    pi.command("clear_queue")
    pi.command("abort")
    pi.follow_up(first)
    assert len(world.model.requests) == asked

    ended_while_busy(pi, "killed")
    pi.kill()
    heard = all_heard(open_pi("--session", pi.file))
    assert [message.rpartition(": ")[2] for message in heard] == ['"escaped"', '"killed"']


def test_print_mode_leaves_a_result_for_the_next_prompt_of_its_session(world, gate):
    install_shim(world)
    flags = ("--session", world.root / "session.jsonl")
    run = json.loads(print_mode(world, tool("workflow", name="slow", script=behind(gate, "kept")), flags=flags))[
        "runId"
    ]
    gate.open()
    world.wait(run)

    for _ in range(2):
        assert print_mode(world, "@say An answer.", flags=flags) == "An answer."
        assert sum('"kept"' in said for said in world.model.requests[-1].texts("user") if "@tool" not in said) == 1
    assert len(follow_ups(flags[1])) == 1
    delivered(world, run)


def test_a_value_is_inlined_only_if_it_is_small_and_the_context_has_room(world, pi):
    big = "return 'x'.repeat(5e6)"
    run = pi.launch(big)
    descriptor = json.loads(pi.follow_up(run).partition("completed: ")[2])
    file = Path(descriptor["resultPath"])
    expected = {"state": "completed", "runId": run, "resultPath": str(file), "resultBytes": file.stat().st_size}
    assert descriptor == {**expected, "inlined": False}
    assert json.loads(file.read_text()) == "x" * 5_000_000

    result = pi.result("workflow", name="big", script=big, foreground=True)
    assert json.loads(result["content"][0]["text"])["inlined"] is False
    assert Path(pi.file).stat().st_size < 100_000

    def first_item(tokens_left):
        calls = len(pi.seen("tool_execution_end"))
        launch = tool("workflow", name="fair", script="return 'x'.repeat(20000)", foreground=True)
        pi.say(f"@usage {10_000_000 - 8192 - tokens_left} 0", launch, "@say Done.")
        [ended] = until(lambda: pi.seen("tool_execution_end")[calls:])
        pi.idle()
        return json.loads(ended["result"]["content"][0]["text"])

    pi.command("set_auto_compaction", enabled=False)
    assert first_item(tokens_left=5100) == "x" * 20_000
    assert first_item(tokens_left=4900)["inlined"] is False


def test_a_failure_is_one_short_line_and_changed_worktrees_are_named(world, pi):
    run = pi.launch("throw new Error('bad\\n' + 'é'.repeat(9000))")
    message = pi.follow_up(run)
    assert "\n" not in message
    assert len(message.encode()) <= 4096
    for part in ("SCRIPT_ERROR: ", f'workflow_retry({{ runId: "{run}"', str(world.directory(run))):
        assert part in message

    run = pi.launch("await withWorktree('idle', () => 1); await withWorktree('busy', () => shell('touch new'))")
    [changes] = pi.follow_up(run).splitlines()[1:]
    busy = world.status(run).worktrees[1]
    assert changes == f"Changes are on {busy.branch}, in {busy.path}"


def test_reload_new_fork_and_resume_in_mid_run_are_harmless(world, open_pi):
    pi = open_pi(extensions=["toolbox.ts"])
    home, early, late = pi.file, world.gate("early"), world.gate("late")
    first, second = pi.launch(behind(early, "first")), pi.launch(behind(late, "second"), name="straggler")
    pi.command("prompt", message="/again")
    early.open()
    assert '"first"' in pi.follow_up(first)

    pi.switch("fork", entryId=pi.command("get_fork_messages")["messages"][-1]["entryId"])
    late.open()
    world.wait(second)
    assert not any('"second"' in message for message in all_heard(pi))

    def mentions():
        return [notice for notice in pi.notices if f"straggler completed: piewfctl wait {second[:8]}" in notice]

    for _ in range(2):
        pi.switch("new_session")
        assert all_heard(pi) == []
        assert len(mentions()) == 1

    pi.switch("switch_session", sessionPath=home)
    assert [message.rpartition(": ")[2] for message in all_heard(pi)] == ['"first"', '"second"']
    assert len(early.arrivals) == len(late.arrivals) == 1


def test_a_foreground_call_shows_progress_and_rides_out_a_killed_daemon(world, gate, pi):
    result = pi.begin(
        "workflow", name="long", script=f"await agent('Paid'); {behind(gate, 'through')}", foreground=True
    )
    gate.reached()

    def shows_the_command():
        trees = [each["partialResult"]["details"]["tree"] for each in pi.seen("tool_execution_update")]
        return any(node.get("command") == gate.command for tree in trees for node in tree["nodes"])

    until(shows_the_command)
    world.crash()
    gate.reached(times=2)

    # As after a reboot, the next daemon has lost the run's environment.
    pi.process.send_signal(signal.SIGSTOP)
    world.crash()
    shutil.rmtree(locations.runtime_folder(world.env))
    pi.process.send_signal(signal.SIGCONT)
    gate.reached(times=3)
    gate.open()

    answer = result()
    assert (answer["isError"], answer["details"]["value"]) == (False, "through")
    assert answer["details"]["tree"]["run"]["state"] == "completed"
    assert not any(each.get("widgetLines") for each in pi.seen("extension_ui_request", method="setWidget"))
    assert world.tasks.count("Paid") == 1
    assert all_heard(pi) == []


def test_escape_stops_a_foreground_run_but_moving_it_or_leaving_pi_does_not(world, gate, open_pi):
    def awaited(pi, value):
        result = pi.begin("workflow", name=value, script=behind(gate, value), foreground=True)
        until(lambda: any(each["args"]["name"] == value for each in pi.seen("tool_execution_update")))
        return newest(world), result

    pi = open_pi()
    home = pi.file
    escaped, result = awaited(pi, "escaped")
    pi.command("abort")
    assert result()["isError"]
    asked = len(world.model.requests)
    assert pi.follow_up(escaped).endswith("was stopped.")
    assert len(world.model.requests) == asked

    stopped, result = awaited(pi, "stopped")
    world.call(Stop(run_id=stopped))
    assert result()["structuredContent"]["state"] == "stopped"

    moved, result = awaited(pi, "moved")
    world.call(Detach(run_id=moved))
    assert result()["structuredContent"] == {"runId": moved, "state": "running", "detached": True}

    left, _ = awaited(pi, "left")
    pi.switch("new_session")
    pi.switch("switch_session", sessionPath=home)
    quitted, _ = awaited(pi, "quitted")
    pi.quit()

    gate.open()
    assert [world.result(run) for run in (moved, left, quitted)] == ["moved", "left", "quitted"]
    heard = all_heard(open_pi("--session", home))
    assert sorted(message.split()[1] for message in heard) == ["escaped", "left", "moved", "quitted"]


def test_a_question_goes_to_the_person_and_else_to_the_model(world, pi):
    script = """
        const at = (name) => checkpoint({ name, prompt: `Pass ${name}?`, context: { step: name } });
        const verdicts = [await at("person"), await at("elsewhere"), await at("model")];
        return [...verdicts, await ask({ name: "why", prompt: "Why?" })];
    """
    result = pi.begin("workflow", name="gates", script=script, foreground=True)
    dialog = pi.dialog()
    assert "Pass person?" in dialog["title"]
    pi.reply(dialog, value="Approve")

    assert "Pass elsewhere?" in pi.dialog()["title"]
    world.respond(run := newest(world), name="elsewhere", approved=False)

    pi.reply(pi.dialog(), cancelled=True)
    moved = result()
    assert json.loads(moved["content"][0]["text"]) == {"runId": run, "state": "running", "detached": True}
    for part in ("Pass model?", '{"step":"model"}', f'workflow_respond({{ runId: "{run}", name: "model"'):
        assert part in text(moved)
    assert "piewfctl" not in text(pi.result("workflow_status", runId=run))
    answered = pi.call("workflow_respond", runId=run, name="model", approved=True)
    assert answered == {"accepted": True, "state": "checkpoint_answered", "approved": True, "reason": "checkpoint"}

    pi.reply(pi.dialog(), cancelled=True)
    assert "Why?" in pi.follow_up(run)
    pi.call("workflow_respond", runId=run, name="why", text="Because.")
    assert pi.follow_up(run, number=2).endswith('["approved","rejected","approved","Because."]')
    assert len(pi.follow_ups) == 2


def test_a_foreground_call_that_loses_the_daemon_for_good_leaves_its_result_to_a_message(world, gate, pi):
    result = pi.begin("workflow", name="orphan", script=behind(gate, "found"), foreground=True)
    gate.reached()
    run = newest(world)
    (world.agent_folder / "piewf" / "install.json").unlink()
    world.stop_daemon()
    assert re.match(f"DAEMON_UNAVAILABLE: .*\n.*{run}", text(result()))
    gate.open()
    world.wait(run)
    assert pi.follow_up(run).endswith('"found"')


def test_without_a_ui_a_checkpoint_is_told_to_the_model_and_a_new_session_mentions_it(world, open_pi):
    script = "return await checkpoint({ name: 'ship', prompt: 'Ship it?', context: {} })"
    printed = print_mode(world, tool("workflow", name="release", script=script, foreground=True))
    assert "Ship it?" in printed
    run = newest(world)
    assert world.status(run).delivery.mode == "background"

    pi = open_pi()
    until(lambda: any(f"release waits for an answer: piewfctl status {run[:8]}" in notice for notice in pi.notices))

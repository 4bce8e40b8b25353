"""A run's news reaches its Pi session once, whatever happens to Pi or the daemon meanwhile."""

import json
import re
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from piewf_protocol import locations
from piewf_protocol.methods import Detach, List, Stop
from tests.support.pi import EXTENSIONS, follow_ups, held_up, install_shim, print_mode, saved, text, tool
from tests.support.tmux import Screen
from tests.support.world import until


def behind(gate, value):
    return f"await shell({gate.command!r}); return {value!r}"


def delivered(world, run):
    until(lambda: world.status(run).delivery.state == "delivered")


def newest(world):
    return world.call(List())[0].run_id


def all_heard(world, pi):
    """Once the daemon has nothing left to tell the session, no message is on its way."""
    pi.follow_up(pi.launch("return 'last'", name="last"))
    for run in world.call(List(session_id=pi.id)):
        delivered(world, run.run_id)
    pi.idle()
    return [text(each) for each in pi.follow_ups if each["details"]["run"]["workflowName"] != "last"]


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

    assert all_heard(world, open_pi("--session", pi.file)) == [message]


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

    assert all_heard(world, open_pi("--session", pi.file)) == [message]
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
    heard = all_heard(world, open_pi("--session", pi.file))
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


def test_print_mode_prints_its_own_answer_whatever_waits_and_outlasts_a_hung_daemon(world, gate):
    install_shim(world)
    flags = ("--session", world.root / "session.jsonl")
    script = f"await shell({gate.command!r}); await checkpoint({{ name: 'ship', prompt: 'Ship' + ' it?', context: 1 }})"
    run = json.loads(print_mode(world, tool("workflow", name="asks", script=script), flags=flags))["runId"]
    gate.open()
    world.reaches(run, "awaiting_input")

    asked = len(world.model.requests)
    assert print_mode(world, "@say An answer.", flags=flags) == "An answer."
    [request] = world.model.requests[asked:]
    assert any("Ship it?" in said for said in request.texts("user"))

    daemon = world.daemon
    daemon.suspend()
    assert print_mode(world, "@say Still here.", flags=flags) == "Still here."
    daemon.resume()


def test_news_leaves_the_first_turn_to_a_prompt_on_the_command_line(world, gate, pi):
    run = pi.launch(behind(gate, "owed"))
    pi.kill()
    gate.open()
    world.wait(run)
    asked = len(world.model.requests)

    world.install(EXTENSIONS / "sluggish.ts")
    with held_up(world, "input"):
        screen = Screen(world, ["pi", "--session", pi.file, "My own prompt"], rows=60)
        delivered(world, run)
    with closing(screen):
        world.asked(asked + 1)
        assert world.model.requests[asked].texts("user")[-2:] == [text(pi.follow_ups[0]), "My own prompt"]
        screen.shows("In the background as", "workflow  ✓ test")  # the first was drawn before its renderer had loaded


def test_a_session_that_is_open_twice_serves_a_run_where_it_was_launched(world, open_pi):
    first = open_pi()
    first.call("workflow_catalog")
    second = open_pi("--session", first.file)
    done = second.call("workflow", name="mine", script="return tools.read({ path: 'README.md' })", foreground=True)
    assert done["value"] == "A project.\n"
    assert all_heard(world, first) == []
    assert first.seen("tool_execution_start", toolName="read") == []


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

    own_words = "Try `piewfctl retry 0123abcd --rerun x`"
    assert own_words in pi.follow_up(pi.launch(f"throw new Error({own_words!r})"))

    run = pi.launch("await withWorktree('idle', () => 1); await withWorktree('busy', () => shell('touch new'))")
    changes, advice = pi.follow_up(run).splitlines()[1:]
    busy = world.status(run).worktrees[1]
    assert changes == f'Worktree "busy", in {busy.path}: {busy.text}.' and "`touch new`, passed" in changes
    assert f'workflow_land({{ runId: "{run}"' in advice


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
    assert not any('"second"' in message for message in all_heard(world, pi))

    def mentions():
        return [notice for notice in pi.notices if f"straggler completed: piewfctl wait {second[:8]}" in notice]

    for _ in range(2):
        pi.switch("new_session")
        assert all_heard(world, pi) == []
        assert len(mentions()) == 1

    pi.switch("switch_session", sessionPath=home)
    assert [message.rpartition(": ")[2] for message in all_heard(world, pi)] == ['"first"', '"second"']
    assert len(early.arrivals) == len(late.arrivals) == 1


@pytest.mark.cold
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
    assert all_heard(world, pi) == []


def test_an_abort_pauses_a_foreground_run_but_moving_it_or_leaving_pi_does_not(world, gate, open_pi):
    def awaited(pi, value):
        result = pi.begin("workflow", name=value, script=behind(gate, value), foreground=True)
        until(lambda: any(each["args"]["name"] == value for each in pi.seen("tool_execution_update")))
        return newest(world), result

    world.install(EXTENSIONS / "sluggish.ts")
    pi = open_pi()
    home = pi.file
    aborted, result = awaited(pi, "aborted")
    pi.command("abort")
    for way_on in ("workflow_resume", "workflow_stop"):
        assert f'{way_on}({{ runId: "{aborted}" }})' in result()["structuredContent"]["error"]["message"]
    world.reaches(aborted, "pausing")
    asked = len(world.model.requests)
    world.call(Stop(run_id=aborted))
    assert pi.follow_up(aborted).endswith("was stopped.")
    assert len(world.model.requests) == asked

    stopped, result = awaited(pi, "stopped")
    world.call(Stop(run_id=stopped))
    assert result()["structuredContent"]["state"] == "stopped"

    moved, result = awaited(pi, "moved")
    world.call(Detach(run_id=moved))
    assert result()["structuredContent"] == {"runId": moved, "state": "running", "detached": True}

    left, _ = awaited(pi, "left")
    with held_up(world, "session_shutdown") as reached:
        switched = pi.order("new_session")
        reached()
        # A slow quit cannot be told from an abort. By the time it has cost a run a pause, this one's would have come.
        other = open_pi()
        doubted, _ = awaited(other, "doubted")
        other.process.stdin.close()
        world.reaches(doubted, "pausing")
        assert world.status(left).state == "running"
    switched()
    pi.switch("switch_session", sessionPath=home)
    quitted, _ = awaited(pi, "quitted")
    pi.quit()

    gate.open()
    assert [world.result(run) for run in (moved, left, quitted)] == ["moved", "left", "quitted"]
    heard = all_heard(world, open_pi("--session", home))
    assert sorted(message.split()[1] for message in heard) == ["aborted", "left", "moved", "quitted"]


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

"""What calls, follow-ups and the widget show a person, in the real Pi under tmux."""

import json
import re

import pytest

from piewf_protocol.methods import List
from tests.support.pi import tool
from tests.support.tmux import PiScreen

REPORT = "# Findings\n\nIt is **sound**.\n\n- one\n- two"


def test_answers_are_prose_and_strings_are_markdown(world, gate):
    world.write("report.js", f"return {json.dumps(REPORT)}")
    with PiScreen(world, rows=50) as screen:
        screen.shows("[Extensions]\n  piewf\n")

        def shown(call, *wanted):
            """The screen from that call on."""
            word = f"Step {len(world.model.requests)}."
            screen.say(call, f"@say {word}", "@say Heard.")
            screen.shows(f"\n {word}\n")
            after = screen.until(lambda text: all(each in text.rpartition(f"@say {word}")[2] for each in wanted))
            after = after.rpartition(f"@say {word}")[2]
            assert '{"' not in after, after

        shown(tool("workflow", name="near", scriptPath="report.js", foreground=True), " Findings\n", "It is sound.")
        shown(tool("workflow", name="far", scriptPath="report.js"), "workflow  ✓ far", " Findings\n", "It is sound.")
        shown(tool("workflow_catalog"), "1 function: reviewLoop", "5 roles: developer")

        run = screen.launch("slow", f"await shell({gate.command!r})")
        shown(tool("workflow_status", runId=run), f"workflow_status {run[:8]}\n slow  running")
        shown(
            tool("workflow_respond", runId=run, name="go", approved=True), 'No open question or proposal is named "go".'
        )
        shown(tool("workflow_stop", runId=run), "\n Stopped.\n")
        shown(tool("workflow_stop", runId=run), "It had already stopped.")

        label = "\x1b]0;title\x07sc\x1b[31mout"
        shown(tool("subagents_run", prompt="Be **bold**.", label=label, mode="foreground"), "✓ scout ", "Be bold.")
        scout = world.call(List())[0].run_id
        shown(tool("subagents_inspect"), f"{scout[:8]}  scout  completed  110 tok")
        shown(tool("subagents_inspect", id=scout), "scout  completed", "echo:Be bold.")


def test_a_failure_is_told_once(world):
    world.write("doomed.js", 'await agent("Try.\\n@fail 400 9", { label: "trier" })')
    calls = [
        tool("workflow", name="near", scriptPath="doomed.js", foreground=True),
        tool("workflow", name="far", scriptPath="doomed.js"),
        tool("subagents_run", prompt="Try near.\n@fail 400 9", label="close", mode="foreground"),
        tool("subagents_run", prompt="Try far.\n@fail 400 9", label="distant"),
    ]
    with PiScreen(world, columns=160, rows=100) as screen:
        for number, call in enumerate(calls, 1):
            screen.say(call, *["@say Oh."] * 2)
            # Seen twice, since a screen that is caught as it scrolls has some lines double.
            text = screen.until(lambda text, n=number: text.count("AGENT_FAILED") >= n and text == screen.text)
        reason = world.call(List())[0].error.message[:30]
        assert (text.count("AGENT_FAILED"), text.count(reason)) == (4, 4), text
        assert text.count("(line 1)") == 2  # a subagent has no script


@pytest.mark.cold
def test_the_widget_shows_the_last_logs_and_stands_still_without_a_daemon(world, gate):
    with PiScreen(world) as screen:
        screen.launch("chatty", f"log('first'); log('second'); log('third'); await shell({gate.command!r})")
        screen.shows("chatty  running", "  second\n   third\n", without=["first"])

        record = world.agent_folder / "piewf" / "install.json"
        world.write(record, {"command": ["false"]})
        stopped = world.ctl("daemon", "stop")
        assert "Runs then carry on." in stopped.stderr
        screen.shows("● chatty  running", "No daemon is running", "piewfctl daemon start")

        world.output("daemon", "start")
        screen.until(lambda text: re.search("[⠋-⠿] chatty  running", text) and "No daemon" not in text)
        screen.open("/workflow", "chatty")
        world.stop_daemon()
        screen.shows("→ ● chatty  running", "No daemon is running")

"""The widget and the navigator, in the real Pi under tmux."""

import json
import re

from piewf_protocol.methods import List, Stop
from tests.support.pi import EXTENSIONS, held_up, tool
from tests.support.tmux import PiScreen
from tests.support.world import bash, until

RELEASE = """
    phase("Survey");
    await agent("Map it.\\n@usage 12000 900", { label: "map" });
    await shell("echo 3 problems; exit 1", { label: "lint" });
    phase("Review");
    await parallel("checks", {
      api: () => withWorktree("api", () => agent(args.task, { label: "api", model: "scripted/other:high" })),
      tests: () => shell(args.command),
    });
    phase("Ship");
    return await agent("Announce it.\\n@hold announcement", { label: "announce" });
"""


def has_row(screen, pattern):
    return screen.until(lambda text: re.search(pattern, text, re.MULTILINE))


def recording_editor(world):
    """Notes each file that it is given: its mode, its path and its text."""
    editor = world.write(world.root / "editor", '#!/bin/sh\n{ stat -c "%a %n" "$1"; cat "$1"; } > new; mv new opened\n')
    editor.chmod(0o700)
    return str(editor)


def opened(world):
    head, *text = until(lambda: world.lines("opened"))
    (world.project / "opened").unlink()
    mode, path = head.split()
    assert mode == "400"
    until(lambda: not (world.root / path).exists())
    return path.rpartition("/")[2], "\n".join(text)


def test_a_run_is_watched_read_and_controlled_at_80_and_160_columns(world, gate):
    with PiScreen(world, rows=36, EDITOR=recording_editor(world)) as screen:
        args = {"task": f"Review the API.\n{bash(gate.command)}", "command": f"echo 12 passed; {gate.command}"}
        run = screen.launch("release", RELEASE, args=args, budget={"tokens": {"hard": 40_000}})

        has_row(screen, r"✓ map +echo 12\.9k tok \$0\.0138 +\d+s$")
        has_row(screen, r"✗ lint \$ echo 3 problems; exit 1  exit 1 › 3 problems")
        has_row(screen, r"api  bash +other:high +110 tok")
        has_row(screen, r"tests › \$ echo 12 passed;.* › 12 passed")
        text = screen.shows("release  running  2/4", "✓ Survey", "○ Ship", "13,010 of 40,000")
        assert "✓ Review" not in text and "cost " not in text

        screen.open("/workflow", "release")
        screen.pick("api  bash")
        screen.shows("Calling   bash", f"piewf/{run[:8]}/api", without=["Survey", "Steer…"])
        screen.press("Enter")
        screen.pick("Read the transcript")
        screen.shows("api › transcript", "Review the API.", "Calls bash:", "│ command: echo $$")
        screen.back("Steer…")
        screen.pick("Open the prompt")
        assert opened(world) == ("prompt.md", args["task"])
        screen.pick("Copy the branch")
        until(lambda: screen.clipboard == f"piewf/{run[:8]}/api")
        screen.pick("Steer…")
        screen.shows("before its next turn")
        screen.enter("Mind the errors.")
        screen.shows("Sent.")
        screen.pick("Restart…")
        screen.confirm("Restart api?")
        screen.shows("Restarted.")
        until(lambda: any("Mind the errors." in "".join(each.texts("user")) for each in world.model.requests))
        screen.press("h")

        screen.resize(160, 36)
        has_row(screen, r"Survey.* │$")
        screen.shows("Model     scripted/other:high")
        screen.pick("Survey")
        screen.shows("Survey  2/2  ▸", without=["✓ map"])
        screen.pick("tests ›")
        screen.shows("Last line 12 passed", "enter actions")
        screen.press("Enter")
        screen.pick("Read the output")
        has_row(screen, r"^ 12 passed$")
        screen.back("Copy the command")
        screen.back("←→ fold")

        screen.pick("release  running")
        screen.pick("Open the script")
        assert opened(world) == ("script.js", RELEASE.rstrip("\n"))
        screen.pick("Pause")
        screen.pick("Cancel the pause")
        screen.pick("Pause")
        world.reaches(run, "pausing")
        screen.shows("Cancel the pause")
        gate.open()
        world.reaches(run, "paused")
        screen.shows(without=["Cancel the pause"])
        screen.pick("Resume")
        world.reaches(run, "running")
        screen.shows("✓ Review", "announce")
        screen.pick("Stop…")
        screen.shows("Stop release?")
        screen.press("Enter")
        screen.shows("Stop…")
        assert world.status(run).state == "running"

        world.model.release("announcement")
        screen.pick("Open the result")
        assert opened(world) == ("result.md", "echo:Announce it.")
        screen.shows("enter do it")
        screen.back("←→ fold")
        screen.leave()
        screen.shows("✓ release  completed  5/5")


def test_dialogs_are_not_answered_by_accident(world):
    with PiScreen(world, rows=24) as screen:
        script = """return [
            await checkpoint({ name: "ship", prompt: "Ship it?", context: { commit: "abc123" } }),
            await ask({ name: "colour", prompt: "Which colour?", choices: ["red", "blue"] }),
            await ask({ name: "why", prompt: "And why?" }),
        ];"""
        run = screen.launch("release", script)
        screen.type("half a thought")
        screen.shows("checkpoint ship", "Ship it?", "commit: abc123", "decide later")
        screen.type("yes, jk a\r\r")
        screen.back("half a thought", "ship: Ship it?  /workflow", without=["Approve"])
        assert [each.name for each in world.status(run).waiting_on] == ["ship"]

        screen.press("C-u")
        screen.open("/workflow", "release")
        screen.press("Enter")
        screen.pick("Answer ship…")
        screen.pick("Reject")

        screen.shows("Which colour?", "decide later")
        screen.press("Down")
        screen.pick("blue")
        screen.shows("And why?", "decide later")
        screen.type("not meant for this\r")
        screen.press("Down", "Enter")
        screen.shows("enter confirm", without=["Write an answer"])
        screen.type("\x1b[200~It is calm.\r\rAnd deep.\x1b[201~\n")
        screen.enter("Like the sea.")
        assert world.result(run) == ["rejected", "blue", "It is calm.\n\nAnd deep.\nLike the sea."]
        screen.back("ship  › rejected", "colour  › blue")


def test_a_dialog_waits_until_pis_own_selector_is_closed(world, gate):
    with PiScreen(world) as screen:
        script = f"await shell({gate.command!r}); return checkpoint({{ name: 'ship', prompt: 'Ship?', context: {{}} }})"
        screen.launch("release", script)
        screen.enter("/model")
        screen.shows("other [scripted]")
        gate.open()
        screen.shows("ship: Ship?  /workflow")
        # By the time a command's clock has come this far, the dialog's pause is long over.
        screen.launch("clock", "await shell('sleep 600')")
        has_row(screen, r"sleep 600 +([3-9]|\d\d)s$")
        screen.shows("other [scripted]", without=["Approve"])
        screen.back("checkpoint ship", "Approve")


def test_a_budget_is_raised_by_a_proposal_and_in_the_navigator(world):
    with PiScreen(world, rows=50) as screen:
        script = "for (const each of [1, 2, 3]) await agent(`Task ${each}`); return 'done';"
        run = screen.launch("thrifty", script, budget={"agentLaunches": {"hard": 1}})
        screen.shows("out of budget", "The budget is used up", "100% · 1 of 1  used up")

        screen.say(tool("workflow_resume", runId=run, budget={"agentLaunches": {"hard": 2}}), *["@say Noted."] * 3)
        has_row(screen, r"agents, hard +1 → 2 +1 used")
        screen.shows("decide later")
        screen.press("Down")
        screen.pick("Approve")
        screen.shows("2 of 2  used up", "A larger budget was approved: agents 2.")

        screen.open("/workflow", "thrifty")
        screen.press("a")
        screen.pick("Resume with another budget…")
        screen.shows("→ agents, hard")
        for _ in range(3):  # Enter alone changes nothing
            screen.press("Enter")
            screen.shows("For no limit, write none.", "> 2")
            screen.press("Enter")
            screen.shows("→ agents, hard", without=["Apply"])
        screen.press("Enter")
        screen.shows("> 2")
        screen.press("C-u", "Enter")
        screen.shows("Write an amount such as 40, or none.")
        screen.enter("none")
        screen.pick("2 → no limit")
        screen.shows("For no limit")
        screen.press("C-u", "5", "Enter")
        screen.shows("2 → 5")
        screen.pick("Apply")
        screen.shows("The budget is changed.")
        assert world.result(run) == "done"
        assert world.status(run).budget == {"agentLaunches": {"hard": 5}}


def test_2000_agents_and_30_runs_stay_within_the_screen(world, gate):
    with PiScreen(world, rows=24) as screen:
        script = """await Promise.all(Array.from({ length: 2000 }, (_, n) =>
            agent(`Task ${n}\\n@hold all`, { label: `agent ${n}.` })));"""
        screen.launch("huge", script, concurrency=2)
        screen.shows("huge  running  0/2,000", "agent 0.", "agent 6.", "… 1,993 more", without=["agent 7."])

        screen.open("/workflow", "huge")
        screen.press("G")
        screen.shows("→ └ ○ agent 1999.", "2001/2001")
        screen.press("PageUp")
        screen.shows("→ ├ ○ agent 1984.")
        screen.press("n")
        has_row(screen, r"→ ├ . agent 0\.")
        screen.leave()

        for number in range(29):
            screen.launch(f"small {number}", f"await shell({json.dumps(f'sleep 600 # {number}')})")
        assert screen.shows("small 28", "… 22 more runs").count("  running  ") == 8


def test_a_foreground_run_is_drawn_in_its_call_until_it_is_moved(world, gate):
    with PiScreen(world, rows=40) as screen:
        world.write("build.js", f'await shell({json.dumps(gate.command)}, {{ label: "compile" }}); return "built";')
        screen.say(tool("workflow", name="build", scriptPath="build.js", foreground=True), "@say Moved on.")
        assert screen.shows("workflow build build.js", "compile $").count("build  running") == 1

        screen.open("/workflow", "build  ")
        screen.press("Enter")
        screen.pick("Move to the background")
        screen.shows("will come as a follow-up")
        screen.back("←→ fold")
        screen.leave()
        assert screen.shows("In the background as", "compile $").count("build  running") == 1
        gate.open()
        screen.shows("✓ build  completed  1/1", without=["build  running"])

        screen.say(tool("workflow", name="again", scriptPath="build.js", foreground=True), "@say Finished.")
        has_row(screen, r"^ Finished\.$")
        assert screen.text.count("again  completed") == 1, screen.text  # the call's own card, and no receipt
        has_row(screen, r"^ built$")

        screen.say(tool("workflow", name="bad", script="throw new Error('Not today')", foreground=True), "@say Oh.")
        screen.shows("✗ bad  failed", "SCRIPT_ERROR: Not today (line 1)", without=['{"runId"'])
        screen.press("C-o")
        screen.shows('"workflowName":"bad"')


def test_escape_stops_a_foreground_run_whose_latest_phases_show_and_whose_long_command_is_copied_whole(world, gate):
    command = f"{gate.command} # {'long ' * 1000}end"
    world.write("slices.js", f"for (let n = 0; n < 100; n++) phase(`slice ${{n}}`); await shell({json.dumps(command)})")
    with PiScreen(world, rows=40) as screen:
        screen.say(tool("workflow", name="slices", scriptPath="slices.js", foreground=True))
        gate.reached()
        screen.shows("slice 98", "slice 99", "└ ")

        screen.open("/workflow", "slices  ")
        screen.press("G", "a")
        screen.pick("Copy the command")
        until(lambda: screen.clipboard == command)
        screen.back("←→ fold")
        screen.leave()
        [run] = world.call(List())
        assert run.state == "running"

        screen.press("Escape")
        assert world.wait(run.run_id).state == "stopped"
        screen.shows(f"Aborted, which stops {run.run_id[:8]}.", "■ slices  stopped  0/1", without=["slices  running"])


def test_quitting_leaves_a_foreground_run_going_however_slow_other_extensions_are(world, gate):
    world.install(EXTENSIONS / "sluggish.ts")
    with PiScreen(world) as screen, held_up(world, "session_shutdown") as reached:
        screen.say(tool("workflow", name="long", script=f"await shell({gate.command!r}); return 1", foreground=True))
        screen.shows("long  running")
        screen.press("C-d")
        reached()
        [session] = world.agent_folder.glob("sessions/*/*.jsonl")
        assert "The run goes on" in session.read_text()
        assert "Aborted. That did not stop" in session.read_text()
        gate.open()
        assert world.result(world.call(List())[0].run_id) == 1


def test_subagents_retries_and_deletion(world):
    with PiScreen(world) as screen:
        screen.say(tool("subagents_run", prompt="Look around.\n@hold look", label="scout"), "@say Sent off.")
        has_row(screen, r"^ . scout +echo +\d+s$")
        screen.open("/subagents")
        screen.shows("enter open")
        screen.pick("running")
        screen.shows("scout  agent  running", "Model     scripted/echo")
        screen.pick("Stop…")
        screen.confirm("Stop scout?")
        screen.pick("Retry")
        screen.shows("scout  agent  running")
        world.model.release("look")
        screen.shows("✓ scout  agent  completed", "Open the result")
        screen.back("completed", "stopped", "esc close")
        screen.back(without=["esc close"])

        failed = screen.launch("flaky", 'if ((await shell("test -e fixed")).exitCode) throw new Error("not fixed");')
        world.wait(screen.launch("fine", "return 1"))
        world.wait(failed)
        screen.open("/workflow", "✗ flaky   ")
        screen.press("Enter")
        screen.shows("SCRIPT_ERROR at line 1", "not fixed")
        screen.pick("Retry")
        screen.shows("←→ fold", "reused", "→ ✗ flaky")
        [retry] = [each.run_id for each in world.call(List()) if each.parent_run_id == failed]
        screen.back("esc close")
        screen.pick(f"{failed[:8]}  ")
        screen.shows("←→ fold")
        screen.press("Enter")
        screen.pick("Delete…")
        screen.confirm("Delete flaky?")
        screen.shows(f"used by {retry[:8]}")
        screen.back("←→ fold")
        screen.back("esc close")

        guard = world.launch("return 2", parent_run_id=retry)
        screen.pick("Delete ended runs…")
        screen.pick("All 3")
        screen.confirm("Delete 3 runs?")
        screen.shows("Deleted 1 run, and kept 2", f"used by {guard[:8]}")
        left = [each.workflow_name for each in world.call(List(session_id=screen.SESSION))]
        assert left == ["flaky", "flaky", "scout", "scout"]


def test_a_stopped_run_that_calls_pis_tools_is_retried_in_the_navigator(world, gate):
    script = f"await agent('Paid'); await shell({gate.command!r}); return tools.read({{ path: 'README.md' }});"
    world.write("reader.js", script)
    with PiScreen(world, rows=40) as screen:
        screen.say(tool("workflow", name="reader", scriptPath="reader.js", foreground=True), "@say Noted.")
        gate.reached()
        screen.back("■ reader  stopped")

        def retry(times):
            screen.open("/workflow", "reader    ")
            screen.press("Enter")
            screen.pick("Retry")
            gate.reached(times)
            screen.shows("←→ fold", "reused")
            screen.leave()
            return world.call(List())[0].run_id

        world.call(Stop(run_id=retry(times=2)))
        screen.enter("/reload")  # Pi forgets the tool call that lent its tools
        screen.shows("Reloaded")
        run = retry(times=3)
        gate.open()
        screen.shows("waits to call read", "lets it go on")
        screen.say(tool("workflow_status", runId=run), "@say Looked.")
        assert world.result(run) == "A project.\n"

        gate = world.gate("again")
        world.write("reader.js", f"await shell({gate.command!r}); return tools.read({{ path: 'README.md' }});")
        screen.say(tool("workflow", name="second", scriptPath="reader.js", foreground=True), "@say Noted.")
        gate.reached()
        screen.back("■ second  stopped")
        gate.open()
        screen.open("/workflow", "second    ")
        screen.press("Enter")
        screen.pick("Retry")
        screen.shows("→ ✓ second  completed  2/2")
        assert world.tasks.count("Paid") == 1


def test_aliases_are_added_changed_and_deleted(world):
    settings = world.settings({"concurrency": 3})
    with PiScreen(world) as screen:
        screen.enter("/workflow resume")
        screen.shows("/workflow takes no arguments")
        screen.enter("/workflow")
        screen.shows("No workflow has run")
        screen.pick("Model aliases…")
        screen.pick("Add an alias…")
        screen.shows("Its name.")
        screen.enter("cheap")
        screen.shows("another alias")
        screen.enter("cheap")
        screen.shows("CONFIG_ERROR")
        screen.press("C-u", "o", "t", "h", "Tab")
        screen.enter(":low")
        screen.pick("cheap  →  scripted/other:low")
        assert json.loads(settings.read_text()) == {"concurrency": 3, "modelAliases": {"cheap": "scripted/other:low"}}

        screen.pick("Change its target…")
        screen.shows("> scripted/other:low")
        screen.press("C-u")
        screen.enter("scripted/ecko:high")
        screen.shows("Pi has no model scripted/ecko:high", "→ Cancel")
        screen.press("Enter")
        screen.shows("Not saved.", "> scripted/ecko:high")
        screen.press("Enter")
        screen.confirm("Pi has no model")
        screen.pick("cheap  →  scripted/ecko:high")
        screen.pick("Change its target…")
        screen.shows("> scripted/ecko:high")
        screen.press("C-u")
        screen.enter("scripted/echo:high")
        screen.pick("cheap  →  scripted/echo:high")
        screen.pick("Delete…")
        screen.confirm("Delete cheap?")
        screen.shows("Add an alias…", without=["cheap"])
        assert not json.loads(settings.read_text()).get("modelAliases")


def test_the_widget_outlasts_reload_and_new_and_the_result_finds_its_session(world, gate):
    with PiScreen(world) as screen:
        run = screen.launch("patient", f'await shell({json.dumps(gate.command)}, {{ label: "wait" }}); return "late";')
        screen.shows("patient  running")
        screen.enter("/reload")
        screen.shows("Reloaded", "patient  running")
        screen.enter("/new")
        screen.shows("patient is still running: /workflow", "/resume", without=["patient  running"])
        gate.open()
        world.wait(run)

        screen.enter("/resume")
        screen.shows("Resume Session", "Please.")
        screen.press("Enter")
        screen.shows("✓ patient  completed  1/1", "\n late\n")
        assert len(gate.arrivals) == 1


def test_a_function_holds_its_work_and_repeated_calls_are_numbered(world, gate):
    with PiScreen(world) as screen:
        world.install_example("function.ts")
        script = 'await fixUntilGreen({ check: "true" }); await fixUntilGreen({ check: args });'
        screen.launch("twice", script, args=gate.command)

        has_row(screen, r"├ ✓ fixUntilGreen  1/1 .*\n.*│ └ ✓ \$ true")
        has_row(screen, r"└ . fixUntilGreen #2  0/1 .*\n.*  └ . \$ echo")
        screen.open("/workflow", "twice")
        screen.press("n")
        screen.until(lambda text: re.search(r"→ .*\$ echo", text))

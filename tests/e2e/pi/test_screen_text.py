"""Users' text stays text, judged by the bytes that Pi sends to its terminal."""

import json

import pytest

from piewf_protocol.methods import List
from tests.support.pi import tool
from tests.support.tmux import PiScreen
from tests.support.world import until

# Each has a number or a character that Pi itself never writes.
CODES = [
    "\x1b]0;7771\x07",
    "\x1b]52;c;7772\x1b\\",
    "\x1b]8;;7773\x07",
    "\x1b[7774m",
    "\x1bP7775\x1b\\",
    "\x9b7776m",
    "\x9d7777\x9c",
    "\x1b#8",
    "\x1b\x1b[0m[7778m",
    "\u202e",
    "\u2066",
    "\x0e",
]
TRACES = [
    *(code for code in CODES if "777" not in code),
    "\x1b]0;777",
    "\x1b]52;",
    "\x1b]8;;777",
    "\x1b[777",
    "\x1bP777",
]
TRACES += ["\x9b", "\x9d"]
WIDE = "漢字👩‍👩‍👧" * 30

SCRIPT = """
    const as = (word) => word + args.codes + args.wide;
    log(as("log"));
    phase(as("phase"));
    await parallel(as("scope"), {
      [as("key")]: () => agent(as("prompt"), { label: as("label") }),
      shell: () => shell(args.command + " # " + as("command")),
    });
    await checkpoint({ name: "name" + args.codes, prompt: as("question"), context: { fact: as("fact") } });
    await ask({ name: "pick", prompt: "Which?", choices: [as("choice")] });
    throw new Error(as("error"));
"""


# Outside full-screen mode, Pi exits if it is given a line that is wider than the terminal.
@pytest.mark.parametrize(("mode", "columns"), [("regular", 80), ("fullscreen", 160)])
def test_escape_codes_never_reach_the_terminal_and_wide_text_fits(world, gate, mode, columns):
    codes = "".join(CODES)
    world.write("output.txt", f"output{codes}{WIDE}\n")
    args = {"codes": codes, "wide": WIDE, "command": f"cat output.txt; {gate.command}"}
    with PiScreen(world, "--tui-mode", mode, columns=columns, rows=40, EDITOR="cat") as screen:
        launch = {"name": f"run{codes}漢字", "description": f"about{codes}", "script": SCRIPT, "args": args}
        screen.say(tool("workflow", **launch), *["@say Noted."] * 3)
        screen.shows("workflow run", "about", "phase", "scope", "✓ key", "› output")

        screen.open("/workflow", "running    ")
        screen.press("Tab")
        screen.shows("Log       log", "About     about")
        screen.back("←→ fold")
        screen.point_at("✓ key")
        screen.press("a")
        screen.pick("Read the transcript")
        screen.shows("echo:prompt", "e editor")
        screen.press("e")
        until(lambda: b"## Task" in screen.written)
        screen.shows("e editor")
        screen.back("enter do it")
        screen.back("←→ fold")
        screen.point_at("shell ›")
        screen.press("a")
        screen.shows("Last line output", "Command   cat")
        screen.pick("Read the output")
        screen.shows(" output", "e editor")

        gate.open()
        screen.shows("checkpoint name", "question", "fact", "decide later")
        screen.press("Down", "Enter")
        screen.shows("question pick", "Which?", "choice", "decide later")
        screen.press("Down", "Enter")
        screen.shows("e editor")
        screen.back("enter do it")
        screen.back("←→ fold", "failed")
        screen.leave()
        screen.shows("SCRIPT_ERROR: error", "workflow  ✗ run")
        for width in (41, 23):
            screen.resize(width, 40)
            screen.until(lambda text, width=width: "─" * width in text.split("\n"))
        screen.resize(columns, 40)
        screen.press("C-o")
        screen.say(tool("workflow_status", runId=world.call(List())[0].run_id), "@say Seen it.")
        screen.shows("Seen it.", '"agents"')
        prose = "return `**prose**${args.codes} &#27;[7779m [link](x:${args.codes})\\n\\n    ${args.wide}`"
        screen.say(tool("workflow", name="prose", script=prose, args=args, foreground=True), "@say Read it.")
        screen.shows("\n Read it.", "prose  completed")
        screen.enter("/workflow")
        screen.shows("Delete ended runs…")

        until(lambda: "Delete ended runs…".encode() in screen.written)
        written = screen.written.decode()
        assert "漢字" in written
        assert [json.dumps(trace) for trace in TRACES if trace in written] == []

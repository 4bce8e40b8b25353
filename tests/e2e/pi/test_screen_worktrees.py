"""Reviewing, landing and dropping worktrees in `/workflow`, in the real Pi under tmux. Only the model is scripted."""

import re
from pathlib import Path

from tests.support.pi import tool
from tests.support.tmux import PiScreen
from tests.support.worktrees import files_on, steps, with_identity

HOSTILE = r"printf 'safe\033]0;7771\007\033[7774m\r\342\200\256 漢字%0200d end\n' 0 > hostile.txt"


def test_a_checkpoint_shows_its_context_as_text_and_a_diff_of_any_size(world):
    edits = steps("seq 50000 > numbers.txt", "git mv README.md LISEZMOI-é.md", HOSTILE, r"printf '\0\1' > a.bin")
    script = f"""return withWorktree("big", async () => {{
        let out; {edits}
        return [
            await checkpoint({{ name: "look", prompt: "Good?", context: {{ tests: 3, plan: "One.\\nTwo." }} }}),
            await checkpoint({{ name: "long", prompt: "Still?", context: "word\\n".repeat(9000) }}),
        ];
    }});"""
    with PiScreen(world, "--tui-mode", "regular", rows=36) as screen:
        run = screen.launch("review", script)
        screen.shows("checkpoint look", "plan:\n   One.\n   Two.", "README.md → LISEZMOI-é.md", "decide later")
        screen.press("Down")
        screen.pick("Read the diff")
        screen.shows("a.bin  binary", "safe␛]0;7771␇␛[7774m␍<U+202E> 漢字000", "0 end", without=["literal"])
        screen.press("G")
        screen.shows(" +50000")
        screen.press("p")
        screen.shows("numbers.txt  +50,000 -0\n new file mode 100644\n @@ -0,0 +1,50000 @@\n +1\n")
        screen.back("→ Read the diff")
        screen.pick("Approve")

        screen.shows("checkpoint long", "word\n word", "/590", "decide later")
        screen.back("long: Still?  /workflow")
        screen.open("/workflow", "review")
        screen.shows("@big  changed")
        screen.press("Enter")
        screen.pick("Answer long…")
        screen.shows("Still?", "/590", "Read the diff")
        screen.pick("Reject")
        assert world.result(run) == ["approved", "rejected"]
        assert not [code for code in ("\x1b]0;777", "\x1b[777", "\u202e") if code.encode() in screen.written]


FIXES = """for (const name of ["api", "cli", "bad", "junk"]) await withWorktree(name, async () => {
    await shell(`echo ${name} > ${name}.txt`);
    await shell("test ! -e bad.txt");
});"""


def test_a_terminals_worktrees_are_read_landed_and_dropped(world):
    with_identity(world)
    run = world.ended(FIXES, name="fixes")
    junk = Path(world.status(run).worktrees[3].path)
    (junk / "mine.txt").write_text("An edit that the log lacks.")
    with PiScreen(world, rows=36) as screen:
        screen.open("/workflow", "fixes")
        screen.shows("@api  changed  passed $ test ! -e bad.txt", "@bad  changed  exit 1 $ test")

        screen.pick("@junk")
        screen.pick("Drop…")
        screen.shows("@junk (1 file, +1 -0)")
        screen.confirm("Drop @junk?")
        screen.shows("It is kept because", "uncommitted edits")
        assert junk.exists()
        screen.confirm("Drop @junk anyway?")
        screen.shows("Dropped @junk.", without=["Land…", "Drop…"])
        assert not junk.exists()
        screen.pick("Read the diff")
        screen.shows("+junk")
        screen.back("enter do it")
        screen.back("@junk  dropped")

        screen.pick("@api")
        screen.shows("Lands on  main")
        screen.pick("Land…")
        screen.shows("Land @api on main", "empty for no check", "↑↓/tab choose")
        screen.press("Down", "Down")
        screen.shows("> echo api > api.txt", "→ echo api > api.txt")
        screen.press("Up", "Up")
        screen.shows("test ! -e bad.txt", without=["> echo", "> test", "→ "])
        screen.press("Tab", "Enter")
        screen.shows("Check: test ! -e bad.txt")
        screen.confirm("Land @api on main?")
        screen.shows(
            "✓ land fixes  completed", "@api  landed on main as", "✓ git commit", without=["read-tree", "unchecked"]
        )
        screen.back("esc close")

        screen.pick("✓ fixes")
        screen.shows("@api  landed on main as")
        screen.press("Enter")
        screen.pick("Land all…")
        screen.shows("Land 2 worktrees on main", "> test ! -e bad.txt")
        screen.press("Enter")
        screen.confirm("Land 2 worktrees on main?")
        screen.shows("✗ land fixes  failed", "@cli  landed on main as", "@bad  changed")
        screen.pick("@bad  changed")
        screen.pick("Drop…")
        screen.confirm("Drop @bad?")
        screen.shows("Dropped @bad.")
    assert not world.git("branch", "--list", "piewf/*")
    assert files_on(world, "main") == ["README.md", "api.txt", "cli.txt"]


def test_landing_all_with_no_check_holds_back_what_failed_and_says_so_first(world):
    with_identity(world)
    script = """
        await withWorktree("good", async () => { await shell("test -d ."); await shell("echo > test.txt"); });
        await withWorktree("bad", () => shell("touch bad.txt; exit 4", { label: "unit" }));
        await withWorktree("cut", async () => {
            await shell("touch cut.txt");
            await agent("Go on.\\n@fail 400 9", { label: "finish" }).catch(() => {});
        });"""
    world.ended(script, name="fixes")
    with PiScreen(world, rows=36) as screen:
        screen.open("/workflow", "fixes")
        screen.press("Enter")
        screen.pick("Land all…")
        screen.shows("empty for no check")
        screen.press("Tab")
        screen.shows("> test -d .")
        screen.press("C-u", "Enter")
        screen.shows("Held back", "@bad: its last command, `unit`, failed", "@cut: its last step, `finish`, did not")
        screen.confirm("Land @good on main?")
        screen.shows(
            "✗ land fixes  failed", "@good  landed on main as", ", unchecked", "@bad  changed", "@cut  changed"
        )
        assert not re.search("git commit.*[0-9a-f]{8}", screen.text)
    assert files_on(world, "main") == ["README.md", "test.txt"]


def test_the_model_lands_only_what_the_person_agrees_to(world):
    with_identity(world)
    world.settings({"landCheck": "test -e README.md"})
    with PiScreen(world, rows=40) as screen:
        run = screen.launch("fixes", FIXES)
        screen.shows("@api  changed  passed", "fixes  completed")
        land = tool("workflow_land", runId=run, worktrees=["api"])

        screen.say(land, "@say Very well.")
        screen.shows("Land @api on main?", "Check: test -e README.md", "esc cancel")
        screen.type("yes\r\r")
        screen.back("The user did not agree", "\n Very well.")
        assert files_on(world, "main") == ["README.md"]

        screen.say(land, "@say It is in.")
        screen.shows("Land @api on main?", "esc cancel")
        screen.press("Down", "Down", "Enter")
        screen.shows("✓ land @api  2/2", "\n It is in.")
    assert files_on(world, "main") == ["README.md", "api.txt"]

"""`workflow_diff`, `workflow_land` and `workflow_drop`, as a scripted model in the real Pi meets them."""

import json
import re
from pathlib import Path

from tests.support.pi import install_shim, print_mode, prompt, text, tool
from tests.support.worktrees import files_on, in_worktree, with_identity
from tests.support.world import bash

THREE = """for (const name of ["good", "bad", "edited"])
    await withWorktree(name, () => shell(`seq 5000 > ${name}.txt`));"""


def agreeing(pi, name, *, confirmed=True, **arguments):
    """Gives the question that the person was asked, and the tool's result."""
    result = pi.begin(name, **arguments)
    pi.reply(dialog := pi.dialog(), confirmed=confirmed)
    return f"{dialog['title']}\n{dialog['message']}", result()


def test_a_diff_is_read_in_pages_and_then_landed_and_dropped_with_consent(world, pi):
    with_identity(world)
    run = pi.call("workflow", name="three", script=THREE, foreground=True)["runId"]

    first = pi.result("workflow_diff", runId=run, worktree="@good")
    assert text(first).startswith("@good: 1 file, +5,000 -0\n") and len(text(first)) < 24_200
    assert first["structuredContent"]["worktrees"][0]["patch"].endswith("+5000\n")
    last_line, offset = re.search(r"\+(\d+)\n\n\[.*offset: (\d+)", text(first)).groups()
    rest = text(pi.result("workflow_diff", runId=run, worktree="good", offset=int(offset)))
    assert rest.splitlines() == [f"+{number}" for number in range(int(last_line) + 1, 5001)]

    asked, declined = agreeing(pi, "workflow_land", confirmed=False, runId=run, pr=True)
    assert asked.startswith("Open a pull request for 3 worktrees on main?\nThis pushes") and "No check" in asked
    assert declined["isError"] and "did not agree" in text(declined)
    assert "It has: good, bad, edited" in pi.refusal("workflow_land", runId=run, worktrees=["god"])

    _, partly = agreeing(pi, "workflow_land", runId=run, worktrees=["good", "bad"], check="test ! -e bad.txt")
    assert partly["isError"] and "landed on main" in text(partly) and "workflow_retry" not in text(partly)
    assert files_on(world, "main") == ["README.md", "good.txt"]

    mine = Path(world.status(run).worktrees[2].path, "mine.txt")
    mine.write_text("An edit that the log lacks.")
    assert "force" in pi.refusal("workflow_drop", runId=run, force=True)
    asked, dropped = agreeing(pi, "workflow_drop", runId=run, worktrees=["bad", "edited"])
    bad, edited = dropped["structuredContent"]["worktrees"]
    assert asked.startswith("Drop 2 worktrees?") and bad["dropped"] and not edited["dropped"] and mine.exists()
    assert "uncommitted edits" in edited["reason"] and "--force" not in text(dropped)
    assert not pi.follow_ups


def test_the_person_is_told_what_is_held_back_and_the_model_only_what_was_dropped(world, pi):
    with_identity(world)
    script = """await withWorktree("good", () => shell("touch good.txt"));
        await withWorktree("bad", () => shell("touch bad.txt; false"));"""
    run = pi.call("workflow", name="two", script=script, foreground=True)["runId"]

    asked, _ = agreeing(pi, "workflow_land", runId=run)
    landing, held_back = asked.split("Held back")
    assert landing.startswith("Land @good on main?") and "@bad" not in landing and "@bad: its last command" in held_back
    assert files_on(world, "main") == ["README.md", "good.txt"]
    assert "Nothing would land" in pi.refusal("workflow_land", runId=run)
    for arguments in {"worktrees": ["bad"]}, {"check": "true"}:
        asked, _ = agreeing(pi, "workflow_land", confirmed=False, runId=run, **arguments)
        assert asked.startswith("Land @bad on main?") and "Held back" not in asked

    asked, dropped = agreeing(pi, "workflow_drop", runId=run)
    assert asked.startswith("Drop @bad?")
    assert [each["name"] for each in dropped["structuredContent"]["worktrees"]] == ["bad"]


def test_the_person_is_shown_the_check_of_the_launch_if_the_settings_have_lost_it(world, pi):
    world.settings({"landCheck": "make test"})
    run = pi.call("workflow", name="one", script=in_worktree("touch new"), foreground=True)["runId"]
    world.settings({})
    assert "Check: make test" in agreeing(pi, "workflow_land", confirmed=False, runId=run)[0]


def test_a_model_may_read_but_not_land_or_drop_anothers_work(world, pi):
    run = world.ended(in_worktree("echo new > new.txt"))
    assert "+new" in text(pi.result("workflow_diff", runId=run))
    for name in ("workflow_land", "workflow_drop"):
        assert "launched outside Pi" in pi.refusal(name, runId=run)
    assert not pi.seen("extension_ui_request", method="confirm")

    elsewhere = world.write(world.root / "elsewhere" / "file", "").parent
    printed = world.ctl("-p", prompt(tool("workflow_diff", runId=run)), program="pi", cwd=elsewhere).stdout
    assert "launched outside Pi" in printed


def test_with_no_ui_a_subagents_work_lands_and_a_long_context_is_cut_for_the_model(world):
    with_identity(world)
    install_shim(world)
    flags = ["--continue"]
    task = f"Work.\n{bash('touch made.txt')}"
    done = json.loads(
        print_mode(world, tool("subagents_run", prompt=task, worktree="w", mode="foreground"), flags=flags)
    )
    assert "workflow_land" in done["notes"][-1]
    assert "landed on main" in print_mode(world, tool("workflow_land", runId=done["id"]), flags=flags)
    assert files_on(world, "main") == ["README.md", "made.txt"]

    script = "await withWorktree('w', () => checkpoint({ name: 'go', prompt: 'Go?', context: 'x'.repeat(1e6) }))"
    told = print_mode(world, tool("workflow", name="asks", script=script, foreground=True), flags=flags)
    assert len(told) < 4096 and 'worktree: "w"' in told

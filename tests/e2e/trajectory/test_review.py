"""Reviewing, landing and dropping worktrees on the page, in a real Chromium."""

import json

from playwright.sync_api import expect

from tests.support.browser import address, click, tab, visitor
from tests.support.graphs import command, dot
from tests.support.worktrees import branch_of, root_of, with_identity


def worktree(page, name):
    return page.get_by_role("listitem", name=name, exact=True)


def press(page, name, label):
    worktree(page, name).get_by_role("button", name=label, exact=True).click()


def fixes(**commands):
    """A script that runs each command in a worktree of its own."""
    each = "await withWorktree(name, () => shell(command))"
    return f"for (const [name, command] of Object.entries({json.dumps(commands)})) {each}"


def test_a_checkpoint_shows_all_of_a_long_diff_and_of_a_long_context(world, page):
    script = r"""
        await withWorktree("other", () => shell("touch other.txt"));
        await withWorktree("<b>fix", async () => {
            await shell("seq 12000 > a.lock; git mv README.md README.txt; echo '<b>mended' > z.txt");
            const log = "A step.\n".repeat(900) + "The last";
            await checkpoint({ name: "ship", prompt: "Ship it?", context: { log } });
        });
    """
    page.goto(address(world, run := world.launch(script)))
    click(page, "Show full context")
    expect(page.get_by_role("dialog")).to_contain_text("A step. The last")
    click(page, "Close")

    click(page, "Show the changes")
    expect(page.locator(".file header span")).to_have_text(["README.md → README.txt", "a.lock", "z.txt"])
    expect(page.locator(".line.added span")).to_have_text(["+<b>mended"])
    for label in "Show 5,000 of 12,001 lines", "Show 5,000 of 7,001 lines", "Show 2,001 lines":
        click(page, label)
    expect(page.locator(".line.added").nth(11_999).locator("i, span")).to_have_text(["", "12000", "+12000"])
    expect(page.locator("#worktrees .button, body b")).to_have_count(0)  # until the run has ended
    for width in 390, 1366:
        page.set_viewport_size({"width": width, "height": 700})
        for name in "Approve", "Show the changes":
            expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)

    click(page, "Approve")
    world.result(run)
    worktree(page, "other").click()
    expect(page.locator(".file header span")).to_have_text(["other.txt"])


def test_a_diff_hides_nothing_that_would_land(world, page):
    world.obey(r"printf 'a\r\nb\r\n' > dos; echo a | tee unix link > old; echo b > old")
    world.commit("Add files")
    edits = [
        r"printf 'bidi \342\200\256evil\nsafe()\rhidden()\nzero\342\200\213width\n' > $(printf 'z\342\200\256txt.exe')",
        r"printf 'a\r\nc\r\n' > dos; printf 'a\r\n' > unix",
        "chmod +x README.md; rm old; ln -sf /etc link",
    ]
    page.goto(address(world, world.ended(fixes(w="; ".join(edits)))))
    tab(page, "Changes").click()

    names = ["README.md", "dos", "link", "old", "unix", "z<U+202E>txt.exe"]
    expect(page.locator(".file header span")).to_have_text(names)
    marks = ["file → executable", "CRLF", "deleted file, new symlink", "deleted file", "new file"]
    expect(page.locator(".file header em")).to_have_text(marks)
    added = ["+c", "+/etc", "+a<U+000D>", "+bidi <U+202E>evil", "+safe()<U+000D>hidden()", "+zero<U+200B>width"]
    expect(page.locator(".line.added span")).to_have_text(added)


def test_a_diff_that_is_too_large_to_show_lists_its_files(world, page):
    page.goto(address(world, world.ended(fixes(w="yes $(printf %0999d 0) | head -n 43000 > huge"))))
    tab(page, "Changes").click()
    expect(page.locator(".file header")).to_have_text(["huge+43,000\N{MINUS SIGN}0"])
    expect(page.locator(".diff .note")).to_contain_text("too large to show")


def test_a_gate_of_a_graph_shows_the_changes_so_far(world, page):
    graph = dot(command("write", "echo new > new.txt") + "gate [shape=hexagon]; start -> write -> gate -> exit")
    page.goto(address(world, world.launch(graph)))
    click(page, "Show the changes")
    expect(page.locator(".line.added span")).to_have_text(["+new"])


def test_work_is_landed_behind_a_check_and_what_fails_it_is_dropped(world, page):
    with_identity(world)
    script = fixes(good="echo 1 > good.txt", fine="echo 2 > fine.txt", bad="echo 3 > bad.txt; exit 3")
    run, main = world.ended(script), world.git("branch", "--show-current")
    page.goto(changes := address(world, run, env=world.env | {"UNWANTED": "bad.txt"}))
    tab(page, "Changes").click()
    expect(worktree(page, "bad")).to_contain_text("exited with 3")

    press(page, "good", "Land")
    expect(page.get_by_label("Target branch")).to_have_value(main)
    page.get_by_label("Check command").fill(check := "test ! -e ${UNWANTED?}")
    page.keyboard.press("Enter")
    expect(page.locator(".byline")).to_contain_text(f"lands {run[:8]}")
    expect(page.locator("#head .pill")).to_have_text("Completed")
    expect(page.locator(".row .name")).to_have_text(["land @good", "$ git commit", f"$ {check}"])
    expect(page.locator('[data-kind="land"] .bar.running')).to_have_count(1)
    expect(page.locator(".row .bar.waiting")).to_have_count(0)
    assert world.lines("good.txt") == ["1"]
    followed = world.output("watch", page.url.rpartition("=")[2])
    assert "start   land @good\nstart   $ git commit\n" in followed and "└ ✓ land @good  2/2" in followed

    page.goto(changes)
    tab(page, "Changes").click()
    expect(worktree(page, "good")).to_contain_text(f"On {main} as {world.git('rev-parse', 'HEAD')[:8]}")
    expect(worktree(page, "good")).not_to_contain_text("unchecked")
    expect(worktree(page, "good").locator(".button")).to_have_count(0)
    click(page, "Land all")
    expect(page.get_by_label("Check command")).to_have_value(check)
    click(page, "Land")
    expect(page.locator("#head .pill")).to_have_text("Failed")
    expect(page.locator("#asks")).to_contain_text("@bad has not landed")
    assert (world.lines("fine.txt"), (world.project / "bad.txt").exists()) == (["2"], False)

    page.goto(changes)
    tab(page, "Changes").click()
    press(page, "bad", "Drop")
    click(page, "Drop")
    expect(page.locator(".worktree .pill")).to_have_text(["Landed", "Landed", "Dropped"])
    assert world.git("branch", "--list", "piewf/*") == ""
    worktree(page, "bad").click()
    expect(page.locator(".line.added span")).to_have_text(["+3"])


def test_work_that_landed_with_no_check_is_marked(world, page):
    with_identity(world)
    world.output("land", run := world.ended(fixes(w="touch new")))
    page.goto(address(world, run))
    tab(page, "Changes").click()
    expect(worktree(page, "w")).to_contain_text(f"as {world.git('rev-parse', 'HEAD')[:8]}, unchecked")


def test_a_drop_says_why_it_keeps_a_worktree_and_a_report_has_no_buttons(world, page):
    run = world.ended(fixes(one="echo 1 > one.txt", two="echo 2 > two.txt"))
    world.output("report", run, "--output", "run.html")
    with visitor(page.context.browser) as reader:
        reader.goto((world.project / "run.html").as_uri())
        tab(reader, "Changes").click()
        worktree(reader, "two").click()
        expect(reader.locator(".line.added span")).to_have_text(["+2"])
        expect(reader.locator("button.button")).to_have_count(0)

    (root_of(world, run) / "mine.txt").write_text("by hand")
    page.goto(address(world, run))
    tab(page, "Changes").click()
    for choice in "Cancel", "Drop anyway":
        assert world.git("branch", "--list", branch_of(run, "one"))
        press(page, "one", "Drop")
        click(page, "Drop")
        expect(page.get_by_role("dialog", name="one is kept")).to_contain_text("has uncommitted edits")
        click(page, choice)
    expect(page.locator(".worktree .pill")).to_have_text(["Dropped", "Changed"])

"""The live page in a real Chromium. Only the model is scripted."""

import json
import re

import pytest
from playwright.sync_api import expect

from piewf_protocol.methods import List, RunSubagent, Stop
from tests.support.apis.anthropic import Anthropic
from tests.support.browser import address, click, row, tab, visitor
from tests.support.children import Child
from tests.support.graphs import command, dot
from tests.support.legacy import leave_run
from tests.support.providers import in_turn, refusing
from tests.support.scripts import READ_AND_FORK
from tests.support.world import bash, until


def state(page):
    return page.locator("#head .pill")


def entries(page):
    return page.get_by_role("navigation", name="Runs").get_by_role("link")


def bar_of(row):
    """Where the row's bar begins and ends, as shares of the chart's width."""
    bar, track = row.locator(".bar.path").bounding_box(), row.locator(".track").bounding_box()
    return tuple((edge - track["x"]) / track["width"] for edge in (bar["x"], bar["x"] + bar["width"]))


def test_a_run_appears_advances_outlives_the_daemon_and_is_answered_with_a_click(world, gate, page, browser):
    page.goto(url := address(world))
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert "ticket" not in page.url

    script = f"""
        phase("Build");
        await parallel("both", {{
            quick: () => agent({json.dumps(f"Look.{chr(10)}{bash('echo seen')}")}, {{ label: "look" }}),
            slow: () => shell({json.dumps(f"echo compiling; {gate.command}")}, {{ label: "make" }}),
        }});
        phase("Ship");
        const verdict = await checkpoint({{ name: "ship", prompt: "Ship it?", context: {{}} }});
        return [verdict, await ask({{ name: "why", prompt: "Why?" }})];
    """
    run = world.launch(script, name="release", budget={"costUsd": {"hard": 2}})
    expect(row(page, "look")).to_have_attribute("data-state", "completed")
    expect(row(page, "make")).to_have_attribute("data-state", "running")
    expect(page.get_by_role("img", name="Cost over time: $0.0002, hard limit $2.00")).to_be_visible()
    row(page, "look").locator(".twisty").click()
    expect(row(page, "bash")).to_have_attribute("data-state", "completed")
    row(page, "make").click()
    expect(page.locator("#reading")).to_have_text("compiling")

    world.crash()
    expect(page.get_by_text("The daemon does not answer")).to_be_visible()
    gate.open()
    world.ended("return 1", name="newer")  # which starts a daemon
    expect(page.get_by_text("Ship it?")).to_be_visible()
    expect(page.get_by_text("The daemon does not answer")).to_be_hidden()
    expect(entries(page).locator(".name")).to_have_text(["release", "newer"])
    expect(page).to_have_title("(1) release · Trajectory")
    expect(page.locator(".row.critical .name")).to_have_text(["slow › $ make", "ship"])
    expect(row(page, "ship").last.locator(".bar.waiting")).to_be_visible()

    click(page, "Approve")
    page.get_by_label("Your answer").fill("It is green.")
    world.stop_daemon()  # an orderly end, too, costs neither the page nor what is typed in it
    expect(page.get_by_text("The daemon does not answer")).to_be_visible()
    world.status(run)
    expect(page.get_by_text("The daemon does not answer")).to_be_hidden()
    page.get_by_label("Your answer").press("Enter")
    assert world.result(run) == ["approved", "It is green."]
    tab(page, "Result").click()
    expect(page.locator("#sheet")).to_contain_text('"It is green."')

    with visitor(browser) as stranger:
        stranger.goto(url)
        expect(stranger.get_by_text("This browser is not logged in")).to_be_visible()


def test_a_run_is_steered_paused_stopped_and_retried_in_the_environment_of_the_page(world, page):
    script = """
        await agent("First", { label: "first" });
        await agent("Second\\n@hold second\\n@tool bash {\\"command\\": \\"true\\"}", { label: "second" });
        await checkpoint({ name: "go", prompt: "Go on?", context: {} });
        return (await shell("echo $WHOSE")).stdout;
    """
    run = world.launch(script)
    page.goto(address(world, run, env={**world.env, "WHOSE": "the page's"}))
    world.asked(2)
    row(page, "second").click()
    page.get_by_label("Steer").fill("Mind the cache.")
    row(page, "first").click()
    expect(page.get_by_label("Steer")).to_be_hidden()
    row(page, "second").click()
    expect(page.get_by_label("Steer")).to_have_value("Mind the cache.")
    click(page, "Send")
    expect(page.locator("#facts")).to_contain_text("Mind the cache.")
    expect(page.get_by_label("Steer")).to_be_empty()
    click(page, "Pause")
    expect(state(page)).to_have_text("Pausing")
    world.model.release("second")
    expect(state(page)).to_have_text("Paused")
    expect(page.locator("#reading")).to_contain_text("Mind the cache.")
    click(page, "Resume")
    expect(state(page)).to_have_text("Needs an answer")

    click(page, "Stop")
    click(page, "Cancel")
    assert world.status(run).state == "awaiting_input"
    click(page, "Stop")
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    expect(state(page)).to_have_text("Stopped")
    click(page, "Retry")
    expect(page.get_by_role("navigation", name="Retries").get_by_role("link")).to_have_text(["First run", "Retry 1"])
    expect(row(page, "first").locator(".bar.reused")).to_be_visible()
    row(page, "first").click()
    expect(page.locator("#reading")).to_contain_text("echo:First")
    click(page, "Approve")
    assert world.result(page.url.rpartition("=")[2]) == "the page's\n"
    assert world.tasks.count("First") == 1

    spender = world.ended('await agent("One"); return agent("Two")', name="spender", budget={"tokens": {"hard": 100}})
    entries(page).filter(has_text="Out of budget").click()
    page.get_by_role("spinbutton", name="Tokens").fill("1000")
    click(page, "Raise and resume")
    expect(state(page)).to_have_text("Completed")
    assert world.status(spender).budget == {"tokens": {"hard": 1000}}

    helper = world.call(RunSubagent(prompt="Help\n@hold help", context=world.context())).run_id
    world.call(Stop(run_id=helper))
    world.model.release("help")
    entries(page).filter(has_text="subagent").click()
    expect(state(page)).to_have_text("Stopped")
    click(page, "Retry")
    [again] = until(lambda: [each for each in world.call(List()) if each.subagent and each.run_id != helper])
    assert (world.result(again.run_id), again.cwd) == ("echo:Help", str(world.project))


def test_the_keyboard_finds_its_way_in_a_long_run_of_which_little_is_drawn(world, page):
    script = """
        phase("All");
        for (let n = 0; n < 200; n++)
            await shell(`echo printed ${n}; ${n === 150 ? "sleep 0.03; exit 1" : ""}`, { label: `step ${n}` });
    """
    older = world.ended("return 1", name="older")
    page.goto(address(world, world.ended(script)))
    selected, press = page.get_by_role("treeitem", selected=True), page.keyboard.press
    expect(row(page, "step 0")).to_be_visible()
    assert page.get_by_role("treeitem").count() < 50

    press("g")
    expect(page.get_by_role("tree")).to_be_focused()
    press("End")
    expect(selected).to_contain_text("step 199")
    press("n")
    press("Enter")
    expect(page.locator("#reading")).to_have_text("printed 150")
    expect(selected).to_be_in_viewport()
    press("z")
    until(lambda: bar_of(selected) == pytest.approx((0.045, 0.955), abs=0.01))
    press("ArrowUp")
    expect(selected).to_contain_text("step 149")
    press("z")
    # It may have taken less than the narrowest zoom shows, so only its middle is known.
    until(lambda: sum(bar_of(selected)) / 2 == pytest.approx(0.5, abs=0.01))
    press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    press("ArrowLeft")
    press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    press("ArrowRight")
    press("/")
    page.keyboard.type("step 17")
    expect(page.get_by_role("treeitem")).to_have_count(12)
    press("Escape")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    press("]")
    expect(page.locator("h1")).to_have_text("older")
    assert page.url.endswith(older)


def test_a_graph_is_drawn_and_what_cannot_be_shown_says_why(world, page):
    body = command("grow", "echo more >> out.txt") + command("enough", "test $(wc -l < out.txt) = 2")
    run = world.ended(dot(f'{body} start -> grow -> enough -> grow \n enough -> exit [condition="outcome=succeeded"]'))
    damaged = world.ended("return 1", name="damaged")
    log = world.directory(damaged) / "events.jsonl"
    log.write_bytes(log.read_bytes().replace(b"run.moved", b"run.mowed"))

    page.goto(address(world, run, env={**world.env, "PATH": str(world.root)}))
    tab(page, "Graph").click()
    expect(page.locator("#sheet")).to_contain_text("sudo apt install graphviz")
    tab(page, "Timeline").click()
    row(page, "$ grow").last.click()
    tab(page, "Diff").click()
    expect(page.locator("#reading .line span")).to_have_text(["@@ -1 +1,2 @@", " more", "+more"])

    address(world)
    tab(page, "Graph").click()
    picture = page.locator("img.picture")
    until(lambda: picture.evaluate("(image) => image.naturalWidth"))
    assert "succeeded%2C%20visit%202" in picture.get_attribute("src")

    world.output("report", world.retried(run)[0], "-o", "report.html")
    with visitor(page.context.browser) as reader:
        reader.goto((world.project / "report.html").as_uri())
        row(reader, "$ grow").last.click()
        tab(reader, "Diff").click()
        expect(reader.locator("#reading .line span")).to_have_text(["@@ -1 +1,2 @@", " more", "+more"])
        tab(reader, "Graph").click()
        until(lambda: reader.locator("img.picture").evaluate("(image) => image.naturalWidth"))

    entries(page).filter(has_text="damaged").click()
    expect(page.locator("#blank")).to_contain_text("RUN_DAMAGED")
    expect(page.locator("h1")).to_have_text("damaged")
    expect(page.locator(".controls .button")).to_have_count(0)

    leave_run(world, "running")
    entries(page).filter(has_text="read-only").click()
    expect(page.locator("#blank")).to_contain_text("This run is read-only")
    expect(state(page)).to_have_text("Interrupted")
    expect(page.locator("#runs h2")).to_have_text(["Ended4"])


def test_a_child_is_drawn_under_the_parent_that_waits_for_it(world, page):
    child = Child("scout", "@hold scouting")
    task = json.dumps("\n".join(["Lead", child.start, child.get]))
    page.goto(address(world, world.launch(f'await agent({task}, {{ label: "lead", tools: ["agent"] }})')))
    expect(row(page, "lead")).to_have_attribute("data-state", "waiting_for_child")
    expect(row(page, "scout")).to_have_attribute("aria-level", "2")
    world.model.release("scouting")
    expect(state(page)).to_have_text("Completed")
    expect(row(page, "lead").locator(".bar.waiting")).to_be_visible()
    page.keyboard.press("c")
    expect(page.locator(".row.critical .name")).to_have_text(["lead", "scout"])


def test_a_completed_run_tells_of_the_failures_that_became_null_and_can_be_retried(world, page):
    script = """export const meta = { name: "lossy", description: "Loses one" };
        setTimeout(() => {}, 3600_000);
        return parallel([() => agent("Fine"), () => agent("Flaky\\n@fail 400 1")]);
    """
    page.goto(address(world, world.ended(script)))
    expect(page.locator("#asks")).to_contain_text("1 failure became null")
    expect(page.locator(".row.critical")).to_have_attribute("data-kind", "agent")
    click(page, "Retry")
    expect(row(page, "Fine")).to_have_attribute("data-state", "reused")
    assert world.result(page.url.rpartition("=")[2]) == ["echo:Fine", "echo:Flaky"]


def test_failed_tests_are_legible_and_run_again_and_a_long_plan_leaves_its_answers_in_sight(world, page):
    script = r"""
        const tests = await shell(args, { label: "tests" });
        if (tests.exitCode) throw new Error(tests.stdout);
        await checkpoint({ name: "plan", prompt: "A step.\n".repeat(60), context: { diff: "-old\n+new", files: 2 } });
    """
    run = world.ended(script, args=r"printf '\033[31mFAIL\033[0m\r\n50%%\r100%%'; test -e mended")
    page.goto(address(world, run))
    row(page, "tests").click()
    for place in "#reading", "#asks":
        expect(page.locator(place)).to_contain_text("FAIL 50% 100%")
        assert "\x1b" not in page.locator(place).text_content()

    world.write("mended", "")
    click(page, "Retry")
    page.get_by_role("dialog", name="Run tests again?").get_by_role("button", name="Run again").click()
    expect(page.locator(".context")).to_have_text("diff: -old +new files: 2")
    for width in 1366, 390:
        page.set_viewport_size({"width": width, "height": 700})
        expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)


def test_a_run_that_waits_for_its_provider_does_not_seem_to_be_at_work(world, page):
    script = """export const meta = { name: "piped", description: "Has two items" };
        await pipeline(["a", "b"], (item) => shell(`echo ${item}`, { label: "check" }));
        await agent("Go");
    """
    world.model.refuse = in_turn(refusing(429, retry_after=200))
    page.goto(address(world, world.launch(script)))
    expect(entries(page)).to_contain_text("Rate-limited")
    expect(entries(page).get_by_role("img", name="Waiting")).to_be_visible()
    expect(state(page)).to_have_text("Waiting")
    expect(row(page, "check").locator(".name")).to_have_text(["1 › stage-1 › $ check", "2 › stage-1 › $ check"])


def test_the_changes_of_a_command_say_when_their_author_is_unknown(world, page):
    one, other = world.gate("one"), world.gate("other")
    run = world.launch(f"""await withWorktree("w", () => Promise.all([
        shell({json.dumps(f"{one.command}; touch whose")}, {{ label: "one" }}),
        shell({json.dumps(other.command)}, {{ label: "other" }}),
    ]));""")
    other.reached()
    one.open()
    until(lambda: world.events(run, "worktree.committed"))
    other.open()
    world.result(run)

    page.goto(address(world, run))
    row(page, "one").click()
    tab(page, "Diff").click()

    expect(page.get_by_text("Shared: whose. It cannot be told which of these wrote that")).to_be_visible()


def test_the_cache_is_shown_for_the_run_and_for_a_fork_whose_transcript_begins_with_its_parents(world, serve, page):
    serve(Anthropic())
    run = world.ended(READ_AND_FORK)

    page.goto(address(world, run))
    expect(page.locator("#head .totals")).to_contain_text(
        re.compile(r"Tokens9\d(\.\d)?kAgents4Cache28\dk read, 9\d(\.\d)?k written, 74% hit rate")
    )
    row(page, "b #1").click()
    inspector = expect(page.locator("#inspector"))
    inspector.to_contain_text(re.compile(r"Cache9\d(\.\d)?k read, \d+ written, 99% hit rate"))
    inspector.to_contain_text(re.compile("Read this.*forked here, after reader #1.*Build b", re.DOTALL))

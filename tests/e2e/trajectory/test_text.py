"""Users' text stays text, live and in a report; and a report keeps secrets out."""

import json

from playwright.sync_api import expect

from tests.support.browser import address, row, tab
from tests.support.world import bash

MARKUP = "</script><!--<img src onerror=alert(1)><b>$style"

SCRIPT = """
    phase(args);
    log(args);
    const task = [args, WRITE, `@result ${JSON.stringify({ result: args })}`].join("\\n");
    await withWorktree("w", () => parallel("p", {
        one: () => agent(task, { label: `agent ${args}` }),
    }));
    await shell(`echo '${args}'`, { label: `shell ${args}` });
    await checkpoint({ name: "gate", prompt: args, context: { args } });
"""


def test_markup_stays_text_live_and_exported(world, page):
    write = json.dumps(bash(f"echo '{MARKUP}' > '<b>.html'"))
    run = world.launch(f"const WRITE = {write};{SCRIPT}", name=MARKUP, description=MARKUP, args=MARKUP)
    world.reaches(run, "awaiting_input")
    world.output("report", run[:8], "--output", "report.html")

    for url in address(world, run), (world.project / "report.html").as_uri():
        page.goto(url)

        def shows(place):
            expect(page.locator(place)).to_contain_text(MARKUP)
            expect(page.locator("body :is(b, img)")).to_have_count(0)

        for place in ("h1", ".byline", "#asks", "[data-kind=phase]", "[data-kind=agent]", "[data-kind=shell]"):
            shows(place)
        for title, texts in (
            ("agent <", ["Transcript", "Prompt", "Result", "Diff"]),
            ("shell <", ["Output", "Command"]),
        ):
            row(page, title).click()
            for text in texts:
                tab(page, text).click()
                expect(tab(page, text)).to_have_attribute("aria-selected", "true")
                shows("#reading")
        for name in ("Log", "Changes"):
            tab(page, name).click()
            expect(tab(page, name)).to_have_attribute("aria-selected", "true")
            shows("#sheet")
        expect(page.locator(".file header span")).to_have_text("<b>.html")
        expect(page.locator("button.button")).to_have_count(0 if url.startswith("file:") else 4)

        policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
        assert policy.startswith("default-src 'none'; script-src 'sha256-")
        assert "unsafe" not in policy


def test_a_report_names_variables_and_holds_no_secret(world, page):
    world.env["DEPLOY_TOKEN"] = "from-the-launcher"
    script = """
        await shell("true", { label: "deploy", env: { PASSWORD: "from-the-script", OTHER: args } });
        await withWorktree("w", () => shell("echo $DEPLOY_TOKEN | tee leak.txt", { label: "leak" }));
        await shell(`true ${"long ".repeat(5000)}`, { label: "long" });
    """
    run = world.ended(script, args="from-the-arguments")
    file = world.project / "report.html"
    world.output("report", run, "-o", file)
    assert "from-the-" not in file.read_text()
    assert file.read_text().count("long ") < 3400

    page.goto(file.as_uri())
    row(page, "deploy").click()
    expect(page.locator("#facts")).to_contain_text("PASSWORD, OTHER")
    row(page, "leak").click()
    expect(page.locator("#reading")).to_have_text("$DEPLOY_TOKEN")
    tab(page, "Diff").click()
    expect(page.locator("#reading .added")).to_contain_text("+$DEPLOY_TOKEN")

    for output in ("README.md", "nowhere/report.html"):
        assert world.ctl("report", run, "-o", output).stderr.startswith("INVALID_METADATA: ")
    assert world.lines("README.md") == ["A project."]
    assert world.ctl("report", "nothing", "-o", file).stderr.startswith("RUN_NOT_FOUND: ")

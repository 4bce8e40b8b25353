"""Replies and results are Markdown, and prompts are not, live and in a report."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import address, row, tab

REPLY = """\
# Findings

It is **not** *quite* done: a**2 + b**2 in **/node_modules/** and __init__.py.

3. Run `make`:

   ```sh
   make   **all**
     # twice
   ```
4. Check
   - the cache
   - the lock

| File | Lines |
|---|--:|
| `a\\|b.py` | 12 |
"""

HOSTILE = """\
<script>alert(1)</script><img src=x onerror=alert(1)>

[run](javascript:alert(1)) <javascript:alert(1)> [run](JAVA&#83;CRIPT:alert(1)) [data](data:text/html,x) [near](/rpc)

![pixel](http://127.0.0.1/pixel.png) [write](mailto:me@localhost)
"""


@pytest.fixture(params=["live", "report"])
def show(request, world, page):
    """Opens the transcript of an agent that was given a prompt, and ended with a reply."""

    def show(prompt, reply=""):
        run = world.ended("return agent(args, { label: 'writer' })", args=prompt)
        [file] = (world.directory(run) / "transcripts").iterdir()
        with file.open("a") as transcript:  # The scripted model's prose has only one line.
            print(json.dumps({"type": "message", "message": {"role": "assistant", "content": reply}}), file=transcript)
        if request.param == "report":
            world.output("report", run, "-o", "report.html")
        page.goto(address(world, run) if request.param == "live" else (world.project / "report.html").as_uri())
        row(page, "writer").click()
        expect(page.locator("#reading .speaker").first).to_have_text("Task")

    return show


def answering(text):
    return f"@result {json.dumps({'result': text})}"


def test_a_reply_has_lists_tables_and_code_and_its_prompt_is_exact(show, page):
    prompt = f"  Report:\n\n{REPLY}\n## Agent\n\n```\nnever closed \\* &amp;"
    show(prompt, REPLY)

    reading = page.locator("#reading")
    assert reading.locator(".speaker.task + p").first.text_content() == prompt
    expect(reading.locator(".speaker")).to_have_text(["Task", "Agent", "Agent"])
    expect(reading.locator("h3:not(.speaker)")).to_have_text(["Findings"])
    assert_is_rendered(reading)
    tab(page, "Prompt").click()
    assert reading.locator("pre.plain").text_content() == prompt
    tab(page, "System").click()
    expect(tab(page, "System")).to_have_attribute("aria-selected", "true")
    expect(reading.locator("pre.plain")).not_to_contain_text("Findings")


def test_results_are_markdown(show, page):
    show(answering(REPLY))

    tab(page, "Result").last.click()
    assert_is_rendered(page.locator("#reading"))
    tab(page, "Result").first.click()
    assert_is_rendered(page.locator("#sheet"))


def assert_is_rendered(place):
    expect(place.locator("th")).to_have_text(["File", "Lines"])
    expect(place.locator("td")).to_have_text(["a|b.py", "12"])
    expect(place.locator("td").last).to_have_css("text-align", "right")
    expect(place.locator("ol")).to_have_attribute("start", "3")
    expect(place.locator("ol > li > ul > li")).to_have_text(["the cache", "the lock"])
    assert place.locator("li > pre").text_content() == "make   **all**\n  # twice\n"
    sentence = place.locator("p:has(em)")
    expect(sentence).to_have_text("It is not quite done: a**2 + b**2 in **/node_modules/** and __init__.py.")
    expect(sentence.locator("strong")).to_have_text("not")


def test_hostile_markdown_runs_and_loads_nothing(show, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    show(answering(HOSTILE))

    tab(page, "Result").last.click()
    reading = page.locator("#reading")
    expect(reading.locator("a")).to_have_text(["pixel", "write"])
    links = reading.locator("a").evaluate_all("(links) => links.map((link) => [link.href, link.target, link.rel])")
    assert links == [[url, "_blank", "noreferrer"] for url in ("http://127.0.0.1/pixel.png", "mailto:me@localhost")]
    expect(reading.locator(":not(.prose, p, a)")).to_have_count(0)
    expect(reading).to_contain_text(HOSTILE.splitlines()[0])
    expect(reading).to_contain_text("[run](javascript:alert(1)) <javascript:alert(1)>")
    assert not [url for url in requests if "pixel" in url]

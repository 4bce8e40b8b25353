"""What a report holds."""

import base64
import json
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.support.reports import report


def test_a_retry_has_the_transcripts_of_what_it_reused(world):
    script = """
        const writer = agent.create({ name: "writer" });
        await writer.send("draft");
        await writer.send("polish");
        await agent("review");
    """
    retry = world.retry(world.ended(f"{script} throw new Error('late')"), script=script)
    world.result(retry)

    timeline, answers = report(world, retry)
    assert all(lane["reusedFrom"] for lane in timeline["lanes"])
    transcripts = [answers[f"transcript {lane['id']}"]["result"]["elements"] for lane in timeline["lanes"]]
    tasks = [[task[2] for heading, task in pairwise(each) if heading[2] == "Task"] for each in transcripts]
    assert tasks == [["draft", "polish"]] * 2 + [["review"]]


@pytest.mark.cold
def test_a_conversation_is_read_once_however_many_turns_it_has(world):
    script = """
        const writer = agent.create({ name: "writer" });
        for (const text of args) await writer.send(text);
    """
    run = world.ended(script, args=["first", *["next"] * 7])
    [file] = (world.directory(run) / "transcripts").iterdir()
    file.write_text(json.dumps({"type": "custom_message", "content": "word " * 400_000}))
    world.stop_daemon()  # what a child has read counts as its parent's once it ends
    world.output("daemon", "start")

    before = world.daemon.io_counters().read_chars
    timeline, _ = report(world, run)
    assert len(timeline["lanes"]) == 8
    assert world.daemon.io_counters().read_chars - before < 2 * file.stat().st_size


def test_the_launchers_secrets_are_concealed_though_the_exporter_lacks_them(world):
    secrets = {"API_KEY": "hush-of-the-launcher", "PRIVATE_KEY": 'hush-first-line\nhush-"second"-line'}
    script = """
        const key = (await shell("printf %s $API_KEY")).stdout;
        await shell(`true --header ${"x".repeat(32)} ${key}`);
        await withWorktree("w", () => shell('echo "$PRIVATE_KEY" > key.pem'));
        await agent(`@result ${JSON.stringify({ result: await shell("printenv PRIVATE_KEY") })}`);
        await checkpoint({ name: "go", prompt: key, context: {} });
    """
    run = world.launch(script, context=replace(world.context(), env=world.env | secrets))
    world.reaches(run, "awaiting_input")

    timeline, answers = report(world, run, env=world.env | {"API_KEY": "a-newer-one"})
    assert "hush" not in str([timeline, answers])
    assert timeline["lanes"][1]["title"].endswith("x $API_KEY…")
    [worktree] = answers["diff @w"]["result"]["worktrees"]
    assert base64.b64decode(worktree["patchBase64"]).endswith(b"\n+$PRIVATE_KEY\n+$PRIVATE_KEY\n")


def test_markdown_neither_splits_nor_spells_out_a_secret(world):
    world.env |= {"API_KEY": "hush-*starred*-hush", "DEPLOY_TOKEN": "hush_escaped"}
    run = world.ended("return args", args="- hush-*starred*-hush\n- hush\\_escaped\n- <https://me:hush@127.0.0.1/>")

    _, answers = report(world, run)
    rendered = str(answers["result "]["result"]["elements"])
    assert all(name in rendered for name in ("$API_KEY", "$DEPLOY_TOKEN", "$PASSWORD"))
    assert "hush" not in str(answers)

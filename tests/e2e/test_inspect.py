"""`inspect` and `transcript`."""

import json
from datetime import datetime
from pathlib import Path

import msgspec


def test_inspect_groups_this_folders_runs_by_session_and_leads_to_their_transcripts(world):
    in_pi = msgspec.structs.replace(world.context(), session_id="session-one")
    good = world.ended("return agent('say \\x1b[31mred', {label: 'Painter \\x1b[2J'})", context=in_pi)
    bad = world.ended("await shell('true'); await shell('sleep 9', {timeoutMs: 1})")
    world.ended("return 1", context=world.context(cwd=world.write("below/x", "").parent))

    every = json.loads(world.output("inspect", "--json"))
    assert [(each["sessionId"], len(each["runs"])) for each in every["sessions"]] == [("cli", 1), ("session-one", 1)]
    [failed] = every["sessions"][0]["runs"]
    assert (failed["runId"], failed["error"]["code"]) == (bad, "SHELL_FAILED")
    assert (len(failed["replayablePaths"]), failed["incompletePaths"]) == (1, [failed["failedAt"]])
    assert datetime.fromisoformat(failed["createdAt"]) <= datetime.fromisoformat(failed["terminalAt"])
    assert json.loads(world.output("inspect", "session-", "--json")) == every["sessions"][1]
    assert [row.split()[1] for row in world.output("inspect", "--summary").splitlines()] == ["RUN", bad[:8], good[:8]]
    assert [row.split()[1] for row in world.output("inspect", "--failed").splitlines()] == ["RUN", bad[:8]]
    assert world.ctl("inspect", "other").stderr.startswith("RUN_NOT_FOUND")

    shown = world.output("inspect")
    [file] = [line.strip() for line in shown.splitlines() if line.endswith(".jsonl")]
    said = world.output("transcript", file)
    assert said.startswith("## Task\n\nsay \ufffd[31mred") and "## Agent" in said
    assert "\x1b" not in shown + said
    assert {world.output("transcript", good[:8], *agent) for agent in ([], ["1"], ["paint"])} == {said}
    assert world.ctl("transcript", good, "2").stderr.startswith("UNKNOWN_AGENT_TYPE")
    assert Path(failed["artifacts"]["workflowPath"]).read_text().startswith("await shell")


def test_a_damaged_run_hides_no_other(world):
    damaged, sound = world.ended("return 1"), world.ended("return 2")
    log = world.directory(damaged) / "events.jsonl"
    world.stop_daemon()
    log.write_bytes(log.read_bytes().replace(b"run.created", b"run.crated", 1))

    assert {run["runId"] for run in json.loads(world.output("inspect", "cli", "--json"))["runs"]} == {damaged, sound}


def test_transcript_says_when_a_file_is_not_one(world):
    for file, fault in [("README.md", "not a Pi session file"), ("missing", "is not a file"), (".", "is not a file")]:
        done = world.ctl("transcript", file)
        assert done.returncode == 1 and done.stderr.startswith("INVALID_REQUEST") and fault in done.stderr


def test_inspect_and_status_show_the_budgets_use_and_the_warnings(world):
    run = world.ended(
        "await agent('one', { role: 'scout', retry: 1 }); await agent('two');",
        budget={"agentLaunches": {"hard": 1}, "tokens": {"soft": 100, "hard": 1000}},
    )
    assert "agentLaunches: 1 of 1 (100%), used up" in world.output("inspect")

    world.resume(run, budget={"agentLaunches": None, "tokens": {"soft": 200}}, auto_approve=True)
    world.result(run)

    for shown in (world.output("inspect"), world.output("status", run)):
        assert "tokens: 220 of 1,000 (22%), soft 200, past the soft limit" in shown and "version 2" in shown
        assert "did you mean `retries`" in shown and "agentLaunches" not in shown
    assert "(completed, scripted/echo:off, " in world.output("inspect")
    [summary] = json.loads(world.output("inspect", "cli", "--json"))["runs"]
    assert [agent.get("role") for agent in summary["agents"]] == ["scout", None]

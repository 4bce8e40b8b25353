"""The runs that pi-extensible-workflows left in the store."""

import json
import shutil
import time

from piewf_protocol.methods import List
from tests.support.legacy import fingerprint, leave_run


def listed(engine, *flags):
    return {run["runId"]: run for run in json.loads(engine.output("list", "--json", *flags))}


def test_they_can_be_looked_at_and_nothing_changes_a_byte_of_them(engine):
    error = {"code": "AGENT_FAILED", "message": "It gave up \x1b[2J", "failedAt": "agent/review"}
    done, failed, killed = leave_run(engine), leave_run(engine, "failed", error=error), leave_run(engine, "running")
    torn, alien = leave_run(engine), leave_run(engine, agents="none")
    engine.write(torn / "state.json", '{"id": "')
    shutil.copytree(done, done.with_name(f".{done.name}.7.tmp"))
    before = fingerprint(done.parent)
    engine.settings({"retention": {"olderThanDays": 1}})
    own = engine.ended("return 1")

    runs = listed(engine, "--all")
    assert {run_id: (run["state"], run.get("legacy")) for run_id, run in runs.items()} == {
        own: ("completed", None),
        done.name: ("completed", True),
        failed.name: ("failed", True),
        killed.name: ("interrupted", True),
        torn.name: ("failed", True),
        alien.name: ("failed", True),
    }
    assert runs[done.name]["usage"] == {"tokens": 1000, "costUsd": 0.25, "durationMs": 60_000, "agentLaunches": 1}
    assert "completed (read-only)" in engine.output("list")
    assert [run.run_id for run in engine.call(List())] == [own]
    for damaged in (torn, alien):
        assert engine.ctl("status", damaged.name).stderr.startswith(f"RUN_DAMAGED: {damaged}/state.json")
    assert engine.ctl("resume", torn.name).stderr.startswith("RESUME_INCOMPATIBLE")

    status = json.loads(engine.output("status", failed.name[:8], "--json"))
    assert (status["failedAt"], status["agents"][0]["model"]) == ("agent/review", "acme/large:low")
    assert engine.status(killed.name).agents[0].state == "cancelled"
    [summary] = json.loads(engine.output("inspect", "old", "--json", "--failed"))["runs"]
    assert (summary["createdAt"], summary["replayablePaths"], summary["incompletePaths"]) == (
        "2020-01-01T10:00:00.000Z",
        ["shell/1"],
        ["agent/review"],
    )
    shown = [engine.output(*words) for words in (["inspect"], ["why", failed.name], ["watch", failed.name])]
    assert all("It gave up" in each and "\x1b" not in each for each in shown)
    assert engine.output("transcript", done.name[:8], "reviewer") == "## Task\n\nReview the parser"

    for words in (["resume", killed.name], ["retry", failed.name], ["stop", killed.name], ["delete", done.name]):
        refused = engine.ctl(*words)
        assert refused.returncode == 1 and refused.stderr.startswith("RESUME_INCOMPATIBLE: pi-extensible-workflows")
    relaunch = refused.stderr.partition("script again: ")[2]
    assert engine.obey(relaunch) == """{"it's":1}"""
    assert json.loads(engine.output("doctor", "cleanup", "--older-than-days", 1, "--yes", "--json")) == []
    assert fingerprint(done.parent) == before


def test_they_are_read_once_and_again_only_when_their_folders_change(engine):
    assert listed(engine) == {}
    first = leave_run(engine)
    assert listed(engine)[first.name]["workflowName"] == "old review"

    # An edit in place leaves the folder's time alone, so only a second reading could show it.
    state = first / "state.json"
    state.write_text(state.read_text().replace("old review", "renamed"))
    engine.stop_daemon()
    assert listed(engine)[first.name] == listed(engine, "--all")[first.name]
    assert listed(engine)[first.name]["workflowName"] == "old review"
    state.rename(first / "state.json.tmp").rename(state)
    assert listed(engine)[first.name]["workflowName"] == "renamed"

    beside, apart = leave_run(engine, day=2), leave_run(engine, session="later", day=3)
    assert list(listed(engine)) == [apart.name, beside.name, first.name]
    assert [run.run_id for run in engine.call(List(limit=1, legacy=True))] == [apart.name]
    assert engine.status(leave_run(engine, session="later").name[:8]).state == "completed"
    shutil.rmtree(beside)
    assert beside.name not in listed(engine)


def test_one_whose_pi_is_still_open_is_running_until_that_pi_ends(engine):
    run, pi = leave_run(engine, "running"), engine.spawn("60", program="sleep")
    engine.write(run.parent / "owner.json", {"pid": pi.pid, "token": "t", "startedAt": time.time() * 1000})
    assert listed(engine)[run.name]["state"] == "running"
    assert "use /workflow there" in engine.output("why", run.name)

    pi.kill()
    pi.wait()
    assert listed(engine)[run.name]["state"] == "interrupted"

"""The runs that pi-extensible-workflows left in the store."""

import json
import shutil
import time

import pytest

from piewf_protocol.methods import GetGlances, GetTimeline, List
from tests.support.legacy import fingerprint, leave_run
from tests.support.world import refusal

pytestmark = pytest.mark.cold


def listed(world, *flags):
    return {run["runId"]: run for run in json.loads(world.output("list", "--json", *flags))}


def test_they_can_be_looked_at_and_nothing_changes_a_byte_of_them(world):
    error = {"code": "AGENT_FAILED", "message": "It gave up \x1b[2J", "failedAt": "agent/review"}
    done, failed, killed = leave_run(world), leave_run(world, "failed", error=error), leave_run(world, "running")
    torn, alien = leave_run(world), leave_run(world, agents="none")
    world.write(torn / "state.json", '{"id": "')
    shutil.copytree(done, done.with_name(f".{done.name}.7.tmp"))
    before = fingerprint(done.parent)
    world.settings({"retention": {"olderThanDays": 1}})
    own = world.ended("return 1")

    runs = listed(world, "--all")
    assert {run_id: (run["state"], run.get("legacy")) for run_id, run in runs.items()} == {
        own: ("completed", None),
        done.name: ("completed", True),
        failed.name: ("failed", True),
        killed.name: ("interrupted", True),
        torn.name: ("failed", True),
        alien.name: ("failed", True),
    }
    assert runs[done.name]["usage"] == {"tokens": 1000, "costUsd": 0.25, "durationMs": 60_000, "agentLaunches": 1}
    assert "completed (read-only)" in world.output("list")
    assert [run.run_id for run in world.call(List())] == [own]
    for damaged in (torn, alien):
        assert world.ctl("status", damaged.name).stderr.startswith(f"RUN_DAMAGED: {damaged}/state.json")
    assert world.ctl("resume", torn.name).stderr.startswith("RESUME_INCOMPATIBLE")

    status = json.loads(world.output("status", failed.name[:8], "--json"))
    assert (status["failedAt"], status["agents"][0]["model"]) == ("agent/review", "acme/large:low")
    assert world.status(killed.name).agents[0].state == "cancelled"
    [summary] = json.loads(world.output("inspect", "old", "--json", "--failed"))["runs"]
    assert (summary["createdAt"], summary["replayablePaths"], summary["incompletePaths"]) == (
        "2020-01-01T10:00:00.000Z",
        ["shell/1"],
        ["agent/review"],
    )
    shown = [world.output(*words) for words in (["inspect"], ["why", failed.name], ["watch", failed.name])]
    assert all("It gave up" in each and "\x1b" not in each for each in shown)
    assert world.output("transcript", done.name[:8], "reviewer") == "## Task\n\nReview the parser"

    for words in (["resume", killed.name], ["retry", failed.name], ["stop", killed.name], ["delete", done.name]):
        refused = world.ctl(*words)
        assert refused.returncode == 1 and refused.stderr.startswith("RESUME_INCOMPATIBLE: pi-extensible-workflows")
    relaunch = refused.stderr.partition("anew: ")[2]
    assert world.obey(relaunch) == """{"it's":1}"""
    assert json.loads(world.output("doctor", "cleanup", "--older-than-days", 1, "--yes", "--json")) == []
    assert fingerprint(done.parent) == before


def test_they_are_read_once_and_again_only_when_their_folders_change(world):
    assert listed(world) == {}
    first = leave_run(world)
    assert listed(world)[first.name]["workflowName"] == "old review"

    # An edit in place leaves the folder's time alone, so only a second reading could show it.
    state = first / "state.json"
    state.write_text(state.read_text().replace("old review", "renamed"))
    world.stop_daemon()
    assert listed(world)[first.name] == listed(world, "--all")[first.name]
    assert listed(world)[first.name]["workflowName"] == "old review"
    state.rename(first / "state.json.tmp").rename(state)
    assert listed(world)[first.name]["workflowName"] == "renamed"

    beside, apart = leave_run(world, day=2), leave_run(world, session="later", day=3)
    assert list(listed(world)) == [apart.name, beside.name, first.name]
    assert [run.run_id for run in world.call(List(limit=1, legacy=True))] == [apart.name]
    assert world.status(leave_run(world, session="later").name[:8]).state == "completed"
    shutil.rmtree(beside)
    assert beside.name not in listed(world)


def test_asking_again_and_again_reads_no_journal_and_writes_nothing(world):
    run, torn = leave_run(world), leave_run(world)
    world.write(torn / "state.json", "{")
    journal = world.write(run / "journal.json", {"completed": {"shell/1": "x" * 10_000_000}})
    world.output("daemon", "start")

    before = world.daemon.io_counters().read_chars
    assert len(world.call(GetGlances())) == 2
    assert refusal(world.call, GetTimeline(run_id=run.name)).code == "RESUME_INCOMPATIBLE"
    assert world.daemon.io_counters().read_chars - before < journal.stat().st_size

    index = fingerprint(world.store)
    assert len(world.call(GetGlances())) == 2
    assert fingerprint(world.store) == index


def test_one_whose_pi_is_still_open_is_running_until_that_pi_ends(world):
    run, pi = leave_run(world, "running"), world.spawn("60", program="sleep")
    world.write(run.parent / "owner.json", {"pid": pi.pid, "token": "t", "startedAt": time.time() * 1000})
    assert listed(world)[run.name]["state"] == "running"
    assert "use /workflow there" in world.output("why", run.name)

    pi.kill()
    pi.wait()
    assert listed(world)[run.name]["state"] == "interrupted"

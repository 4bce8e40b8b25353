"""What a release stored opens, whole, in every later one."""

import json
import os
import shutil

import pytest

from piewf_protocol.events import FORMAT
from piewf_protocol.methods import List
from tests.support.dumps import Dump
from tests.support.world import REPOSITORY

pytestmark = pytest.mark.cold

STORES = sorted(path.parent for path in (REPOSITORY / "tests" / "stores").glob("*/expected.json"))


@pytest.fixture(params=STORES, ids=lambda store: store.name)
def expected(request, world):
    shutil.copytree(request.param / "projects", world.store / "projects")
    return json.loads((request.param / "expected.json").read_text())


def named(expected, name):
    return next(run for run, facts in expected.items() if facts["workflowName"] == name)


def test_there_is_a_store_for_the_present_format():
    assert f"format-{FORMAT}" in [store.name for store in STORES]


def test_every_run_is_listed_and_read_as_it_was(world, expected):
    assert {run.run_id for run in world.call(List())} == expected.keys()
    for run, facts in expected.items():
        status = json.loads(world.output("status", run, "--json"))
        was_active = facts["state"] == "paused"  # its environment was never in the store
        assert status["state"] == ("interrupted" if was_active else facts["state"])
        assert status["usage"].items() >= facts["usage"].items()
        assert len(world.events(run)) == facts["events"] + 2 * was_active
    assert world.result(named(expected, "edited")) == "echo:x"


def test_its_runs_go_on_and_pay_for_nothing_twice(world, expected):
    asking, exhausted, failed = (named(expected, name) for name in ("asking", "exhausted", "failed"))

    world.resume(asking, auto_approve=True)
    assert world.result(asking) == ["echo:first", 13893, "approved"]

    world.respond(exhausted, proposal_id=world.status(exhausted).waiting_on[0].proposal_id, approved=True)
    assert world.result(exhausted) == "done"

    world.env["FIXED"] = "yes"
    assert world.result(world.retry(failed, rerun=["gate"])) == {"good": {"result": "echo:good"}}
    assert [(request.task.split("\n")[0], request.turn) for request in world.model.requests] == [("two turns", 1)]


def test_every_run_can_be_dumped(world, expected):
    for run, facts in expected.items():
        dump = Dump(world, run)
        assert dump.json("run.json")["workflow_slug"] == facts["workflowName"] and dump.within("nodes")


def test_the_runs_of_pi_extensible_workflows_in_the_same_store_are_left_alone(world):
    ours = world.ended("return 1")
    theirs = world.directory(ours).with_name("7c9e6679-7425-40de-944b-e07fc1f90ae7")
    state = world.write(theirs / "state.json", {"id": theirs.name, "state": "running", "cwd": str(world.project)})
    os.utime(state, (0, 0))
    world.stop_daemon()
    for index in world.store.glob("index.sqlite*"):
        index.unlink()

    assert [run["runId"] for run in json.loads(world.output("list", "--all", "--json"))] == [ours, theirs.name]
    assert world.ctl("resume", theirs.name).stderr.startswith("RESUME_INCOMPATIBLE")
    world.output("doctor", "cleanup", "--yes")
    assert list(theirs.iterdir()) == [state]

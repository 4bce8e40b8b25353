"""What a release stored opens, whole, in every later one."""

import json
import os
import shutil

import pytest

from piewf_protocol.events import FORMAT
from piewf_protocol.methods import List
from tests.stores.make import LIMITED, RETRO, retry_of
from tests.support.dumps import Dump
from tests.support.world import REPOSITORY

pytestmark = pytest.mark.cold

STORES = sorted(path.parent for path in (REPOSITORY / "tests" / "stores").glob("*/expected.json"))


def over(stores):
    return pytest.mark.parametrize("expected", stores, indirect=True, ids=lambda store: store.name)


every_store = over(STORES)
of_every_state = over([store for store in STORES if store.name[-1].isdigit()])
with_policies = over([store for store in STORES if store.name.endswith("-policies")])


@pytest.fixture
def expected(request, world):
    shutil.copytree(request.param / "projects", world.store / "projects")
    return json.loads((request.param / "expected.json").read_text())


def named(expected, name):
    return next(run for run, facts in expected.items() if facts["workflowName"] == name)


def test_there_is_a_store_for_the_present_format():
    assert f"format-{FORMAT}" in [store.name for store in STORES]


@every_store
def test_every_run_is_listed_and_read_as_it_was(world, expected):
    assert {run.run_id for run in world.call(List())} == expected.keys()
    for run, facts in expected.items():
        status = json.loads(world.output("status", run, "--json"))
        was_active = facts["state"] in ("paused", "awaiting_input")  # its environment was never in the store
        assert status["state"] == ("interrupted" if was_active else facts["state"])
        assert status["usage"].items() >= facts["usage"].items()
        assert len(world.events(run)) == facts["events"] + 2 * was_active


@of_every_state
def test_a_finished_runs_result_is_read(world, expected):
    assert world.result(named(expected, "edited")) == "echo:x"


@of_every_state
def test_its_runs_go_on_and_pay_for_nothing_twice(world, expected):
    asking, exhausted, failed = (named(expected, name) for name in ("asking", "exhausted", "failed"))

    world.resume(asking, auto_approve=True)
    assert world.result(asking) == ["echo:first", 13893, "approved"]

    world.respond(exhausted, proposal_id=world.status(exhausted).waiting_on[0].proposal_id, approved=True)
    assert world.result(exhausted) == "done"

    world.env["FIXED"] = "yes"
    assert world.result(world.retry(failed, rerun=["gate"])) == {"good": {"result": "echo:good"}}
    assert [(request.task.split("\n")[0], request.turn) for request in world.model.requests] == [("two turns", 1)]


@with_policies
def test_a_graph_at_a_human_gate_goes_on_and_repeats_neither_its_agent_nor_its_hooks(world, expected):
    world.resume(gated := named(expected, "gated"), auto_approve=True)

    assert world.result(gated) == {"status": "succeeded", "path": ["start", "plan", "ask", "exit"]}
    assert world.model.requests == [] and world.lines(world.root / "home" / "hooks") == []


@with_policies
def test_a_graphs_retry_reuses_what_its_own_version_did(world, expected):
    run = named(expected, "superseded")

    assert retry_of(world, run, "superseded") == expected[run]["retry"]
    assert world.model.requests == [] and not (world.root / "home" / "built").exists()
    assert world.lines(world.root / "home" / "hooks") == ["sandbox_ready"]


@with_policies
def test_the_retry_of_a_script_with_timers_reuses_what_its_own_version_did(world, expected):
    run = named(expected, "timers")

    assert retry_of(world, run, "timers") == expected[run]["retry"]
    assert world.tasks == ["after"]


@over([store for store in STORES if store.name.endswith("-nested")])
def test_a_retry_inside_a_saved_script_goes_on_with_its_race_as_it_came_out(world, expected):
    [retry] = (run for run, facts in expected.items() if facts["state"] == "awaiting_input")

    world.resume(retry, auto_approve=True)

    assert world.result(retry) == ["echo:after 0 uick", "echo:after 1 slow"]
    assert world.model.requests == []


@with_policies
def test_a_retro_is_read(world, expected):
    run = named(expected, "reviewed")

    assert (
        world.result(run) == "echo:work"
        and Dump(world, run).json("retro.json").items()
        >= {"intent": RETRO["intent"], "outcome": RETRO["outcome"]}.items()
    )


@every_store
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


@over([store for store in STORES if store.name.endswith("-turns")])
def test_agents_with_max_turns_are_recovered_and_reused_by_each_retry(world, expected):
    world.resume(run := named(expected, "limited"), auto_approve=True)
    assert world.result(run) == ["echo:one", "echo:two", "approved"]

    for edit in ("// Edited.", "// Edited again."):
        run = world.retry(run, script=LIMITED + edit, rerun=["ship"], auto_approve=True)
        assert world.result(run) == ["echo:one", "echo:two", "approved"]
    assert world.model.requests == []

"""The retro. A run's goal is in its prompt, and so is where these tests give the scripted model its directives."""

import json
from pathlib import Path

from tests.support.dumps import Dump
from tests.support.retros import ANSWER, NARRATIVE, retros
from tests.support.world import bash


def test_a_scripts_retro_is_told_of_and_dumped(world):
    script = f'await withWorktree("w", () => agent({json.dumps(bash("echo one > notes"))}, {{ label: "write" }}));'
    script += 'return (await shell("echo FAILED test_sum; false", { label: "test" })).exitCode'

    run = world.ended(script, retro=True, description=ANSWER)

    (request,) = retros(world)
    assert list(request.tools) == ["workflow_result"] and "FAILED test_sum" in request.task
    waited = world.ctl("wait", run)
    text = Path(waited.stderr.partition("The retro is in ")[2].splitlines()[0]).read_text()
    assert waited.stdout == "1\n" and "- **Tool failure, at test.** A test failed." in text
    assert world.status(run).usage.agent_launches == 2 and not world.status(run).warnings

    dump = Dump(world, run)
    retro = dump.json("retro.json")
    assert retro.items() >= NARRATIVE.items() and dump.json("retro/response.md") == NARRATIVE
    assert [(each["stage_id"], each["status"]) for each in retro["stages"]] == [("write", "success"), ("test", "fail")]
    assert retro["stats"].items() >= {"files_touched": ["notes"], "stages_completed": 1, "stages_failed": 1}.items()
    assert retro["stats"]["total_billing_usd_micros"] == retro["stages"][0]["billing_usd_micros"] > 0
    assert dump.text("retro/prompt.md") == request.task and dump.within("nodes") == ["test", "write"]
    assert dump.json("retro/status.json")["outcome"] == "success"
    assert dump.json("retro/provider_used.json") == dump.json("nodes/write/provider_used.json")


def test_a_retro_that_cannot_be_had_leaves_the_run_as_it_was(world):
    script = 'return (await shell("echo 1")).stdout'
    runs = {
        "RESULT_INVALID": world.ended(script, retro=True),
        "AGENT_FAILED": world.ended(script, retro=True, description="@fail 400 99"),
        "BUDGET_EXHAUSTED": world.ended(script, retro=True, budget={"agentLaunches": {"hard": 0}}),
    }
    world.env["PATH"] = "/usr/bin:/bin"
    runs["PI_UNAVAILABLE"] = world.ended(script, retro=True)

    for code, run in runs.items():
        status, dump = world.status(run), Dump(world, run)
        assert (world.result(run), status.retro_path) == ("1\n", None) and code in status.warnings[0]
        assert dump.json("retro/status.json")["outcome"] == "failure"
        assert (dump.json("retro.json")["stats"]["stages_completed"], dump.json("retro.json")["intent"]) == (1, None)

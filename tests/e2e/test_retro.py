"""The retro. A run's goal is in its prompt, and so is where these tests give the scripted model its directives."""

import json
import shutil
from pathlib import Path

import pytest

from piewf_protocol.methods import Draw, Stop
from tests.support.dumps import Dump
from tests.support.graphs import command, configured
from tests.support.world import alive, bash, until

NARRATIVE = {
    "smoothness": "bumpy",
    "intent": "Keep notes.",
    "outcome": "They are kept.",
    "learnings": [{"category": "repo", "text": "The tests are slow."}],
    "friction_points": [{"kind": "tool_failure", "description": "A test failed.", "stage_id": "test"}],
    "open_items": [],
}
ANSWER = f"@result {json.dumps(NARRATIVE)}"


def retros(world):
    return [request for request in world.model.requests if request.task.startswith("Write the retrospective")]


def test_a_graphs_configuration_asks_for_a_retro(world):
    graph = command("write", "echo one > notes") + command("test", "echo FAILED test_sum; false")
    launch = configured(world, graph + "start -> write -> test -> exit", "[run.execution]\nretros = true")

    run = world.ended(None, **launch, goal=f"Keep notes\n{ANSWER}")

    retro = Dump(world, run).json("retro.json")
    assert retro["goal"].startswith("Keep notes") and retro["smoothness"] == "bumpy"
    assert [(each["stage_id"], each["files_touched"]) for each in retro["stages"]] == [
        ("start", []),
        ("write", ["notes"]),
        ("test", []),
    ]
    assert "FAILED test_sum" in retro["stages"][2]["failure_reason"]
    assert world.result(run)["path"][-1] == "exit" and world.call(Draw(run_id=run)).dot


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


def test_a_failed_run_ends_its_work_first_and_a_retry_has_a_retro_of_its_own(world, gate):
    script = f"""
        shell({json.dumps(gate.command)});
        const waited = shell("until [ -e fail ]; do sleep 0.02; done");
        checkpoint({{ name: "ship", prompt: "Ship?", context: null }});
        await waited;
        throw new Error("no good");
    """
    run = world.launch(script, retro=True, description=f"@hold retro\n{ANSWER}")
    pid = gate.reached()
    world.reaches(run, "awaiting_input")
    world.write("fail", "")
    until(lambda: retros(world))

    assert not alive(pid) and world.status(run).state == "running"
    world.model.release("retro")
    result = world.wait(run)
    assert (result.state, result.error.code) == ("failed", "SCRIPT_ERROR") and "no good" in retros(world)[0].task
    plan = world.plan(run)
    assert "retro" not in str([plan.reused, plan.rerun, plan.unreached, result.diagnostics.retry.completed_paths])

    second, _ = world.retried(run)
    assert len(retros(world)) == 2 and world.wait(second).retro_path


def test_a_retro_is_recovered_without_the_program_and_is_paid_for_once(world):
    run = world.launch('return await agent("work")', retro=True, description=f"@say Hm.\n@hold retro\n{ANSWER}")
    until(lambda: len(retros(world)) == 2)

    world.crash()
    world.model.release("retro")

    assert world.result(run) == "echo:work"
    assert [request.turn for request in retros(world)] == [0, 1, 1] and world.tasks.count("work") == 1
    assert Dump(world, run).json("retro.json")["smoothness"] == "bumpy"


@pytest.mark.cold
def test_neither_a_stop_nor_a_reboot_during_the_retro_costs_the_result(world):
    stopped, rebooted = (world.launch(f"return {n}", retro=True, description="@hold retro") for n in (1, 2))
    until(lambda: len(retros(world)) == 2)

    world.call(Stop(run_id=stopped))
    world.stop_daemon()
    for each in (world.root / "run").iterdir():
        shutil.rmtree(each)

    assert (world.result(stopped), world.result(rebooted)) == (1, 2)
    assert Dump(world, stopped).json("retro/status.json")["failure_reason"] == "It was cut short."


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


@pytest.mark.cold
def test_a_dry_run_simulates_its_retro(world):
    script = world.write("work.js", 'return await agent("work")')
    world.env["PATH"] = "/usr/bin:/bin"

    done = world.ctl("run", script, "--dry-run", "--retro")

    assert done.returncode == 0 and "The retro is in " in done.stderr, done.stderr
    assert not world.model.requests


def test_the_prompt_of_a_long_run_is_bounded_and_keeps_its_trouble(world):
    script = "for (let n = 0; n < 100; n++) await shell(`seq 2000; test ${n} != 3`, { label: `step${n}` })"

    world.ended(script, retro=True, description=ANSWER)

    (request,) = retros(world)
    assert "(80 of 100" in request.task and len(request.task) < 100_000
    assert [f'"step{n}"' in request.task for n in (2, 3, 99)] == [False, True, True]

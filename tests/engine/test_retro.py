"""The retro. A run's goal is in its prompt, and so is where these tests give the scripted model its directives."""

import json
import shutil

from piewf_protocol.methods import Draw, Stop
from tests.support.dumps import Dump
from tests.support.graphs import command, configured
from tests.support.retros import ANSWER, retros
from tests.support.world import alive, until


def test_a_graphs_configuration_asks_for_a_retro(engine):
    graph = command("write", "echo one > notes") + command("test", "echo FAILED test_sum; false")
    launch = configured(engine, graph + "start -> write -> test -> exit", "[run.execution]\nretros = true")

    run = engine.ended(None, **launch, goal=f"Keep notes\n{ANSWER}")

    retro = Dump(engine, run).json("retro.json")
    assert retro["goal"].startswith("Keep notes") and retro["smoothness"] == "bumpy"
    assert [(each["stage_id"], each["files_touched"]) for each in retro["stages"]] == [
        ("start", []),
        ("write", ["notes"]),
        ("test", []),
    ]
    assert "FAILED test_sum" in retro["stages"][2]["failure_reason"]
    assert engine.result(run)["path"][-1] == "exit" and engine.call(Draw(run_id=run)).dot


def test_a_failed_run_ends_its_work_first_and_a_retry_has_a_retro_of_its_own(engine, gate):
    script = f"""
        shell({json.dumps(gate.command)});
        const waited = shell("until [ -e fail ]; do sleep 0.02; done");
        checkpoint({{ name: "ship", prompt: "Ship?", context: null }});
        await waited;
        throw new Error("no good");
    """
    run = engine.launch(script, retro=True, description=f"@hold retro\n{ANSWER}")
    pid = gate.reached()
    engine.reaches(run, "awaiting_input")
    engine.write("fail", "")
    until(lambda: retros(engine))

    assert not alive(pid) and engine.status(run).state == "running"
    engine.model.release("retro")
    result = engine.wait(run)
    assert (result.state, result.error.code) == ("failed", "SCRIPT_ERROR") and "no good" in retros(engine)[0].task
    plan = engine.plan(run)
    assert "retro" not in str([plan.reused, plan.rerun, plan.unreached, result.diagnostics.retry.completed_paths])

    second, _ = engine.retried(run)
    assert len(retros(engine)) == 2 and engine.wait(second).retro_path


def test_a_retro_is_recovered_without_the_program_and_is_paid_for_once(engine):
    run = engine.launch('return await agent("work")', retro=True, description=f"@say Hm.\n@hold retro\n{ANSWER}")
    until(lambda: len(retros(engine)) == 2)

    engine.crash()
    engine.model.release("retro")

    assert engine.result(run) == "echo:work"
    assert [request.turn for request in retros(engine)] == [0, 1, 1] and engine.tasks.count("work") == 1
    assert Dump(engine, run).json("retro.json")["smoothness"] == "bumpy"


def test_neither_a_stop_nor_a_reboot_during_the_retro_costs_the_result(engine):
    stopped, rebooted = (engine.launch(f"return {n}", retro=True, description="@hold retro") for n in (1, 2))
    until(lambda: len(retros(engine)) == 2)

    engine.call(Stop(run_id=stopped))
    engine.stop_daemon()
    for each in (engine.root / "run").iterdir():
        shutil.rmtree(each)

    assert (engine.result(stopped), engine.result(rebooted)) == (1, 2)
    assert Dump(engine, stopped).json("retro/status.json")["failure_reason"] == "It was cut short."


def test_a_dry_run_simulates_its_retro(engine):
    script = engine.write("work.js", 'return await agent("work")')
    engine.env["PATH"] = "/usr/bin:/bin"

    done = engine.ctl("run", script, "--dry-run", "--retro")

    assert done.returncode == 0 and "The retro is in " in done.stderr, done.stderr
    assert not engine.model.requests


def test_the_prompt_of_a_long_run_is_bounded_and_keeps_its_trouble(engine):
    script = "for (let n = 0; n < 100; n++) await shell(`seq 2000; test ${n} != 3`, { label: `step${n}` })"

    engine.ended(script, retro=True, description=ANSWER)

    (request,) = retros(engine)
    assert "(80 of 100" in request.task and len(request.task) < 100_000
    assert [f'"step{n}"' in request.task for n in (2, 3, 99)] == [False, True, True]

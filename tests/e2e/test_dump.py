"""`piewfctl dump`: a run's directory, from its log and blobs."""

import base64
import json
import re
import shutil
import subprocess

import pytest

from piewf_protocol.methods import Stop
from tests.support.dumps import Dump, documented
from tests.support.graphs import command, configured, dot, node, reporting
from tests.support.world import bash

CONFIGURATION = """
[run.metadata]
team = "core"
[run.artifacts]
include = ["out/**"]
"""

GRAPH = (
    node("write", label="Write it", prompt=bash("echo one > notes"))
    + command("test", "echo out; echo err >&2; echo again >> notes; test $(wc -l < notes) = 3")
    + node("fan", shape="component")
    + command("left", "mkdir out; printf '\\377' > out/a.bin; seq 30000")
    + command("right", "raise SystemExit(3)", language="python", timeout="9s")
    + node("join", shape="tripleoctagon")
    + node("judge", shape="tab", prompt=reporting(context_updates={"verdict": "good"}))
    + 'start -> write -> test\ntest -> fan [condition="outcome=succeeded"]\ntest -> test\n'
    + "fan -> left -> join\nfan -> right -> join\njoin -> judge -> exit"
)

SCRIPT = f"""
phase("Work");
for (const round of [1, 2]) await shell("echo out; echo err >&2; exit 4", {{ label: "test", timeoutMs: 9000 }});
await parallel("review", {{
  api: () => withWorktree("api", () => agent({json.dumps(bash("echo new > api"))}, {{ label: "fix" }})),
  docs: () => agent('@result {{"ok": true}}', {{ label: "read", outputSchema: {{ type: "object" }} }}),
}});
await pipeline("line", {{ x: 1 }}, {{ nap: () => shell("echo so far; sleep 60", {{ label: "slow", timeoutMs: 500 }}) }})
  .catch(() => null);
return await checkpoint({{ name: "ship", prompt: "Ship?", context: null }});
"""


def stand_in_for_claude(world, script):
    world.write(world.root / "bin" / "claude", f"#!/bin/sh\n{script}").chmod(0o700)
    world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"


def leave_only_the_log(world, run):
    folder = world.directory(run)
    world.stop_daemon()
    for path in list(folder.iterdir()):
        if path.name not in ("events.jsonl", "blobs"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for index in world.store.glob("index.sqlite*"):
        index.unlink()
    shutil.rmtree(world.project)
    world.project.mkdir()


@pytest.mark.cold
def test_a_graphs_dump_has_every_stage_and_needs_only_the_log(world):
    run = world.ended(None, **configured(world, GRAPH, CONFIGURATION))
    branch = f"piewf/{run[:8]}/run"

    dump = Dump(world, run)

    assert dump.json("_init.json")["run_dir"] == str(world.store / dump.json("_init.json")["db_prefix"])
    about = dump.json("run.json")
    assert (about["labels"], about["base_branch"], about["settings"]["concurrency"]) == ({"team": "core"}, "main", 8)
    assert about["settings"]["run"]["artifacts"] == {"include": ["out/**"]} and "judge" in about["graph"]["nodes"]
    assert dump.json("start.json")["run_branch"] == branch
    assert dump.json("sandbox.json")["working_directory"] == str(world.directory(run) / "worktrees" / "run")
    for name in ("workflow.fabro", "workflow.toml"):
        assert dump[name] == (world.project / "flow" / name).read_bytes()

    assert " ".join(dump.within("nodes")) == "exit fan join judge left right start test test-visit_2 write"
    assert dump.text("nodes/write/prompt.md") == world.model.requests[0].task
    assert "+one" in dump.text("nodes/write/diff.patch") and "+one" not in dump.text("nodes/test/diff.patch")
    assert "verdict" in dump.text("nodes/judge/response.md")
    assert dump.json("nodes/judge/provider_used.json").items() >= {"mode": "prompt", "provider": "scripted"}.items()
    assert (dump["nodes/test/stdout.log"], dump["nodes/test/stderr.log"]) == (b"out\n", b"err\n")
    assert [dump.json(f"nodes/{name}/status.json")["status"] for name in ("test", "test-visit_2", "fan")] == [
        *("fail", "success", "partial_success")
    ]
    assert dump.json("nodes/right/script_invocation.json") == {
        "command": "raise SystemExit(3)",
        "language": "python",
        "timeout_ms": 9000,
    }
    assert dump.json("nodes/right/script_timing.json")["exit_code"] == 3
    assert dump["nodes/left/artifacts/out/a.bin"] == b"\xff"
    left, right = dump.json("nodes/fan/parallel_results.json")
    assert (left["id"], left["status"], right["status"]) == ("left", "success", "fail")
    assert world.git("show", f"{left['head_sha']}:notes").split() == ["one", "again", "again"]

    last, tip = dump.json("checkpoint.json"), world.git("rev-parse", branch)
    assert (
        [each["current_node"] for each in dump.checkpoints] == last["completed_nodes"] == world.result(run)["path"][:-1]
    )
    assert (last["next_node_id"], last["git_commit_sha"], last["node_visits"]["test"]) == ("exit", tip, 2)
    assert last["loop_failure_signatures"] == {"test|deterministic|exit code <n>. stdout: out stderr: err": 1}
    assert (last["context_values"]["verdict"], last["context_values"]["command.output"]) == ("good", "out\n")
    assert "verdict" not in dump.checkpoints[-2]["context_values"]
    assert last["node_outcomes"]["write"]["files_touched"] == ["notes"]
    assert last["node_outcomes"]["write"]["usage"]["input_tokens"] == 200
    end = dump.json("conclusion.json")
    assert (end["status"], end["final_git_commit_sha"], end["total_input_tokens"]) == ("success", tip, 300)
    assert end["total_cost"] == round(sum(stage["cost"] or 0 for stage in end["stages"]), 12) > 0

    leave_only_the_log(world, run)
    assert Dump(world, run) == dump


@pytest.mark.cold
def test_a_scripts_dump_has_every_operation_and_fan_out_and_needs_only_the_log(world):
    run = world.ended(SCRIPT, args={"issue": 81}, auto_approve=True)

    dump = Dump(world, run)

    assert dump.text("workflow.js") == SCRIPT
    assert dump.json("sandbox.json").items() >= {"provider": "local", "working_directory": str(world.project)}.items()
    assert " ".join(dump.within("nodes")) == (
        "line line.x.nap.slow review review.api.fix review.docs.read ship test test-visit_2"
    )
    assert (dump["nodes/test-visit_2/stdout.log"], dump["nodes/test/stderr.log"]) == (b"out\n", b"err\n")
    assert dump.json("nodes/test/script_invocation.json")["timeout_ms"] == 9000
    assert dump.json("nodes/test/status.json")["failure_reason"] == "Exit code 4."
    assert dump.json("nodes/review.docs.read/response.md") == {"ok": True}
    assert "+new" in dump.text("nodes/review.api.fix/diff.patch")
    assert dump.json("nodes/review/parallel_results.json") == [
        {"id": "api", "status": "success", "head_sha": world.git("rev-parse", f"piewf/{run[:8]}/api")},
        {"id": "docs", "status": "success", "head_sha": None},
    ]
    timing = dump.json("nodes/line.x.nap.slow/script_timing.json")
    assert (timing["exit_code"], timing["timed_out"]) == (None, True) and timing["duration_ms"] >= 500
    assert dump.json("nodes/line/status.json")["failure_reason"] == "These branches failed: x"
    assert dump.json("nodes/ship/status.json")["notes"] == "approved"
    last = dump.json("checkpoint.json")
    assert [each["current_node"] for each in dump.checkpoints] == last["completed_nodes"]
    assert len(dump.checkpoints) == 8 and last["context_values"] == {"args": {"issue": 81}, "phase": "Work"}
    assert last["loop_failure_signatures"]["test|deterministic|exit code <n>."] == 2

    leave_only_the_log(world, run)
    assert Dump(world, run) == dump


def test_a_dump_at_an_event_is_the_one_that_was_taken_then(world, gate):
    graph = command("first", "echo 1") + command("slow", gate.command) + "start -> first -> slow -> exit"
    run = world.launch(dot(graph))
    gate.reached()
    then, seq = Dump(world, run), world.status(run).last_seq
    gate.open()
    world.wait(run)

    assert Dump(world, run, "--at", seq) == then
    assert then.within("nodes/slow") == ["script_invocation.json"] and "conclusion.json" not in then
    assert then.json("checkpoint.json")["next_node_id"] == "slow"
    assert sorted(Dump(world, run, "--at", 1)) == ["_init.json", "run.json", "workflow.fabro"]
    for wrong in (0, 1000):
        assert f"has no event {wrong}" in world.ctl("dump", run, "-o", "out", "--at", wrong).stderr


@pytest.mark.cold
def test_a_retry_tells_of_what_it_reused_without_the_runs_before_it(world):
    graph = node("write", prompt=bash("seq 2000 > notes")) + command("build", "sleep 0.1; mkdir out; seq 3000 > out/a")
    launch = configured(
        world, graph + command("last", "true") + "start -> write -> build -> last -> exit", CONFIGURATION
    )
    first = world.ended(None, **launch)
    second, _ = world.retried(first, rerun=["last"])
    third, paid = world.retried(second, rerun=["last"])
    original, earlier = Dump(world, first), [world.directory(first), world.directory(second)]
    leave_only_the_log(world, third)
    for folder in earlier:
        shutil.rmtree(folder)

    dump = Dump(world, third)

    kept = [path for path in original if path.startswith(("nodes/write", "nodes/build")) and "status" not in path]
    assert not paid and {"nodes/write/diff.patch", "nodes/build/artifacts/out/a"} < set(kept)
    assert {path: dump[path] for path in kept} == {path: original[path] for path in kept}
    assert dump.json("nodes/write/status.json")["notes"] == f"reused from the run {first}"
    assert dump.json("conclusion.json")["total_input_tokens"] == 0


def test_a_reused_function_has_the_diffs_of_the_calls_inside_it(world):
    world.install("functions.ts")
    script = 'await withWorktree("w", () => steps({ steps: ["$echo 1 > n", "$echo 2 >> n"] })); throw new Error("no")'
    second, _ = world.retried(world.ended(script))

    dump = Dump(world, second)

    (name,) = dump.within("nodes")
    subprocess.run(["git", "apply"], input=dump[f"nodes/{name}/diff.patch"], cwd=world.project, check=True)
    assert world.lines("n") == ["1", "2"]
    assert dump.json("conclusion.json")["status"] == "fail"


def test_retries_restarts_child_graphs_and_command_line_agents(world):
    reply = json.dumps({"type": "result", "result": "Done."})
    stand_in_for_claude(world, f"echo warned >&2; echo '{reply}'")
    child = dot(node("work", backend="cli", model="claude-x", prompt="Go", fidelity="full") + "start -> work -> exit")
    graph = node("boss", shape="house", stack__child_dot_source=child)
    graph += command(
        "work", "test -e ../../late && exit; touch ../../late; sleep 9", timeout="1s", retry_policy="linear"
    )
    graph += command("net", "test -e up || { touch up; echo connection refused; false; }")
    graph += (
        'start -> boss -> work -> net\nnet -> exit [condition="outcome=succeeded"]\nnet -> work [loop_restart=true]'
    )

    dump = Dump(world, world.ended(dot(graph)))

    assert (dump["nodes/boss.work/prompt.md"], dump["nodes/boss.work/response.md"]) == (b"Go", b"Done.")
    assert (dump.text("nodes/boss.work/cli_stdout.log"), dump["nodes/boss.work/cli_stderr.log"]) == (
        f"{reply}\n",
        b"warned\n",
    )
    used = dump.json("nodes/boss.work/provider_used.json")
    assert (used["mode"], used["provider"], used["model"]) == ("cli", "anthropic", "claude-x")
    assert used["command"].endswith("--model claude-x")
    assert dump.json("nodes/work/script_timing.json")["timed_out"] is False
    before, last = dump.checkpoints[3], dump.checkpoints[-1]
    assert (before["completed_nodes"], before["node_retries"]) == (["start", "boss", "work", "net"], {"work": 1})
    assert (last["completed_nodes"], last["node_retries"], last["node_visits"]["net"]) == (["work", "net"], {}, 2)
    assert "response.work" in before["context_values"] and "response.work" not in last["context_values"]
    assert list(last["restart_failure_signatures"].values()) == [1]
    assert dump.json("conclusion.json")["total_retries"] == 1


def test_checkpoints_refer_to_a_large_value_and_a_patch_keeps_its_bytes(world):
    graph = command("loud", "seq 30000; printf 'caf\\351\\n' > latin") + "start -> loud -> exit"

    dump = Dump(world, run := world.ended(dot(graph)))

    reference = dump.json("checkpoint.json")["context_values"]["command.output"]
    assert dump.json(f"blobs/{reference.removeprefix('blob://sha256/')}") == dump.text("nodes/loud/stdout.log")
    (commit,) = world.events(run, "worktree.committed")
    assert dump["nodes/loud/diff.patch"] == base64.b64decode(commit["changes"]["value"]["patchBase64"])


def test_labels_of_any_kind_get_a_folder_each_inside_the_dump(world):
    labels = [
        "../../up",
        "/etc/x",
        "..",
        "a/b",
        "a b",
        "A B",
        "a",
        "a",
        "a-visit_2",
        "é" * 200,
        "é" * 199,
        "\0\n?",
        "日本",
    ]
    script = "for (const [n, label] of args.entries()) await shell(`echo ${n}`, { label })"
    run = world.ended(script, args=labels)

    dump = Dump(world, run)

    printed = {int(dump[f"nodes/{name}/stdout.log"]): name for name in dump.within("nodes")}
    assert [printed[n] for n in range(len(labels))] == [
        *("up", "etc-x", "node", "a-b", "a-b~2", "A-B~3", "a", "a-visit_2", "a_visit_2"),
        *("é" * 80, f"{'é' * 80}~2", "node~2", "日本"),
    ]


def test_a_stopped_run_keeps_what_its_command_had_printed(world, gate):
    run = world.launch(f"await shell({json.dumps(f'echo begun; {gate.command}')}, {{ label: 'slow' }})")
    gate.reached()
    world.call(Stop(run_id=run))

    dump = Dump(world, run)

    assert dump["nodes/slow/stdout.log"] == b"begun\n" and "nodes/slow/status.json" not in dump
    assert dump.json("conclusion.json")["failure_reason"] == "The run was stopped."


def test_a_dump_mixes_with_nothing_and_leaves_nothing_if_it_fails(world):
    run = world.ended('await shell("true"); await shell("seq 5000")')
    mine = world.write("out/run.json", "mine")

    for taken in (mine.parent, mine):
        done = world.ctl("dump", run, "--output", taken)
        assert (done.returncode, done.stderr) == (
            1,
            f"INVALID_REQUEST: {taken} is in the way. Name a folder that is new or empty.\n",
        )
    assert mine.read_text() == "mine" and list(mine.parent.iterdir()) == [mine]

    assert "Wrote 19 files to new/deep" in world.ctl("dump", run[:6], "-o", "new/deep").stderr
    shutil.rmtree(world.directory(run) / "blobs")
    assert world.ctl("dump", run, "-o", "half").stderr.startswith("RUN_DAMAGED: ")
    assert not list((world.project / "half").iterdir())


def test_the_keys_are_those_that_the_manual_lists(world):
    stand_in_for_claude(world, "echo Done.")
    graph = GRAPH + "\n" + node("cli", backend="cli", prompt="Go") + command("loud", "seq 30000")
    graph = graph.replace("judge -> exit", "judge -> cli -> loud -> exit")
    narrative = {
        "smoothness": "smooth",
        "intent": "",
        "outcome": "",
        "learnings": [],
        "friction_points": [],
        "open_items": [],
    }
    launch = configured(world, graph, CONFIGURATION)

    paths = {*Dump(world, world.ended(None, **launch))}
    paths |= {*Dump(world, world.ended("return 1", retro=True, description=f"@result {json.dumps(narrative)}"))}

    patterns = {key: re.sub(r"\\\{.+?\\\}", ".+", re.escape(key)) for key in documented("Key")}
    keys = {next((key for key, pattern in patterns.items() if re.fullmatch(pattern, path)), path) for path in paths}
    assert keys == patterns.keys()


def test_a_long_runs_checkpoints_are_thinned_and_the_last_is_whole(world):
    run = world.ended("for (let i = 0; i < 300; i++) await shell(`echo ${i}`); phase('After')", dry_run=True)
    dump = Dump(world, run)
    numbers = [int(name.partition("-")[0]) for name in dump.within("checkpoints")]
    assert numbers == [*range(1, 101), 125, 157, 197, 247, 300]
    assert [len(each["completed_nodes"]) for each in dump.checkpoints] == numbers
    assert dump.checkpoints[-1] == dump.json("checkpoint.json")
    assert "phase" not in dump.json("checkpoint.json")["context_values"]


def test_a_scripts_only_worktree_is_its_run_branch(world):
    run = world.ended('await withWorktree("fix", () => shell("touch f"))')
    assert Dump(world, run).json("start.json")["run_branch"] == f"piewf/{run[:8]}/fix"

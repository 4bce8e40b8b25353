"""`piewfctl dump`: a run's directory, from its log and blobs."""

import base64
import json
import re
import shutil

from piewf_protocol.methods import Stop
from tests.support.dumps import CONFIGURATION, GRAPH, Dump, documented, leave_only_the_log
from tests.support.graphs import command, configured, dot, node
from tests.support.world import bash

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


def stand_in_for_claude(engine, script):
    engine.write(engine.root / "bin" / "claude", f"#!/bin/sh\n{script}").chmod(0o700)
    engine.env["PATH"] = f"{engine.root}/bin:{engine.env['PATH']}"


def test_a_scripts_dump_has_every_operation_and_fan_out_and_needs_only_the_log(engine):
    run = engine.ended(SCRIPT, args={"issue": 81}, auto_approve=True)

    dump = Dump(engine, run)

    assert dump.text("workflow.js") == SCRIPT
    assert dump.json("sandbox.json").items() >= {"provider": "local", "working_directory": str(engine.project)}.items()
    assert " ".join(dump.within("nodes")) == (
        "line line.x.nap.slow review review.api.fix review.docs.read ship test test-visit_2"
    )
    assert (dump["nodes/test-visit_2/stdout.log"], dump["nodes/test/stderr.log"]) == (b"out\n", b"err\n")
    assert dump.json("nodes/test/script_invocation.json")["timeout_ms"] == 9000
    assert dump.json("nodes/test/status.json")["failure_reason"] == "Exit code 4."
    assert dump.json("nodes/review.docs.read/response.md") == {"ok": True}
    assert "+new" in dump.text("nodes/review.api.fix/diff.patch")
    assert dump.json("nodes/review/parallel_results.json") == [
        {"id": "api", "status": "success", "head_sha": engine.git("rev-parse", f"piewf/{run[:8]}/api")},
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

    leave_only_the_log(engine, run)
    assert Dump(engine, run) == dump


def test_a_dump_at_an_event_is_the_one_that_was_taken_then(engine, gate):
    graph = command("first", "echo 1") + command("slow", gate.command) + "start -> first -> slow -> exit"
    run = engine.launch(dot(graph))
    gate.reached()
    then, seq = Dump(engine, run), engine.status(run).last_seq
    gate.open()
    engine.wait(run)

    assert Dump(engine, run, "--at", seq) == then
    assert then.within("nodes/slow") == ["script_invocation.json"] and "conclusion.json" not in then
    assert then.json("checkpoint.json")["next_node_id"] == "slow"
    assert sorted(Dump(engine, run, "--at", 1)) == ["_init.json", "run.json", "workflow.fabro"]
    for wrong in (0, 1000):
        assert f"has no event {wrong}" in engine.ctl("dump", run, "-o", "out", "--at", wrong).stderr


def test_a_retry_tells_of_what_it_reused_without_the_runs_before_it(engine):
    graph = node("write", prompt=bash("seq 2000 > notes")) + command("build", "sleep 0.1; mkdir out; seq 3000 > out/a")
    launch = configured(
        engine, graph + command("last", "true") + "start -> write -> build -> last -> exit", CONFIGURATION
    )
    first = engine.ended(None, **launch)
    second, _ = engine.retried(first, rerun=["last"])
    third, paid = engine.retried(second, rerun=["last"])
    original, earlier = Dump(engine, first), [engine.directory(first), engine.directory(second)]
    leave_only_the_log(engine, third)
    for folder in earlier:
        shutil.rmtree(folder)

    dump = Dump(engine, third)

    kept = [path for path in original if path.startswith(("nodes/write", "nodes/build")) and "status" not in path]
    assert not paid and {"nodes/write/diff.patch", "nodes/build/artifacts/out/a"} < set(kept)
    assert {path: dump[path] for path in kept} == {path: original[path] for path in kept}
    assert dump.json("nodes/write/status.json")["notes"] == f"reused from the run {first}"
    assert dump.json("conclusion.json")["total_input_tokens"] == 0


def test_retries_restarts_child_graphs_and_command_line_agents(engine):
    reply = json.dumps({"type": "result", "result": "Done."})
    stand_in_for_claude(engine, f"echo warned >&2; echo '{reply}'")
    child = dot(node("work", backend="cli", model="claude-x", prompt="Go", fidelity="full") + "start -> work -> exit")
    graph = node("boss", shape="house", stack__child_dot_source=child)
    graph += command(
        "work", "test -e ../../late && exit; touch ../../late; sleep 9", timeout="1s", retry_policy="linear"
    )
    graph += command("net", "test -e up || { touch up; echo connection refused; false; }")
    graph += (
        'start -> boss -> work -> net\nnet -> exit [condition="outcome=succeeded"]\nnet -> work [loop_restart=true]'
    )

    dump = Dump(engine, engine.ended(dot(graph)))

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


def test_checkpoints_refer_to_a_large_value_and_a_patch_keeps_its_bytes(engine):
    graph = command("loud", "seq 30000; printf 'caf\\351\\n' > latin") + "start -> loud -> exit"

    dump = Dump(engine, run := engine.ended(dot(graph)))

    reference = dump.json("checkpoint.json")["context_values"]["command.output"]
    assert dump.json(f"blobs/{reference.removeprefix('blob://sha256/')}") == dump.text("nodes/loud/stdout.log")
    (commit,) = engine.events(run, "worktree.committed")
    assert dump["nodes/loud/diff.patch"] == base64.b64decode(commit["changes"]["value"]["patchBase64"])


def test_labels_of_any_kind_get_a_folder_each_inside_the_dump(engine):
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
    run = engine.ended(script, args=labels)

    dump = Dump(engine, run)

    printed = {int(dump[f"nodes/{name}/stdout.log"]): name for name in dump.within("nodes")}
    assert [printed[n] for n in range(len(labels))] == [
        *("up", "etc-x", "node", "a-b", "a-b~2", "A-B~3", "a", "a-visit_2", "a_visit_2"),
        *("é" * 80, f"{'é' * 80}~2", "node~2", "日本"),
    ]


def test_a_stopped_run_keeps_what_its_command_had_printed(engine, gate):
    run = engine.launch(f"await shell({json.dumps(f'echo begun; {gate.command}')}, {{ label: 'slow' }})")
    gate.reached()
    engine.call(Stop(run_id=run))

    dump = Dump(engine, run)

    assert dump["nodes/slow/stdout.log"] == b"begun\n" and "nodes/slow/status.json" not in dump
    assert dump.json("conclusion.json")["failure_reason"] == "The run was stopped."


def test_a_dump_mixes_with_nothing_and_leaves_nothing_if_it_fails(engine):
    run = engine.ended('await shell("true"); await shell("seq 5000")')
    mine = engine.write("out/run.json", "mine")

    for taken in (mine.parent, mine):
        done = engine.ctl("dump", run, "--output", taken)
        assert (done.returncode, done.stderr) == (
            1,
            f"INVALID_REQUEST: {taken} already exists. Name a folder that is new or empty.\n",
        )
    assert mine.read_text() == "mine" and list(mine.parent.iterdir()) == [mine]

    assert "Wrote 19 files to new/deep" in engine.ctl("dump", run[:6], "-o", "new/deep").stderr
    shutil.rmtree(engine.directory(run) / "blobs")
    assert engine.ctl("dump", run, "-o", "half").stderr.startswith("RUN_DAMAGED: ")
    assert not list((engine.project / "half").iterdir())


def test_the_keys_are_those_that_the_manual_lists(engine):
    stand_in_for_claude(engine, "echo Done.")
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
    launch = configured(engine, graph, CONFIGURATION)

    paths = {*Dump(engine, engine.ended(None, **launch))}
    paths |= {*Dump(engine, engine.ended("return 1", retro=True, description=f"@result {json.dumps(narrative)}"))}

    patterns = {key: re.sub(r"\\\{.+?\\\}", ".+", re.escape(key)) for key in documented("Key")}
    keys = {next((key for key, pattern in patterns.items() if re.fullmatch(pattern, path)), path) for path in paths}
    assert keys == patterns.keys()


def test_a_long_runs_checkpoints_are_thinned_and_the_last_is_whole(engine):
    run = engine.ended("for (let i = 0; i < 300; i++) await shell(`echo ${i}`); phase('After')", dry_run=True)
    dump = Dump(engine, run)
    numbers = [int(name.partition("-")[0]) for name in dump.within("checkpoints")]
    assert numbers == [*range(1, 101), 125, 157, 197, 247, 300]
    assert [len(each["completed_nodes"]) for each in dump.checkpoints] == numbers
    assert dump.checkpoints[-1] == dump.json("checkpoint.json")
    assert "phase" not in dump.json("checkpoint.json")["context_values"]


def test_a_scripts_only_worktree_is_its_run_branch(engine):
    run = engine.ended('await withWorktree("fix", () => shell("touch f"))')
    assert Dump(engine, run).json("start.json")["run_branch"] == f"piewf/{run[:8]}/fix"

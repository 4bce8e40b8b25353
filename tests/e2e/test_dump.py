"""`piewfctl dump`: a run's directory, from its log and blobs."""

import subprocess

import pytest

from tests.support.dumps import CONFIGURATION, GRAPH, Dump, leave_only_the_log
from tests.support.graphs import configured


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


def test_a_reused_function_has_the_diffs_of_the_calls_inside_it(world):
    world.install("functions.ts")
    script = 'await withWorktree("w", () => steps({ steps: ["$echo 1 > n", "$echo 2 >> n"] })); throw new Error("no")'
    second, _ = world.retried(world.ended(script))

    dump = Dump(world, second)

    (name,) = dump.within("nodes")
    subprocess.run(["git", "apply"], input=dump[f"nodes/{name}/diff.patch"], cwd=world.project, check=True)
    assert world.lines("n") == ["1", "2"]
    assert dump.json("conclusion.json")["status"] == "fail"

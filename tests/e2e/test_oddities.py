"""Names that mean something to a shell, a path or git, and places that are not a plain checkout."""

import json
import re
import shutil
from pathlib import Path

import pytest

from piewf_protocol.methods import Delete
from tests.support.world import refusal

HOSTILE = ["../../x", "-rf", "--output=x", "a\0b"]
LONG = "n" * 10_000
ASKS_AND_EDITS = """await checkpoint({ name: args.replace("\\0", ""), prompt: "Go?", context: null });
    return withWorktree(args, async (tree) => (await shell("touch made", { label: args }), tree));"""
FORK = """digraph G { start [shape=Mdiamond]; exit [shape=Msquare]; fork [shape=component]; join [shape=tripleoctagon]
    node [shape=parallelogram, script="touch made"]; start -> fork -> NAME -> join -> exit; fork -> other -> join }"""
LISTS = "return withWorktree('w', async () => (await shell('touch made; ls')).stdout.trim().split('\\n'))"


def test_hostile_names_are_only_ever_text(world):
    for name in HOSTILE:
        run = world.launch(ASKS_AND_EDITS, name=name, args=name, auto_approve=True)
        tree = world.result(run)
        assert world.status(run).workflow_name == name and world.directory(run).name == run
        assert Path(tree["path"]).parent == world.directory(run) / "worktrees"
        assert world.git("diff", "--name-only", "main", tree["branch"]) == "made"
        assert refusal(world.launch, FORK.replace("NAME", f'"{name}"')).code == "INVALID_GRAPH"
        assert refusal(world.call, Delete(run_id=name)).code == "RUN_NOT_FOUND"

    assert refusal(world.launch, "return 1", name=LONG).code == "INVALID_METADATA"
    assert world.failure(ASKS_AND_EDITS, args=LONG).code == "INVALID_METADATA"
    run = world.launch(FORK.replace("NAME", LONG))
    assert world.result(run)["status"] == "succeeded"
    world.output("dump", run, "--output", world.root / "dump")

    assert {each.name for each in world.root.iterdir()} == {"dump", "home", "project", "run", "store"}
    assert world.git("status", "--porcelain") == ""


@pytest.mark.cold
def test_a_long_home_a_linked_project_a_detached_head_submodules_and_a_folder_that_vanishes(world, gate):
    world.env["PIEWF_HOME"] = str(world.root / ("très long " * 20).strip())
    script, link = world.write(world.root / "lists.js", f"#!/usr/bin/env piewfctl\r\n{LISTS}"), world.root / "link"
    refused = world.ctl("run", script, env={**world.env, "PIEWF_SOCKET": f"{world.env['PIEWF_HOME']}/socket"})
    assert "Set PIEWF_SOCKET to a short" in refused.stderr

    link.symlink_to(world.project)
    world.git("checkout", "--detach")
    run = world.launch(script.read_text(), context=world.context(cwd=link))
    assert world.result(run) == ["README.md", "made"]
    assert [each["runId"] for each in json.loads(world.output("list", "--json"))] == [run]

    world.git("clone", world.project, world.root / "library")
    for name in ("fetched", "empty", "untouched"):
        world.git("-c", "protocol.file.allow=always", "submodule", "add", world.root / "library", name)
    world.git("submodule", "deinit", "--force", "--all")
    edits = "git -c protocol.file.allow=always submodule update --init fetched; touch fetched/new empty/new"
    run = world.ended("await withWorktree('w', () => shell(args))", args=edits)
    fetched, empty = world.status(run).warnings
    assert world.git("ls-tree", "--name-only", re.search(r"the branch (\S+)", fetched)[1]) == "README.md\nnew"
    assert "lacks the edits in the submodule empty" in empty

    runs = [
        world.launch(f"await shell(args); return {then}", args=gate.command)
        for then in ("shell('true')", "agent('hi')", "withWorktree('w', () => 1)")
    ]
    gate.reached(len(runs))
    shutil.move(world.project, world.root / "elsewhere")
    gate.open()
    for run in runs:
        assert f"{world.project}: No such file" in world.wait(run).error.message
    shutil.move(world.root / "elsewhere", world.project)
    assert world.result(world.retry(runs[0]))["exitCode"] == 0 and len(gate.arrivals) == len(runs)


def test_a_launch_folder_that_can_no_longer_be_opened_holds_up_no_run(world):
    folder = world.write("outer/inner/file", "").parent

    script = "await shell(`cd /; rm -r ${args}; touch ${args}`); return 'ended'"
    assert world.value(script, args=str(folder.parent), context=world.context(cwd=folder)) == "ended"

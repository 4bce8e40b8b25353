"""What a graph's retries and forks keep of their run, and what they do again. The model is scripted."""

import pytest

from piewf_protocol.methods import Check
from tests.support.dumps import Dump
from tests.support.graphs import command, configured, dot, node, warnings


@pytest.mark.sandboxed
def test_our_git_runs_nothing_outside_the_sandbox_that_a_confined_run_has_configured(world):
    folder, marker = world.root / "plain", world.root / "marker"
    folder.mkdir()
    plant = (
        "git init -q . && echo '* filter=f' > .gitattributes && echo x > x && git add . && "
        "git -c user.name=A -c user.email=a@localhost commit -qm x && touch -d 2001-01-01 x && "
        f"git config core.fsmonitor 'touch {marker}; false' && git config filter.f.clean 'touch {marker}; cat'"
    )
    there = {"context": world.context(cwd=folder), "sandbox": "bubblewrap"}
    run = world.ended(dot(command("plant", plant, goal_gate=True) + "start -> plant -> exit"), **there)
    world.result(run)

    world.plan(run, script=dot("start -> exit"))
    flow = configured(world, "start -> exit", '[run.sandbox.local]\nworktree_mode = "dirty"')
    world.call(Check(context=there["context"], **flow))
    world.ended(None, **flow, **there)
    assert not marker.exists()
    world.git("status", cwd=folder)
    assert marker.exists()


def test_the_files_of_a_nested_repository_are_committed_and_forked(world):
    commit = "git -c user.name=A -c user.email=a@localhost commit -qm first"
    make = "git init -q empty; git init -q app; git init -q app/deep; echo deep > app/deep/f; "
    make += f"git init -q lib; cd lib; echo lib > f; git add f; {commit}"
    body = command("make", make) + command("read", "cat app/deep/f lib/f") + "start -> make -> read -> exit"
    world.git("init", "mine")
    world.write("mine/f", "mine")
    world.result(run := world.launch(dot(body)))
    files = world.git("ls-tree", "-r", "--name-only", f"piewf/{run[:8]}/run").split()
    assert files == ["README.md", "app/deep/f", "lib/f", "mine/f"]
    assert "lib/ is a git repository of its own" in warnings(world, run)
    world.result(fork := world.fork(run, "make"))
    assert Dump(world, fork).text("nodes/read/stdout.log") == "deep\nlib\n"


@pytest.mark.sandboxed
def test_a_confined_retro_leaves_the_launch_folder_alone(world):
    run = world.ended(dot(node("a", prompt="Work.") + "start -> a -> exit"), sandbox="bubblewrap", retro=True)
    assert len(world.events(run, "agent.started")) == 2
    assert not (world.project / ".pi").exists()

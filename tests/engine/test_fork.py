"""`fork`: a new run from a point in another."""

import json

import pytest

from piewf_protocol.methods import Stop
from tests.support.forks import chain, effects, notes, ran, shell, step
from tests.support.graphs import command, dot, node
from tests.support.world import alive, bash, refusal, until


def test_paths_and_branches_that_a_script_holds_are_the_forks_own_and_repeat_nothing(engine):
    script = """
        const tree = await withWorktree("w", async (tree) => tree);
        await shell(`echo one >> ${tree.path}/notes`, { label: "one" });
        await agent(`Look at ${tree.path.slice(0, -20)} and ${tree.branch}`, { label: "look" });
        await shell(`echo two >> $TREE/notes`, { label: "two", env: { TREE: tree.path } });
        log(tree.branch);
        return tree;"""
    run = engine.ended(script)

    fork = engine.fork(run, "look")
    engine.wait(fork)
    second = engine.fork(fork, "look")

    for each in (fork, second):
        tree, (own,) = engine.result(each), engine.status(each).worktrees
        assert (tree, own.branch) == ({"path": own.path, "branch": own.branch}, f"piewf/{each[:8]}/w")
        assert notes(engine, each) == ["two"]  # nothing committed the first line
        assert engine.events(each, "program.logged")[0]["message"] == own.branch
    assert (notes(engine, run), len(engine.model.requests)) == (["one", "two"], 1)


def test_a_branchs_node_stands_for_its_fan_out_and_what_names_the_branches_is_reused(engine):
    graph = node("fan", shape="component") + command("a", step(engine, "a")) + command("b", step(engine, "b"))
    graph += node("pick", shape="tripleoctagon", prompt="Choose") + node("sum", prompt="Sum up")
    graph += command("last", step(engine, "last"))
    run = engine.ended(dot(graph + "start -> fan\nfan -> a -> pick\nfan -> b -> pick\npick -> sum -> last -> exit"))
    ran(engine)

    assert notes(engine, engine.fork(run, "sum")) == notes(engine, run)
    assert (ran(engine), len(engine.model.requests)) == (["last"], 2)

    engine.result(fork := engine.fork(run, "a"))
    assert engine.events(fork)[0]["ancestry"]["cuts"][0]["after"] == "fan@1"
    assert (ran(engine), len(engine.model.requests)) == (["last"], 4)
    assert f"piewf/{fork[:8]}/a-" in engine.model.requests[2].task
    assert f"piewf/{run[:8]}" not in engine.model.requests[2].task


def test_a_failure_before_the_cut_stands_until_the_fork_is_retried(engine):
    run = engine.ended(f"""
        const first = await agent("flaky\\n@fail 400 1").catch((error) => error.code);
        await {shell(engine, "a")}; await {shell(engine, "b")};
        return first;""")
    ran(engine)

    done = engine.ctl("fork", run, "--at", "a", "--background")

    assert "The launch folder is never reset" in done.stderr
    assert engine.result(fork := done.stdout.strip()) == "AGENT_FAILED"
    assert (ran(engine), len(engine.model.requests), engine.lines("notes")) == (["b"], 1, ["a", "b", "b"])
    assert engine.result(engine.retry(fork)) == "echo:flaky"
    assert not engine.status(engine.fork(run, "b")).warnings


def test_a_running_source_is_left_alone_by_its_forks_and_can_still_be_retried(engine):
    gate = engine.gate()
    run = engine.launch(chain(engine, "a", "b", b=gate.command))
    source_pid = gate.reached()
    assert "has not finished b@1" in refusal(engine.fork, run, "b").message

    stopped = engine.fork(run, engine.status(run).last_seq)
    gate.reached(2)
    engine.call(Stop(run_id=stopped))
    assert alive(source_pid)

    going = engine.fork(run, "a")
    fork_pid = gate.reached(3)
    engine.call(Stop(run_id=run))
    retry = engine.retry(run)
    gate.reached(4)
    assert alive(fork_pid)
    gate.open()

    assert (notes(engine, going), notes(engine, retry)) == (["a", "b"], ["a", "b"])
    engine.result(again := engine.retry(stopped))
    assert engine.status(again).worktrees[0].branch == f"piewf/{stopped[:8]}/run"
    assert ran(engine).count("a") == 1


def test_an_agent_in_flight_at_the_cut_starts_afresh(engine):
    run = engine.ended("return agent(args)", args=f"work\n{bash('echo done')}")

    fork = engine.fork(run, engine.events(run, "agent.tool_ended")[0]["seq"])

    assert engine.result(fork) == engine.result(run)
    assert [len(each.messages) for each in engine.model.requests[2:]] == [
        len(each.messages) for each in engine.model.requests[:2]
    ]


def test_a_fork_of_a_retry_takes_nothing_that_the_retry_had_yet_to_reuse(engine):
    run = engine.ended(chain(engine, "a", "b", "c"))
    engine.result(retry := engine.retry(run, rerun=["c"]))
    ran(engine)

    fork = engine.fork(retry, "a")

    assert (notes(engine, fork), ran(engine)) == (["a", "b", "c"], ["b", "c"])
    assert (notes(engine, engine.fork(fork, "b")), ran(engine)) == (["a", "b", "c"], ["c"])
    assert (notes(engine, engine.retry(fork, rerun=["c"])), ran(engine)) == (["a", "b", "c"], ["c"])
    assert (notes(engine, engine.retry(fork, rerun=["a"])), ran(engine)) == (["a", "b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize(("edited", "anew"), [("abx", "x"), ("axc", "xc"), ("xbc", "xbc"), ("ac", "c")])
def test_an_edit_may_lie_on_either_side_of_the_cut(engine, edited, anew):
    run = engine.ended(chain(engine, *"abc"))
    before, _ = effects(engine, run), ran(engine)
    engine.write("edited.fabro", chain(engine, *edited))

    fork = engine.output("fork", run, "--at", "b", "--script", "edited.fabro", "--background")

    assert (notes(engine, fork), ran(engine)) == (list(edited), list(anew))
    assert effects(engine, run) == before


def test_an_answer_before_the_cut_is_kept_and_a_later_one_is_asked_for_again(engine):
    run = engine.launch("""const ask = (name) => checkpoint({ name, prompt: "Go?", context: null });
        return [await ask("first"), await ask("second")];""")
    for name in ("first", "second"):
        engine.reaches(run, "awaiting_input")
        until(lambda name=name: engine.respond(run, name=name, approved=False).accepted)

    assert json.loads(engine.output("fork", run, "--at", "first", "--auto-approve")) == ["rejected", "approved"]


def test_a_child_graph_can_be_cut_in_its_midst(engine):
    manager = node("boss", shape="house", stack__child_dot_source=chain(engine, "a", "b"))
    run = engine.ended(dot(f"{manager}start -> boss -> exit"))
    ran(engine)

    assert (notes(engine, engine.fork(run, "boss/a")), ran(engine)) == (["a", "b"], ["b"])


def test_a_dry_runs_fork_is_dry(engine):
    run = engine.ended(chain(engine, "a", "b"), dry_run=True)

    assert engine.result(fork := engine.fork(run, "a")) == engine.result(run)
    assert (ran(engine), engine.status(fork).warnings, engine.git("branch", "--list", "piewf/*")) == ([], [], "")
    assert "It is a dry run" in engine.ctl("diff", fork).stderr


def test_a_forks_dump_has_the_changes_from_both_sides_of_the_cut(engine):
    engine.result(fork := engine.fork(engine.ended(chain(engine, "a", "b")), "a"))

    engine.output("dump", fork, "--output", engine.root / "dump")

    patches = {each.parent.name: each.read_text() for each in (engine.root / "dump").glob("nodes/*/diff.patch")}
    assert (patches["a"].endswith("+a\n"), patches["b"].endswith(" a\n+b\n")) == (True, True)


def test_a_retro_is_no_part_of_what_a_fork_keeps(engine):
    run = engine.ended(f"await withWorktree('w', () => {shell(engine, 'a')})", retro=True)

    fork = engine.fork(run, engine.status(run).last_seq)

    assert (notes(engine, fork), ran(engine)) == (["a"], ["a"])
    assert len(engine.events(fork, "agent.started")) == 1
    assert not any("launch folder" in each for each in engine.status(engine.fork(run, "a")).warnings)
    assert "retro" not in refusal(engine.fork, run, "nowhere").message

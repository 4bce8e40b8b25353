"""`fork`: a new run from a point in another. Only the model is scripted."""

import json

import pytest

from piewf_protocol.methods import Delete
from tests.support.extensions import register
from tests.support.forks import chain, effects, notes, ran, shell, step
from tests.support.graphs import command, configured, dot, node, on_branch
from tests.support.world import alive, bash, refusal, run_in


def test_a_graph_goes_on_after_the_node_with_the_files_of_that_moment(world):
    graph = node("plan", prompt=bash("echo plan >> notes")) + command("build", step(world, "build"))
    graph += node("review", prompt=bash("echo review >> notes")) + "start -> plan -> build -> review -> exit"
    run = world.ended(dot(graph), budget={"tokens": {"hard": 100_000}})
    before, _ = effects(world, run), ran(world)

    done = world.ctl("fork", run[:8], "--at", "plan")

    assert json.loads(done.stdout) == world.result(run)
    assert f"A fork of {run[:8]}, which goes on after plan@1" in done.stderr
    assert "launch folder" not in done.stderr
    fork = world.status(run_in(done.stderr))
    assert on_branch(world, fork.run_id, "notes").split() == ["plan", "build", "review"]
    assert (ran(world), len(world.model.requests)) == (["build"], 6)
    assert (fork.parent_run_id, fork.usage.agent_launches, fork.budget) == (run, 1, world.status(run).budget)
    assert effects(world, run) == before


def test_a_thread_goes_on_from_the_cut_and_is_told_of_its_new_folder(world):
    graph = "default_fidelity=full\ndefault_thread=main\n" + node("one", prompt="One")
    graph += node("two", prompt="@anew\nTwo") + node("three", prompt=f"@anew\n{bash('pwd > where')}")
    run = world.ended(dot(graph + "start -> one -> two -> three -> exit"))
    asked = len(world.model.requests)

    world.result(fork := world.fork(run, "two", script=dot(graph + "start -> one -> two -> three -> exit")))

    root, request = world.status(fork).worktrees[0].path, world.model.requests[asked]
    told = "\n".join(request.texts("user"))
    assert [told.count(word) for word in ("One", "Two", "pwd > where", f"Use {root}")] == [1, 1, 1, 1]
    assert on_branch(world, fork, "where") == root


def test_a_fork_outlives_a_killed_daemon_and_its_source_cannot_be_deleted_under_it(world):
    gate = world.gate()
    run = world.ended(chain(world, "a", "b"))
    graph = dot(command("a", step(world, "a")) + command("b", gate.command) + "start -> a -> b -> exit")
    before, _ = effects(world, run), ran(world)
    fork = world.fork(run, "a", script=graph)
    gate.reached()

    world.crash()
    world.status(fork)
    gate.reached(2)
    gate.open()

    assert (notes(world, fork), ran(world)) == (["a"], [])
    assert fork[:8] in refusal(world.call, Delete(run_id=run, force=True)).message
    world.call(Delete(run_id=fork, force=True))
    assert (effects(world, run), world.git("branch", "--list", f"piewf/{fork[:8]}/*")) == (before, "")
    world.call(Delete(run_id=run, force=True))


def test_a_copy_is_set_up_again_for_its_ignored_files(world):
    world.write(".gitignore", "*.cache\n")
    world.settings({"worktreeSetup": "touch setup.cache"})
    steps = (
        '[[run.prepare.steps]]\nscript = "touch prepare.cache; echo prepared >> notes; mkdir once && touch once/only"'
    )
    graph = command("a", step(world, "a")) + command("b", "ls *.cache >> notes") + "start -> a -> b -> exit"
    run = world.ended(None, **configured(world, graph, steps))

    fork = world.fork(run, "a")

    assert notes(world, fork) == ["prepared", "a", "prepare.cache", "setup.cache"]
    (warning,) = world.status(fork).warnings
    assert "failed when it was repeated" in warning
    assert warning.endswith("File exists")


def test_a_fork_that_could_not_make_its_copy_leaves_that_to_its_retry(world):
    run = world.ended(chain(world, "a", "b"))
    blocker = world.write(".git/blocker", "")
    world.git("config", "filter.broken.smudge", f"test ! -e {blocker} && cat")
    world.git("config", "filter.broken.clean", "cat")
    world.git("config", "filter.broken.required", "true")
    world.write(".git/info/attributes", "notes filter=broken\n")
    ran(world)

    assert world.wait(fork := world.fork(run, "a")).error.code == "WORKTREE_FAILED"
    blocker.unlink()

    assert (notes(world, world.retry(fork)), ran(world)) == (["a", "b"], ["b"])


def test_a_fork_is_refused_when_its_commit_is_gone(world):
    run = world.ended(chain(world, "a", "b"))
    (world.project / ".git").rename(world.root / "moved.git")

    assert "Restore the repository" in refusal(world.fork, run, "a").message


def test_a_daemon_that_is_killed_while_it_copies_begins_the_copy_again(world):
    run, gate = world.ended(chain(world, "a", "b")), world.gate()
    world.git("config", "filter.slow.smudge", f"{gate.command}; cat")
    world.write(".git/info/attributes", "notes filter=slow\n")
    ran(world)
    fork = world.fork(run, "a")
    orphan = gate.reached()

    world.crash()
    world.status(fork)
    gate.reached(2)
    assert not alive(orphan)
    gate.open()

    assert (notes(world, fork), ran(world)) == (["a", "b"], ["b"])


def test_a_function_that_is_cut_keeps_its_children_and_touches_only_the_copy(world):
    body = f"""(_, {{ shell, withWorktree }}) => withWorktree("w", async ({{ path }}) => {{
        await shell(`cd ${{path}}; {step(world, "a")}`, {{ label: "a" }});
        (await import("node:fs")).appendFileSync(`${{path}}/notes`, "direct\\n");
        await {shell(world, "b")};
        return 1; }})"""
    schemas = "input: { type: 'object' }, output: { type: 'integer' }"
    register(world, "work.ts", f"functions: {{ work: {{ description: 'x', {schemas}, run: {body} }} }}")
    run = world.ended(f"await work({{}}); await withWorktree('w', () => {shell(world, 'c')});")
    before, _ = effects(world, run), ran(world)

    fork = world.fork(run, "a")

    assert (notes(world, fork), ran(world)) == (["a", "direct", "b", "c"], ["b", "c"])
    assert (notes(world, world.fork(fork, "a")), ran(world)) == (["a", "direct", "b", "c"], ["b", "c"])
    world.result(retry := world.retry(fork))
    assert (notes(world, world.fork(retry, "work")), ran(world)) == (["a", "direct", "b", "c"], ["c"])
    assert effects(world, run) == before


@pytest.mark.sandboxed
def test_a_fork_keeps_the_sandbox(world):
    outside = world.write(world.root / "home" / "precious.txt", "untouched")
    graph = command("a", "echo a >> notes") + command("b", f"echo b >> notes; ! echo spoilt > {outside}")
    run = world.ended(dot(graph + "start -> a -> b -> exit"), sandbox="bubblewrap")

    assert (notes(world, world.fork(run, "a")), outside.read_text()) == (["a", "b"], "untouched")


def test_a_visit_is_chosen_by_its_number_and_a_bad_point_lists_the_good_ones(world):
    graph = command("lap", step(world, "lap", "test $(wc -l < notes) = 3 || { cat notes; exit 1; }"))
    run = world.ended(dot(graph + 'start -> lap -> lap\nlap -> exit [condition="outcome=succeeded"]'))
    ran(world)

    for at, laps in [("lap", 0), ("lap@1", 2), ("lap@2", 1), ("@1", 3), (1, 3)]:
        assert (notes(world, world.fork(run, at)), len(ran(world))) == (["lap"] * 3, laps)

    for at in ("lop", "lap@4", "lap@0", "exit", "", "0", "-1", "9999"):
        done = world.ctl("fork", run, f"--at={at}")
        assert (done.returncode, done.stderr.split()[0]) == (1, "INVALID_METADATA:")
        assert f"from 1 to {world.status(run).last_seq}" in done.stderr
        assert "  lap@1\n  lap@2\n  lap@3" in done.stderr
    assert "Did you mean lap?" in refusal(world.fork, run, "lop").message


def test_a_fork_at_any_event_runs_exactly_what_had_not_ended(world):
    script = f"return withWorktree('w', async () => {{ await {shell(world, 'a')}; await {shell(world, 'b')}; }})"
    run = world.ended(script)
    ends = [each["seq"] for each in world.events(run, "operation.completed") if "shell" in each["path"]]
    ran(world)

    for seq in range(1, world.status(run).last_seq + 1):
        assert notes(world, world.fork(run, seq)) == ["a", "b"]
        assert ran(world) == [name for name, end in zip("ab", ends, strict=True) if end > seq]

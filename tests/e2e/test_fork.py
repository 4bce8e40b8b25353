"""`fork`: a new run from a point in another. Only the model is scripted."""

import json
from pathlib import Path

import pytest

from piewf_protocol.methods import Delete, Stop
from tests.support.extensions import register
from tests.support.graphs import command, configured, dot, node, on_branch
from tests.support.world import alive, bash, refusal, run_in, until


def step(world, name, then="true"):
    """A command that leaves a line in the worktree's `notes`, and one in a tally outside it."""
    return f"echo {name} >> notes; echo {name} >> {world.root}/tally; {then}"


def ran(world):
    """The steps that have run since it was last asked."""
    tally = world.root / "tally"
    tally.touch()
    names = tally.read_text().split()
    tally.unlink()
    return names


def chain(world, *names, **endings):
    nodes = "".join(command(name, step(world, name, endings.get(name, "true"))) for name in names)
    return dot(nodes + " -> ".join(["start", *names, "exit"]))


def shell(world, name, then="true"):
    return f"shell({json.dumps(step(world, name, then))}, {{ label: '{name}' }})"


def notes(world, run, worktree=0):
    world.result(run)
    return Path(world.status(run).worktrees[worktree].path, "notes").read_text().split()


def effects(world, run):
    trees = [
        (world.git("rev-parse", each.branch), world.git("status", "--porcelain", cwd=each.path))
        for each in world.status(run).worktrees
    ]
    return trees, world.events(run)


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


def test_paths_and_branches_that_a_script_holds_are_the_forks_own_and_repeat_nothing(world):
    script = """
        const tree = await withWorktree("w", async (tree) => tree);
        await shell(`echo one >> ${tree.path}/notes`, { label: "one" });
        await agent(`Look at ${tree.path.slice(0, -20)} and ${tree.branch}`, { label: "look" });
        await shell(`echo two >> $TREE/notes`, { label: "two", env: { TREE: tree.path } });
        log(tree.branch);
        return tree;"""
    run = world.ended(script)

    fork = world.fork(run, "look")
    world.wait(fork)
    second = world.fork(fork, "look")

    for each in (fork, second):
        tree, (own,) = world.result(each), world.status(each).worktrees
        assert (tree, own.branch) == ({"path": own.path, "branch": own.branch}, f"piewf/{each[:8]}/w")
        assert notes(world, each) == ["two"]  # nothing committed the first line
        assert world.events(each, "program.logged")[0]["message"] == own.branch
    assert (notes(world, run), len(world.model.requests)) == (["one", "two"], 1)


def test_a_branchs_node_stands_for_its_fan_out_and_what_names_the_branches_is_reused(world):
    graph = node("fan", shape="component") + command("a", step(world, "a")) + command("b", step(world, "b"))
    graph += node("pick", shape="tripleoctagon", prompt="Choose") + node("sum", prompt="Sum up")
    graph += command("last", step(world, "last"))
    run = world.ended(dot(graph + "start -> fan\nfan -> a -> pick\nfan -> b -> pick\npick -> sum -> last -> exit"))
    ran(world)

    assert notes(world, world.fork(run, "sum")) == notes(world, run)
    assert (ran(world), len(world.model.requests)) == (["last"], 2)

    world.result(fork := world.fork(run, "a"))
    assert world.events(fork)[0]["ancestry"]["cuts"][0]["after"] == "fan@1"
    assert (ran(world), len(world.model.requests)) == (["last"], 4)
    assert f"piewf/{fork[:8]}/a-" in world.model.requests[2].task
    assert f"piewf/{run[:8]}" not in world.model.requests[2].task


def test_a_failure_before_the_cut_stands_until_the_fork_is_retried(world):
    run = world.ended(f"""
        const first = await agent("flaky\\n@fail 400 1").catch((error) => error.code);
        await {shell(world, "a")}; await {shell(world, "b")};
        return first;""")
    ran(world)

    done = world.ctl("fork", run, "--at", "a", "--background")

    assert "The launch folder is never reset" in done.stderr
    assert world.result(fork := done.stdout.strip()) == "AGENT_FAILED"
    assert (ran(world), len(world.model.requests), world.lines("notes")) == (["b"], 1, ["a", "b", "b"])
    assert world.result(world.retry(fork)) == "echo:flaky"
    assert not world.status(world.fork(run, "b")).warnings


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


def test_a_running_source_is_left_alone_by_its_forks_and_can_still_be_retried(world):
    gate = world.gate()
    run = world.launch(chain(world, "a", "b", b=gate.command))
    source_pid = gate.reached()
    assert "has not come to the end of b@1" in refusal(world.fork, run, "b").message

    stopped = world.fork(run, world.status(run).last_seq)
    gate.reached(2)
    world.call(Stop(run_id=stopped))
    assert alive(source_pid)

    going = world.fork(run, "a")
    fork_pid = gate.reached(3)
    world.call(Stop(run_id=run))
    retry = world.retry(run)
    gate.reached(4)
    assert alive(fork_pid)
    gate.open()

    assert (notes(world, going), notes(world, retry)) == (["a", "b"], ["a", "b", "b"])
    world.result(again := world.retry(stopped))
    assert world.status(again).worktrees[0].branch == f"piewf/{stopped[:8]}/run"
    assert ran(world).count("a") == 1


def test_an_agent_in_flight_at_the_cut_starts_afresh(world):
    run = world.ended("return agent(args)", args=f"work\n{bash('echo done')}")

    fork = world.fork(run, world.events(run, "agent.tool_ended")[0]["seq"])

    assert world.result(fork) == world.result(run)
    assert [len(each.messages) for each in world.model.requests[2:]] == [
        len(each.messages) for each in world.model.requests[:2]
    ]


def test_a_fork_of_a_retry_takes_nothing_that_the_retry_had_yet_to_reuse(world):
    run = world.ended(chain(world, "a", "b", "c"))
    world.result(retry := world.retry(run, rerun=["c"]))
    ran(world)

    fork = world.fork(retry, "a")

    assert (notes(world, fork), ran(world)) == (["a", "b", "c"], ["b", "c"])
    assert (notes(world, world.fork(fork, "b")), ran(world)) == (["a", "b", "c"], ["c"])
    assert (notes(world, world.retry(fork, rerun=["c"])), ran(world)) == (["a", "b", "c"], ["c"])
    assert (notes(world, world.retry(fork, rerun=["a"])), ran(world)) == (["a", "b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize(("edited", "anew"), [("abx", "x"), ("axc", "xc"), ("xbc", "xbc"), ("ac", "c")])
def test_an_edit_may_lie_on_either_side_of_the_cut(world, edited, anew):
    run = world.ended(chain(world, *"abc"))
    before, _ = effects(world, run), ran(world)
    world.write("edited.fabro", chain(world, *edited))

    fork = world.output("fork", run, "--at", "b", "--script", "edited.fabro", "--background")

    assert (notes(world, fork), ran(world)) == (list(edited), list(anew))
    assert effects(world, run) == before


def test_an_answer_before_the_cut_is_kept_and_a_later_one_is_asked_for_again(world):
    run = world.launch("""const ask = (name) => checkpoint({ name, prompt: "Go?", context: null });
        return [await ask("first"), await ask("second")];""")
    for name in ("first", "second"):
        world.reaches(run, "awaiting_input")
        until(lambda name=name: world.respond(run, name=name, approved=False).accepted)

    assert json.loads(world.output("fork", run, "--at", "first", "--auto-approve")) == ["rejected", "approved"]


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


def test_a_child_graph_can_be_cut_in_its_midst(world):
    manager = node("boss", shape="house", stack__child_dot_source=chain(world, "a", "b"))
    run = world.ended(dot(f"{manager}start -> boss -> exit"))
    ran(world)

    assert (notes(world, world.fork(run, "boss/a")), ran(world)) == (["a", "b"], ["b"])


def test_a_dry_runs_fork_is_dry(world):
    run = world.ended(chain(world, "a", "b"), dry_run=True)

    assert world.result(fork := world.fork(run, "a")) == world.result(run)
    assert (ran(world), world.status(fork).warnings, world.git("branch", "--list", "piewf/*")) == ([], [], "")
    assert "It is a dry run" in world.ctl("diff", fork).stderr


def test_a_fork_keeps_the_sandbox(world):
    outside = world.write(world.root / "home" / "precious.txt", "untouched")
    graph = command("a", "echo a >> notes") + command("b", f"echo b >> notes; ! echo spoilt > {outside}")
    run = world.ended(dot(graph + "start -> a -> b -> exit"), sandbox="bubblewrap")

    assert (notes(world, world.fork(run, "a")), outside.read_text()) == (["a", "b"], "untouched")


def test_a_forks_dump_has_the_changes_from_both_sides_of_the_cut(world):
    world.result(fork := world.fork(world.ended(chain(world, "a", "b")), "a"))

    world.output("dump", fork, "--output", world.root / "dump")

    patches = {each.parent.name: each.read_text() for each in (world.root / "dump").glob("nodes/*/diff.patch")}
    assert (patches["a"].endswith("+a\n"), patches["b"].endswith(" a\n+b\n")) == (True, True)


def test_a_retro_is_no_part_of_what_a_fork_keeps(world):
    run = world.ended(f"await withWorktree('w', () => {shell(world, 'a')})", retro=True)

    fork = world.fork(run, world.status(run).last_seq)

    assert (notes(world, fork), ran(world)) == (["a"], ["a"])
    assert len(world.events(fork, "agent.started")) == 1
    assert not any("launch folder" in each for each in world.status(world.fork(run, "a")).warnings)
    assert "retro" not in refusal(world.fork, run, "nowhere").message

"""What goes to remote workers, and what comes back. Temporal, git and Pi are real; the model is scripted."""

import json
from pathlib import Path

import anyio

from piewf_protocol.methods import Delete
from piewfd.operations.remote.cluster import AttemptRefs
from piewfd.workspaces.git import Git
from tests.support.world import bash, refusal


def shown(world, run, path, worktree="remote"):
    branch = next(each.branch for each in world.status(run).worktrees if each.name == worktree)
    return world.git("show", f"{branch}:{path}")


def test_an_agents_edit_on_a_worker_arrives_on_the_runs_branch(world, cluster):
    cluster.hire("ada", "bob")
    world.write("notes.txt", "untracked\n")
    world.write("README.md", "Edited, and not committed.\n")
    # The launcher has neither a Pi nor a model.
    env = {**world.env, "PIEWF_PI": "/nowhere/pi", "LAUNCHERS_TOKEN": "only-on-the-launcher"}
    task = "Edit\n" + bash("cat notes.txt README.md > seen.txt; echo $WORKER:$LAUNCHERS_TOKEN")
    world.write(
        "flow.js",
        f"""
        const said = await agent({json.dumps(task)}, {{ model: "scripted/other:off" }});
        const env = {{ GIVEN: "given-to-" + "one-command" }};
        const {{ stdout }} = await shell("cat seen.txt; echo $GIVEN | wc -c", {{ env }});
        return [said.trim(), stdout, (await shell("git diff --name-only main")).stdout];
        """,
    )
    before = world.git("status", "--porcelain"), world.git("rev-parse", "HEAD")

    run = world.output("run", "flow.js", "--on", cluster.queue, "--background", env=env)
    said, printed, changed = world.result(run)

    assert said in ("ada:", "bob:")
    assert printed == "untracked\nEdited, and not committed.\n21\n"
    assert changed.split() == ["README.md", "flow.js", "notes.txt", "seen.txt"]
    assert shown(world, run, "seen.txt") == "untracked\nEdited, and not committed."
    assert (world.git("status", "--porcelain"), world.git("rev-parse", "HEAD")) == before
    assert "seen.txt" in world.output("diff", run)
    assert "seen.txt" in world.output("transcript", run, "1")

    status = world.status(run)
    [agent] = status.agents
    assert (agent.queue, agent.model, agent.attempt) == (cluster.queue, "scripted/other:off", 1)
    assert agent.worker and status.usage.tokens == 110 * len(world.model.requests) == 220
    assert "seen.txt" in Path(agent.transcript).read_text()
    in_git, in_temporal = cluster.objects(), b"".join(map(cluster.activity, world.events(run, "remote.dispatched")))
    assert b"only-on-the-launcher" not in in_git + in_temporal
    assert (b"given-to-one-command" in in_git, b"given-to-one-command" in in_temporal) == (False, True)

    assert len(cluster.refs()) == 3
    assert "exists nowhere else" in refusal(world.call, Delete(run_id=run, context=world.context())).message
    world.output("delete", run, "--force")
    assert cluster.refs() == []
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_workers_are_told_of_the_remote_without_its_login(world):
    told = {
        "https://me:p@ss@127.0.0.1/a@b.git": "https://127.0.0.1/a@b.git",
        "helper::HTTPS://token@127.0.0.1/x.git": "helper::HTTPS://127.0.0.1/x.git",
        "ftps://me:secret@127.0.0.1/x.git": "ftps://127.0.0.1/x.git",
        "ssh://git@127.0.0.1/x.git": "ssh://git@127.0.0.1/x.git",
    }
    git = Git(str(world.project), world.env)

    assert {url: anyio.run(AttemptRefs(git, url, "run").url) for url in told} == told


def test_concurrent_edits_are_merged_and_a_conflict_keeps_both(world, cluster, gate):
    cluster.hire("ada", "bob")
    run = world.launch(
        """
        const edit = (command) => shell(`${args.gate}; ${command}`, { on: args.queue }).then(() => "ok", (it) => it);
        return withWorktree("work", async () => {
          const all = await Promise.all([edit("echo 1 > README.md"), edit("echo 2 > README.md"), edit("echo 3 > c")]);
          const here = await shell("cat c; echo $WORKER");
          return [all.filter((it) => it !== "ok").map((it) => [it.code, it.message]), here.stdout];
        });
        """,
        args={"gate": gate.command, "queue": cluster.queue},
    )
    gate.reached(3)
    gate.open()

    [[code, message]], here = world.result(run)

    assert (code, here) == ("WORKTREE_FAILED", "3\n\n")
    ours, theirs = world.git("branch", "--list", "piewf/*", "--format=%(refname:short)").split()
    assert all(name in message for name in ("README.md", ours, theirs))
    assert {world.git("show", f"{branch}:README.md") for branch in (ours, theirs)} == {"1", "2"}


def test_workers_see_the_launch_folder_as_it_is_now_and_a_retry_rolls_their_work_back(world, cluster):
    cluster.hire("ada")
    script = """
        const on = args;
        await shell("echo first >> log", { on });
        await shell("echo 1 > local");
        await shell("cat local >> log", { on });
        await shell("echo 2 > local");
        return (await shell("cat local >> log; cat log", { on, label: "last" })).stdout;
    """
    run = world.launch(script, args=cluster.queue)
    assert world.result(run) == "first\n1\n2\n"

    retry = world.retry(run, rerun=["last"])

    assert world.result(retry) == "first\n1\n2\n"
    assert len(world.events(retry, "remote.dispatched")) == 1
    assert world.result(world.fork(retry, "last")) == "first\n1\n2\n"
    assert not (world.project / "log").exists()


def test_values_past_temporals_limit_and_a_handles_conversation_travel(world, cluster):
    cluster.hire("ada", "bob")
    run = cluster.launch("""
        const [long, loud] = await Promise.all([agent("x".repeat(3e6)), shell("yes | head -c 3000000")]);
        const friend = agent.create({ name: "friend" });
        await friend.send("Remember the heron");
        await friend.send("@anew\\nWhich bird?");
        await Promise.all(["a", "b"].map((name) => friend.fork({ name }).send(`@anew\\nFork ${name}`)));
        return [long.length, loud.stdout.length];
    """)

    assert world.result(run) == [3_000_005, 3_000_000]
    for request in world.model.requests[-2:]:
        told = json.dumps(request.messages)
        assert "Remember the heron" in told and "Which bird?" in told and ("Fork a" in told) != ("Fork b" in told)


def test_a_graphs_nodes_follow_the_runs_queue_and_its_hooks_stay(world, cluster):
    cluster.hire("ada")
    world.write(".gitignore", "built\n")
    report = json.dumps({"path": "verdict.json", "content": json.dumps({"preferred_next_label": "good"})})
    task = f"Judge\n@tool write {report}"
    world.write(
        "flow/workflow.fabro",
        f"""digraph G {{
            start [shape=Mdiamond]; done [shape=Msquare]
            write [model="other", reasoning_effort="low", prompt={json.dumps(task)}]
            good [shape=parallelogram, script="cat built > where"]
            bad [shape=parallelogram, script="touch astray"]
            start -> write; write -> bad [label="bad"]; write -> good [label="good"]; good -> done; bad -> done
        }}""",
    )
    world.write(
        "flow/workflow.toml",
        '_version = 1\n[workflow]\ngraph = "workflow.fabro"\n[[run.prepare.steps]]\nscript = "echo on-$WORKER > built"',
    )

    run = world.output("run", "flow/workflow.toml", "--on", cluster.queue, "--background")
    world.result(run)

    [worktree], [agent] = (status := world.status(run)).worktrees, status.agents
    assert shown(world, run, "where", worktree.name) == "on-ada"
    assert Path(worktree.path, "built").read_text() == "on-\n"
    assert agent.model == "scripted/other:low"


def test_a_branch_that_is_made_on_a_worker_is_kept_and_the_workers_own_configuration_is_not_changed(world, cluster):
    [ada] = cluster.hire("ada")
    idea = "git switch -qc idea; echo i > idea; git add .; git commit -qm Idea; git switch -q -"
    command = f"git config --global user.name Agent; {idea}; echo x > x; rm .git"

    run = world.ended("await shell(args)", args=command, on=cluster.queue)

    assert (shown(world, run, "x"), world.git("show", f"piewf/{run[:8]}/remote+idea:idea")) == ("x", "i")
    assert world.status(run).warnings == [f"The branch idea of the worktree is kept as piewf/{run[:8]}/remote+idea."]
    assert not (ada.home / ".gitconfig").exists()


def test_work_in_submodules_on_a_worker_is_kept_whether_or_not_the_user_has_them(world, cluster):
    cluster.hire("ada")
    submodule = "git -c protocol.file.allow=always submodule -q"
    world.git("init", library := world.root / "library")
    world.obey("for n in 1 2; do git -c user.name=A -c user.email=a@b commit -qm $n --allow-empty; done", cwd=library)
    world.obey("; ".join(f"{submodule} add file://{library} {name}" for name in ("ours", "absent", "untouched")))
    world.commit("Submodules")
    world.git("submodule", "deinit", "absent")
    head = world.git("rev-parse", "HEAD", cwd=world.project / "ours")
    steps = f"await shell(args, {{ on: '{cluster.queue}' }}); await shell('cat ours/new > seen');"
    script = f"await withWorktree('w', async () => {{ {steps} }})"

    run = world.ended(script, args=f"{submodule} update --init; echo a > ours/new; echo b > absent/new")

    branch = f"piewf/{run[:8]}/w"
    assert world.git("show", f"{branch}:new", cwd=world.project / "ours") == shown(world, run, "seen", "w") == "a"
    assert world.git("show", f"{branch}.submodule-absent:new") == "b"
    assert world.git("rev-parse", f"{branch}:absent") == world.git("rev-parse", f"{branch}.submodule-absent")
    assert [each.split()[5] for each in world.status(run).warnings] == ["absent", "ours"]
    assert world.git("rev-parse", "HEAD", cwd=world.project / "ours") == head

    run = world.ended(script, args=f"{submodule} update --init --depth 1; echo a > ours/new")

    assert "The work in the submodule ours is lost: git could not copy its history" in world.status(run).warnings[0]

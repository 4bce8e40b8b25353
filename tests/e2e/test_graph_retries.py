"""What a graph's retries and forks keep of their run, and what they do again. The model is scripted."""

from piewf_protocol.methods import Check, Pause
from tests.support.dumps import Dump
from tests.support.graphs import command, configured, dot, hook, node, on_branch, stages


def warnings(world, run):
    return "\n".join(event["message"] for event in world.events(run, "run.warned"))


def test_a_graph_given_by_itself_keeps_the_configuration_of_its_run(world):
    def body(word):
        show = command("show", f"echo {word} {{{{ inputs.target }}}} $DB $(cat deps/x)")
        return node("plan", prompt="Plan.") + show + "start -> plan -> show -> exit"

    world.write(".gitignore", "deps\n")
    settings = '[run]\ngoal = "Ship"\ninputs = {target = "staging"}\nsandbox.env = {DB = "test"}\n'
    settings += '[[run.prepare.steps]]\nscript = "mkdir -p deps; echo made > deps/x"\n'
    settings += hook("stage_complete", f"echo seen >> {world.project}/seen", matcher="^show$")
    run = world.ended(None, **configured(world, body("old"), settings))
    beside = str(world.write("flow/workflow.fabro", dot(body("new"))))
    elsewhere = str(world.write("edited.fabro", dot(body("other"))))

    for retry_draft, word in [
        (lambda: world.fork(run, "plan", script_path=beside), "new"),
        (lambda: world.retry(run, script_path=elsewhere), "other"),
        (lambda: world.retry(run, script=dot(body("inline"))), "inline"),
    ]:
        world.result(child := retry_draft())
        assert Dump(world, child).text("nodes/show/stdout.log") == f"{word} staging test made\n"
    assert len(world.model.requests) == 1 and world.lines("seen") == ["seen"] * 4


def test_an_edited_environment_holds_for_what_runs_anew(world):
    body = command("check", '[ "$MODE" = good ]', goal_gate=True) + "start -> check -> exit"
    run = world.ended(None, **configured(world, body, '[run.sandbox.env]\nMODE = "bad"'))
    configured(world, body, '[run.sandbox.env]\nMODE = "good"')
    assert world.status(run).state == "failed"
    world.result(retry := world.retry(run, rerun=["check"], script_path="flow/workflow.fabro"))
    assert "`run.sandbox.env` has changed" in warnings(world, retry)


def test_automatic_approval_outlasts_a_resume_a_fork_and_a_retry(world):
    gate = world.gate()
    body = command("work", gate.command) + node("ask", shape="hexagon") + "start -> work -> ask -> exit"
    run = world.launch(None, **configured(world, body, '[run.execution]\napproval = "auto"'))
    gate.reached()
    world.call(Pause(run_id=run))
    gate.open()
    world.reaches(run, "paused")
    world.resume(run)
    world.reaches(run, "completed")
    world.reaches(world.fork(run, "work"), "completed")
    world.reaches(world.retry(run, rerun=["ask"]), "completed")


def test_an_edit_that_dirties_the_repository_does_not_move_the_retry_out_of_its_worktree(world):
    body = node("plan", prompt="Plan.") + command("check", "exit 1", goal_gate=True) + "start -> plan -> check -> exit"
    clean = '[run.sandbox.local]\nworktree_mode = "clean"'
    flow = configured(world, body, clean)
    world.commit("Add the workflow")
    run = world.ended(None, **flow)
    configured(world, body.replace("exit 1", "echo yes > here"), clean)
    _, paid = world.retried(run, **flow)
    assert paid == [] and on_branch(world, run, "here") == "yes" and not world.lines("here")

    world.ended(None, **flow)
    assert world.lines("here") == ["yes"]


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


def test_a_retry_reuses_a_failure_that_a_later_try_has_outlived(world):
    tries, ok = world.root / "tries", world.root / "ok"
    flaky = f"echo try >> {tries}; echo try >> log; [ $(wc -l < {tries}) -gt 1 ] || sleep 30"
    body = command("build", flaky, timeout="1s", retry_policy="linear") + command("later", "echo later >> log")
    body += command("last", f"[ -e {ok} ] || sleep 30", timeout="1s", goal_gate=True)
    run = world.ended(dot(body + "start -> build -> later -> last -> exit"))
    again = world.retry(run)
    assert world.wait(again).state == "failed"
    ok.touch()
    world.result(retry := world.retry(again))
    assert tries.read_text().split() == ["try", "try"]
    assert on_branch(world, run, "log").split() == ["try", "try", "later"]
    assert stages(world, retry)[-2] == ("last", "succeeded")


def test_every_retry_and_fork_sets_up_and_cleans_up_and_reuses_the_work_between(world):
    def body(word):
        work = command("a", f"echo a >> {log}; echo a >> work") + command("b", f"echo {word} >> work")
        return work + "start -> a -> b -> exit"

    log = world.root / "log"
    hooks = hook("sandbox_ready", f"echo up >> {log}; echo up >> ups") + hook("sandbox_cleanup", f"echo down >> {log}")
    run = world.ended(None, **configured(world, body("b"), hooks))
    assert "a" in [each.title for each in world.plan(run).reused]
    world.result(retry := world.retry(run))
    world.result(world.retry(retry, script=dot(body("edited"))))
    assert on_branch(world, run, "work").split() == ["a", "edited"]
    world.result(fork := world.fork(retry, "a"))
    assert on_branch(world, fork, "work").split() == ["a", "b"]
    assert log.read_text().split() == ["up", "a", "down", *["up", "down"] * 3]


def test_a_forks_dump_has_the_files_of_a_failure_that_it_reuses(world):
    body = command("a", "echo out; echo x > f; sleep 30", timeout="1s") + command("b", "true")
    run = world.ended(dot(body + "start -> a -> b -> exit"))
    world.result(fork := world.fork(run, "a"))
    source, forked = Dump(world, run), Dump(world, fork)
    assert forked.text("nodes/a/stdout.log") == "out\n"
    for name in ("diff.patch", "stderr.log", "script_timing.json"):
        assert forked[f"nodes/a/{name}"] == source[f"nodes/a/{name}"]


def test_a_dumps_folders_name_points_for_fork_and_diff(world):
    body = command("test", "echo x >> f; [ $(wc -l < f) = 3 ]", max_visits=9) + command("fix", "true")
    run = world.ended(dot(body + 'start -> test -> fix -> test; test -> exit [condition="outcome=succeeded"]'))
    for folder, visit in [("test-visit_2", "test@2"), ("nodes/test/", "test@1")]:
        assert world.output("diff", run, folder) == world.output("diff", run, visit) != ""
    world.result(fork := world.fork(run, "test-visit_2"))
    assert world.events(fork, "run.created")[0]["ancestry"]["cuts"][0]["after"] == "test@2"

    script = world.ended("""for (const n of [1, 2]) await parallel("all", {
        a: () => withWorktree("w", () => shell(`echo line${n} >> f`, {label: "add it"})) })""")
    for folder, line in [("all.a.add-it", "+line1"), ("all.a.add-it-visit_2", "+line2"), ("all-visit_2", "+line2")]:
        assert folder in Dump(world, script).within("nodes")
        assert [each for each in world.output("diff", script, folder).split() if each.startswith("+line")] == [line]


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


def test_a_confined_retro_leaves_the_launch_folder_alone(world):
    run = world.ended(dot(node("a", prompt="Work.") + "start -> a -> exit"), sandbox="bubblewrap", retro=True)
    assert len(world.events(run, "agent.started")) == 2
    assert not (world.project / ".pi").exists()

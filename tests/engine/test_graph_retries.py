"""What a graph's retries and forks keep of their run, and what they do again."""

from piewf_protocol.methods import Pause
from tests.support.dumps import Dump
from tests.support.graphs import command, configured, dot, hook, node, on_branch, stages, warnings


def test_a_graph_given_by_itself_keeps_the_configuration_of_its_run(engine):
    def body(word):
        show = command("show", f"echo {word} {{{{ inputs.target }}}} $DB $(cat deps/x)")
        return node("plan", prompt="Plan.") + show + "start -> plan -> show -> exit"

    engine.write(".gitignore", "deps\n")
    settings = '[run]\ngoal = "Ship"\ninputs = {target = "staging"}\nsandbox.env = {DB = "test"}\n'
    settings += '[[run.prepare.steps]]\nscript = "mkdir -p deps; echo made > deps/x"\n'
    settings += hook("stage_complete", f"echo seen >> {engine.project}/seen", matcher="^show$")
    run = engine.ended(None, **configured(engine, body("old"), settings))
    beside = str(engine.write("flow/workflow.fabro", dot(body("new"))))
    elsewhere = str(engine.write("edited.fabro", dot(body("other"))))

    for retry_draft, word in [
        (lambda: engine.fork(run, "plan", script_path=beside), "new"),
        (lambda: engine.retry(run, script_path=elsewhere), "other"),
        (lambda: engine.retry(run, script=dot(body("inline"))), "inline"),
    ]:
        engine.result(child := retry_draft())
        assert Dump(engine, child).text("nodes/show/stdout.log") == f"{word} staging test made\n"
    assert len(engine.model.requests) == 1 and engine.lines("seen") == ["seen"] * 4


def test_an_edited_environment_holds_for_what_runs_anew(engine):
    body = command("check", '[ "$MODE" = good ]', goal_gate=True) + "start -> check -> exit"
    run = engine.ended(None, **configured(engine, body, '[run.sandbox.env]\nMODE = "bad"'))
    configured(engine, body, '[run.sandbox.env]\nMODE = "good"')
    assert engine.status(run).state == "failed"
    engine.result(retry := engine.retry(run, rerun=["check"], script_path="flow/workflow.fabro"))
    assert "The new `run.sandbox.env` applies only" in warnings(engine, retry)


def test_automatic_approval_outlasts_a_resume_a_fork_and_a_retry(engine):
    gate = engine.gate()
    body = command("work", gate.command) + node("ask", shape="hexagon") + "start -> work -> ask -> exit"
    run = engine.launch(None, **configured(engine, body, '[run.execution]\napproval = "auto"'))
    gate.reached()
    engine.call(Pause(run_id=run))
    gate.open()
    engine.reaches(run, "paused")
    engine.resume(run)
    engine.reaches(run, "completed")
    engine.reaches(engine.fork(run, "work"), "completed")
    engine.reaches(engine.retry(run, rerun=["ask"]), "completed")


def test_an_edit_that_dirties_the_repository_does_not_move_the_retry_out_of_its_worktree(engine):
    body = node("plan", prompt="Plan.") + command("check", "exit 1", goal_gate=True) + "start -> plan -> check -> exit"
    clean = '[run.sandbox.local]\nworktree_mode = "clean"'
    flow = configured(engine, body, clean)
    engine.commit("Add the workflow")
    run = engine.ended(None, **flow)
    configured(engine, body.replace("exit 1", "echo yes > here"), clean)
    _, paid = engine.retried(run, **flow)
    assert paid == [] and on_branch(engine, run, "here") == "yes" and not engine.lines("here")

    engine.ended(None, **flow)
    assert engine.lines("here") == ["yes"]


def test_a_retry_reuses_a_failure_that_a_later_try_has_outlived(engine):
    tries, ok = engine.root / "tries", engine.root / "ok"
    flaky = f"echo try >> {tries}; echo try >> log; [ $(wc -l < {tries}) -gt 1 ] || sleep 30"
    body = command("build", flaky, timeout="1s", retry_policy="linear") + command("later", "echo later >> log")
    body += command("last", f"[ -e {ok} ] || sleep 30", timeout="1s", goal_gate=True)
    run = engine.ended(dot(body + "start -> build -> later -> last -> exit"))
    again = engine.retry(run)
    assert engine.wait(again).state == "failed"
    ok.touch()
    engine.result(retry := engine.retry(again))
    assert tries.read_text().split() == ["try", "try"]
    assert on_branch(engine, run, "log").split() == ["try", "try", "later"]
    assert stages(engine, retry)[-2] == ("last", "succeeded")


def test_every_retry_and_fork_sets_up_and_cleans_up_and_reuses_the_work_between(engine):
    def body(word):
        work = command("a", f"echo a >> {log}; echo a >> work") + command("b", f"echo {word} >> work")
        return work + "start -> a -> b -> exit"

    log = engine.root / "log"
    hooks = hook("sandbox_ready", f"echo up >> {log}; echo up >> ups") + hook("sandbox_cleanup", f"echo down >> {log}")
    run = engine.ended(None, **configured(engine, body("b"), hooks))
    assert "a" in [each.title for each in engine.plan(run).reused]
    engine.result(retry := engine.retry(run))
    engine.result(engine.retry(retry, script=dot(body("edited"))))
    assert on_branch(engine, run, "work").split() == ["a", "edited"]
    engine.result(fork := engine.fork(retry, "a"))
    assert on_branch(engine, fork, "work").split() == ["a", "b"]
    assert log.read_text().split() == ["up", "a", "down", *["up", "down"] * 3]


def test_a_forks_dump_has_the_files_of_a_failure_that_it_reuses(engine):
    body = command("a", "echo out; echo x > f; sleep 30", timeout="1s") + command("b", "true")
    run = engine.ended(dot(body + "start -> a -> b -> exit"))
    engine.result(fork := engine.fork(run, "a"))
    source, forked = Dump(engine, run), Dump(engine, fork)
    assert forked.text("nodes/a/stdout.log") == "out\n"
    for name in ("diff.patch", "stderr.log", "script_timing.json"):
        assert forked[f"nodes/a/{name}"] == source[f"nodes/a/{name}"]


def test_a_dumps_folders_name_points_for_fork_and_diff(engine):
    body = command("test", "echo x >> f; [ $(wc -l < f) = 3 ]", max_visits=9) + command("fix", "true")
    run = engine.ended(dot(body + 'start -> test -> fix -> test; test -> exit [condition="outcome=succeeded"]'))
    for folder, visit in [("test-visit_2", "test@2"), ("nodes/test/", "test@1")]:
        assert engine.output("diff", run, folder) == engine.output("diff", run, visit) != ""
    engine.result(fork := engine.fork(run, "test-visit_2"))
    assert engine.events(fork, "run.created")[0]["ancestry"]["cuts"][0]["after"] == "test@2"

    script = engine.ended("""for (const n of [1, 2]) await parallel("all", {
        a: () => withWorktree("w", () => shell(`echo line${n} >> f`, {label: "add it"})) })""")
    for folder, line in [("all.a.add-it", "+line1"), ("all.a.add-it-visit_2", "+line2"), ("all-visit_2", "+line2")]:
        assert folder in Dump(engine, script).within("nodes")
        assert [each for each in engine.output("diff", script, folder).split() if each.startswith("+line")] == [line]

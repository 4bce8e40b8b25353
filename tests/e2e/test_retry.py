"""A retry pays only for what failed, changed or was forced."""

import json
import re
import shlex

from piewf_protocol.methods import Context, List, Retry, Stop
from tests.support.world import bash, refusal

BRANCHES = """
    await agent("before");
    await parallel("sides", {
      left: async () => { await agent("left one"); await agent("left two"); await agent("left three"); },
      right: async () => { await agent("right one"); await agent("right two"); },
    });
    return agent("after");"""


def write(name):
    return f"agent(`write {name}\\n@tool write {json.dumps({'path': name, 'content': name})}`)"


def files(world, ref):
    return world.git("ls-tree", "--name-only", ref).split()[1:]  # less the README


def rerun_tasks(world, run, **edits):
    """Gives the retry, and the agents that it paid for."""
    before = len(world.model.requests)
    child = world.retry(run, **edits)
    world.wait(child)
    return child, list(dict.fromkeys(world.tasks[before:]))


def test_of_102_agents_a_retry_asks_only_the_two_that_failed(world):
    run = world.ended("""
        const task = (n) => () => agent(`Item ${n}` + (n % 50 === 17 ? "\\n@fail 400 1" : ""));
        return parallel("items", Object.fromEntries(Array.from({ length: 102 }, (_, n) => [`k${n}`, task(n)])));""")
    assert len(world.model.requests) == 102

    child = world.retry(run)

    assert world.result(child) == {f"k{n}": f"echo:Item {n}" for n in range(102)}
    assert sorted(world.tasks[102:]) == ["Item 17", "Item 67"]
    status = world.status(child)
    assert (status.parent_run_id, status.usage.tokens, status.usage.agent_launches) == (run, 102 * 110, 104)
    assert sum(agent.reused_from == run for agent in status.agents) == 100


def test_a_failure_says_what_failed_and_what_a_retry_would_keep(world):
    run = world.ended("await parallel('p', {good: () => agent('fine'), bad: () => agent('@fail 400 9', {label: 'B'})})")
    report = world.wait(run).diagnostics

    assert (report.failed_agent.label, report.failed_agent.structural_path) == ("B", ["p", "bad"])
    assert report.retry.incomplete_paths == [report.failed_at]
    assert [path.split(":")[0] for path in report.retry.completed_paths] == ["p/good/agent"]
    assert report.completed_sibling_paths == report.retry.completed_paths
    assert f"piewfctl retry {run[:8]}" in world.ctl("wait", run).stderr


def test_an_edit_reruns_that_agent_what_follows_in_its_branch_and_what_follows_the_join(world):
    run = world.ended(BRANCHES)

    _, tasks = rerun_tasks(world, run, script=BRANCHES.replace("left two", "left 2"))

    assert tasks == ["left 2", "left three", "after"]


def test_edits_that_ask_for_nothing_new_cost_nothing(world):
    run = world.ended(BRANCHES)
    edited = "// moved down\nphase('new');\n" + BRANCHES.replace(
        '"left one"', '"left " + "one", {label: "L", retries: 3}'
    )

    assert rerun_tasks(world, run, script=edited)[1] == []


def test_removing_or_adding_a_step_reruns_what_follows_it(world):
    without = BRANCHES.replace('await agent("right one");', "")
    run = world.ended(BRANCHES)

    child, tasks = rerun_tasks(world, run, script=without)
    assert tasks == ["right two", "after"]
    assert rerun_tasks(world, child, script=BRANCHES)[1] == ["right two", "after"]


def test_rerun_takes_a_path_a_scope_or_a_label(world):
    run = world.ended(BRANCHES.replace('"after"', '"after", {label: "Last"}'))
    left_two = next(agent.path for agent in world.status(run).agents if agent.title == "left two")

    assert rerun_tasks(world, run, rerun=[left_two])[1] == ["left two", "left three", "after"]
    assert rerun_tasks(world, run, rerun=["sides/right"])[1] == ["right one", "right two", "after"]
    assert rerun_tasks(world, run, rerun=["Last"])[1] == ["after"]
    assert f"Did you mean {left_two}?" in refusal(world.retry, run, rerun=[left_two[:-1]]).message


def test_a_retry_of_an_unfinished_edit_still_knows_what_is_stale(world):
    run = world.ended(BRANCHES)
    failed, tasks = rerun_tasks(world, run, script=BRANCHES.replace("left two", "left 2\\n@fail 400 1"))
    assert tasks == ["left 2"]

    assert rerun_tasks(world, failed)[1] == ["left 2", "left three", "after"]


def test_a_retry_of_a_retry_and_a_second_retry_of_the_first_run_pay_nothing_twice(world):
    run = world.ended("await agent('one'); await agent('two\\n@fail 400 1'); await agent('three\\n@fail 400 1')")
    child, _ = rerun_tasks(world, run)

    assert rerun_tasks(world, child)[1] == ["three"]
    assert rerun_tasks(world, run)[1] == []


def test_the_plan_is_free_and_says_why_and_what_it_cost(world):
    run = world.ended(BRANCHES)
    edited = world.write("edited.js", BRANCHES.replace("left two", "left 2"))
    requests = len(world.model.requests)

    plan = json.loads(world.output("retry", run, "--script", edited, "--plan", "--json"))

    assert sorted(each["title"] for each in plan["reused"]) == ["before", "left one", "right one", "right two"]
    [changed] = plan["rerun"]
    assert (changed["title"], changed["lastTime"]["tokens"]) == ("left 2", 110) and "has changed" in changed["reason"]
    assert [each["title"] for each in plan["unreached"]] == ["left three", "after"]
    shown = world.output("retry", run, "--script", edited, "--plan")
    assert "Run anew (1, $0.0001 last time):" in shown and "Each branch of the plan stops" in shown
    assert len(world.model.requests) == requests and len(world.call(List())) == 1


def test_a_failure_after_a_nonzero_exit_offers_the_exact_rerun(world):
    script = """await parallel("checks", {
        "unit tests": async () => { await agent("fix"); if ((await shell("test -e ok")).exitCode) throw Error("red"); },
        lint: async () => { await shell("false"); await shell("true"); },
    }); return "green";"""
    failed = world.ctl("run", world.write("flow.js", script))
    [offer] = re.findall(r"piewfctl (retry .*)", failed.stderr)
    world.write("ok", "")

    assert offer.count("--rerun") == 1
    assert world.output(*shlex.split(offer)) == '"green"'
    assert world.tasks == ["fix"]


def test_a_command_that_is_reused_after_a_failure_is_made_good_draws_a_warning(world):
    run = world.ended("await agent('fix\\n@fail 400 1').catch(() => {}); await shell('true'); throw new Error('end')")
    child, _ = rerun_tasks(world, run)

    [warning] = world.status(child).warnings
    assert "may be out of date" in warning and "--rerun shell:" in warning


def test_a_stopped_or_timed_out_agent_goes_on_from_its_last_finished_turn(world):
    task = "\n".join(["Work.", bash("echo first >> calls"), "@hold reply"])
    stopped = world.launch("return agent(args)", args=task)
    world.asked(2)
    world.call(Stop(run_id=stopped))
    timed_out = world.retry(stopped, script="return agent(args, {timeoutMs: 200})")
    assert world.wait(timed_out).error.code == "AGENT_TIMEOUT"
    world.model.release("reply")

    last = world.retry(timed_out, script="return agent(args, {timeoutMs: 600000})")

    world.result(last)
    assert world.lines("calls") == ["first"]
    usage = world.status(last).usage
    assert (usage.tokens, usage.agent_launches) == (220, 1)


def test_an_agent_keeps_its_model_through_a_retry_unless_it_is_forced(world):
    world.settings({"modelAliases": {"worker": "scripted/echo:off"}})
    run = world.ended("await agent('x\\n@fail 400 9', {model: 'worker', label: 'W'})")
    world.settings({"modelAliases": {"worker": "scripted/other:off"}})

    child, _ = rerun_tasks(world, run)
    rerun_tasks(world, child, rerun=["W"])

    assert [request.model for request in world.model.requests] == ["echo", "echo", "other"]
    assert "aliases have changed" in world.status(child).warnings[0]


def test_a_retry_takes_the_callers_environment_and_survives_a_crash(world, gate):
    run = world.ended(
        f"""
        await agent("paid");
        await shell(`test -n "$KEY" || sleep 600; {gate.command}`, {{ timeoutMs: args }});""",
        args=1,
    )
    world.env["KEY"] = "replaced"
    child = world.retry(run, script=world.events(run)[0]["source"]["value"].replace("args", "null"))
    gate.reached()
    world.crash()
    gate.open()

    world.result(child)
    assert world.tasks == ["paid"]


def test_a_retry_is_refused_for_the_wrong_state_a_busy_lineage_or_lost_trust_or_tools(world, gate):
    def refused(run, **parameters):
        failure = refusal(world.call, Retry(**{"run_id": run, "context": world.context(), **parameters}))
        assert failure.code == "RESUME_INCOMPATIBLE"
        return failure.message

    extension = world.install("stamp.ts")
    session = Context(cwd=str(world.project), env=world.env, session_id="s", trusted=True)
    run = world.ended("await agent('@fail 400 9')", context=session)
    assert "No run has the ID" in refused("nothing")
    assert "is failed, not stopped" in refused(run, expected_state="stopped")
    assert "not trusted now" in refused(run, context=world.context(trusted=False))
    extension.unlink()
    assert "stamp.ts" in refused(run)

    child = world.retry(run, script=f"await shell(`{gate.command}`)")
    assert f"already has a retry, {child[:8]}" in refused(run)
    assert "piewfctl wait" in refused(child)
    world.call(Stop(run_id=child))
    assert "is stopped" in refused(child, context=session)


def test_an_edit_in_a_worktree_takes_the_old_files_off_the_branch_and_keeps_them_under_a_backup_ref(world):
    script = f"""return withWorktree("w", async (tree) => {{
        await {write("a")}; await {write("b")}; await {write("c")}; return tree; }});"""
    run = world.launch(script)
    tree = world.result(run)
    world.write(f"{tree['path']}/by-hand", "not committed")
    edited = script.replace(write("b"), write("b2"))
    assert any("The worktree 'w' is reset" in note for note in world.plan(run, script=edited).notes)
    assert files(world, tree["branch"]) == ["a", "b", "c"]

    child, tasks = rerun_tasks(world, run, script=edited)

    assert (world.result(child), tasks) == (tree, ["write b2", "write c"])
    assert files(world, tree["branch"]) == ["a", "b2", "c"]
    backup = world.git("for-each-ref", "--format=%(refname)", "refs/piewf/backup")
    assert files(world, backup) == ["a", "b", "by-hand", "c"]


def test_removing_a_worktrees_last_step_takes_its_files_off_the_branch(world):
    script = f"return withWorktree('w', async (tree) => {{ await {write('a')}; await {write('b')}; return tree; }})"
    child, tasks = rerun_tasks(world, world.ended(script), script=script.replace(f"await {write('b')};", ""))

    assert (tasks, files(world, world.result(child)["branch"])) == ([], ["a"])


def test_a_persons_fix_in_a_worktree_stays_when_nothing_that_changed_files_is_discarded(world):
    run = world.ended(f"""return withWorktree("w", async (tree) => {{
        await {write("a")};
        if ((await shell("test -e fix", {{ label: "gate" }})).exitCode) throw new Error("red");
        return tree; }});""")
    world.write(f"{world.status(run).worktrees[0].path}/fix", "")

    child, tasks = rerun_tasks(world, run, rerun=["gate"])

    assert (tasks, files(world, world.result(child)["branch"])) == ([], ["a", "fix"])


def test_a_rollback_reruns_a_siblings_later_work_in_the_same_worktree(world):
    script = f"""return withWorktree("w", async (tree) => {{
        await parallel("p", {{ x: () => {write("x")}, y: () => {write("y")} }}); return tree; }});"""
    run = world.ended(script, concurrency=1)

    child, tasks = rerun_tasks(world, run, script=script.replace(write("x"), write("x2")))

    assert (tasks, files(world, world.result(child)["branch"])) == (["write x2", "write y"], ["x2", "y"])


def test_a_rollback_that_the_plan_could_not_foresee_keeps_what_was_already_reused(world):
    script = f"""await parallel("p", {{
        x: async () => {{
          const pick = await agent("pick 1");
          await withWorktree("w", () => (pick.endsWith("1") ? {write("x1")} : {write("x2")}));
        }},
        y: async () => {{
          await shell("until git cat-file -e $(git for-each-ref --format='%(refname)' '*/*/*/*/w'):x1; do :; done");
          await withWorktree("w", () => {write("y")});
        }},
    }});"""
    run = world.ended(script, concurrency=1)

    child, tasks = rerun_tasks(world, run, script=script.replace("pick 1", "pick 2"))

    assert (tasks, files(world, world.status(child).worktrees[0].branch)) == (["pick 2", "write x2"], ["x2", "y"])

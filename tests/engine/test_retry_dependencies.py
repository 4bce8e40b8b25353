"""A retry runs again what depends on a change, and reuses the rest from any run of its family."""

import re

import pytest

from piewf_protocol.methods import List
from tests.support.claude import DOWN, META

POOL = """
    const queue = [...args], done = {};
    const worker = async () => {
      while (queue.length) {
        const task = queue.shift();
        done[task.split("\\n")[0]] = await agent(task, { timeoutMs: 600000 }).catch((error) => error.code);
      }
    };
    await parallel("pool", { one: worker, two: worker });
    return done;"""
TASKS = ["a\n@fail 400 1\n@sleep 60000", *(f"{name}\n@sleep {seconds}000" for seconds, name in enumerate("bcdef", 1))]


def workers_of(engine, run):
    return {agent.title: agent.path.split("/")[1] for agent in engine.status(run).agents}


def test_adding_a_forgotten_await_runs_the_test_again(engine):
    script = """
        const build = shell("until [ -e tested ]; do sleep 0.02; done; touch built");
        const test = await shell("test -e built; found=$?; touch tested; exit $found");
        await build;
        return test.exitCode;"""
    run = engine.ended(script)

    retry, _ = engine.retried(run, script=script.replace("const build =", "const build = await"))

    assert (engine.result(run), engine.result(retry)) == (1, 0)
    assert len(engine.events(retry, "shell.started")) == 1


def test_a_branch_that_awaits_an_edited_call_through_a_shared_promise_runs_again(engine):
    script = """
        let plan;
        await parallel("p", {
          planner: () => (plan = agent("plan 1")),
          builder: async () => { await agent("set up"); await plan; await agent("build"); },
          bystander: async () => { await agent("look\\n@sleep 60000"); await agent("look again"); },
        });"""

    assert engine.retried(engine.ended(script), script=script.replace("plan 1", "plan 2"))[1] == ["plan 2", "build"]


@pytest.mark.parametrize("edit", [None, POOL.replace("600000", "900000")], ids=["no edit", "a raised timeout"])
def test_a_pool_pays_only_for_its_failed_task_though_the_others_change_hands(engine, edit):
    run = engine.ended(POOL, args=TASKS)
    assert engine.result(run)["a"] == "AGENT_FAILED"

    retry, tasks = engine.retried(run, script=edit)

    assert (tasks, engine.result(retry)) == (["a"], {name: f"echo:{name}" for name in "abcdef"})
    assert (workers_of(engine, run)["c"], workers_of(engine, retry)["c"]) == ("one", "two")


@pytest.mark.parametrize(
    ("failures", "paid_for"), [(1, ["lint", "review", "report"]), (9, ["lint", "report"])], ids=["passes", "fails"]
)
def test_after_an_edit_what_follows_a_caught_failure_runs_again_only_if_that_now_passes(engine, failures, paid_for):
    script = f"await agent('lint\\n@fail 400 {failures}').catch(() => {{}}); await agent('review'); await agent('sum')"

    assert engine.retried(engine.ended(script), script=script.replace("sum", "report"))[1] == paid_for


def test_a_deadline_that_was_met_is_met_again_when_another_branch_is_edited(engine):
    script = f"""{META}
        const deadline = (ms) => new Promise((resolve) => setTimeout(resolve, ms, "late"));
        const within = async (ms, task) => agent(`after ${{await Promise.race([deadline(ms), agent(task)])}}`);
        return parallel([
          () => within(60_000, "quick\\n@sleep 30000"),
          () => within(60_000, "slow\\n@sleep 90000"),
          () => agent("old\\n@sleep 120000"),
        ]);"""
    run = engine.ended(script)
    assert engine.result(run) == ["echo:after echo:quick", "echo:after late", "echo:old"]

    retry, tasks = engine.retried(run, script=script.replace("old", "new"))

    assert (tasks, engine.result(retry)) == (["new"], ["echo:after echo:quick", "echo:after late", "echo:new"])


@pytest.mark.parametrize(("seconds", "winner"), [(10, "echo:new"), (50, "echo:kept")])
def test_a_reused_agent_takes_as_long_as_it_first_did_in_a_race_with_a_new_one(engine, seconds, winner):
    script = "return Promise.race([agent('kept\\n@sleep 30000'), agent('old\\n@sleep 60000')])"
    edited = script.replace("old\\n@sleep 60000", f"new\\n@sleep {seconds}000")

    retry, tasks = engine.retried(engine.ended(script), script=edited)

    assert (tasks, engine.result(retry)) == (["new"], winner)


def test_a_retry_builds_on_the_named_run_though_the_clock_has_been_set_back(engine):
    count = f"shell('cd {engine.root}; echo >> count; wc -l < count', {{ label: 'count' }})"
    script = f"return withWorktree('w', async () => (await {count}).stdout.trim())"
    runs = [engine.ended(script)]
    for _ in range(2):
        engine.stop_daemon()
        engine.clock.advance(-3600)
        runs.append(engine.retried(runs[-1], rerun=["count"])[0])
    first, second, third = (engine.status(run).created_at for run in runs)
    assert first > second > third

    assert [engine.result(engine.retry(runs[n])) for n in (2, 1, 2)] == ["3", "2", "3"]


def test_the_plan_and_the_retry_warn_once_head_has_moved(engine):
    run = engine.ended("await agent('review')")
    assert "HEAD" not in engine.output("retry", run, "--plan")
    before = engine.git("rev-parse", "HEAD")
    engine.write("newer", "")
    engine.commit("Newer")
    moved = f"HEAD has moved from {before[:12]} to {engine.git('rev-parse', 'HEAD')[:12]}"

    plan = engine.output("retry", run, "--plan")
    retry, tasks = engine.retried(run)

    [warning] = engine.status(retry).warnings
    assert moved in plan
    assert (warning.startswith(moved), tasks) == (True, [])
    assert engine.status(engine.retried(retry)[0]).warnings == [warning]


def test_the_list_has_each_runs_own_cost_and_marks_the_retries(engine):
    run = engine.ended(f"await agent('one\\n@usage 2000000 0'); await agent('two\\n@usage 1000000 0\\n{DOWN}')")
    retry, _ = engine.retried(run)
    free, _ = engine.retried(retry)

    rows = {row[:8]: row for row in engine.output("list").splitlines()}

    shown = [re.findall(r"retry of \w+|\$[\d.]+", rows[each[:8]]) for each in (run, retry, free)]
    assert shown == [["$2.00"], [f"retry of {run[:8]}", "$1.00"], [f"retry of {retry[:8]}", "$0.00"]]
    assert sum(each.usage.cost_usd for each in engine.call(List())) == engine.status(free).usage.cost_usd == 3


def test_an_agent_that_is_reused_after_a_failure_is_made_good_is_named_with_its_rerun(engine):
    run = engine.ended(
        "await agent('write\\n@fail 400 1').catch(() => null); await agent('review'); await agent('ship');"
    )

    retry, tasks = engine.retried(run)

    [warning] = engine.status(retry).warnings
    assert (tasks, warning.partition(", though")[0]) == (["write"], "The result of `review` is reused")
    assert engine.retried(retry, rerun=[warning.rpartition(" ")[2]])[1] == ["review", "ship"]


def test_equal_calls_in_one_scope_stay_with_what_they_follow_when_an_edit_changes_their_order(engine):
    script = """await Promise.all(["a v1", "b\\n@sleep 9000"].map(async (task) => {
        await agent(task);
        await agent("review");
    }));"""
    run = engine.ended(script)
    engine.model.reset()

    retry, _ = engine.retried(run, script=script.replace("v1", "v2"))

    assert engine.tasks == ["a v2", "review"]
    first_review = next(each for each in engine.events(retry, "operation.requested") if each["title"] == "review")
    assert first_review["source"] == [run, f"{first_review['path']}:2"]

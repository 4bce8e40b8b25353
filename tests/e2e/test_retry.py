"""A retry pays only for what failed, changed or was forced."""

import json
import re
import shlex

import pytest

from piewf_protocol.methods import Context, List, Retry, Stop
from tests.support.world import bash, refusal

BRANCHES = """
    await agent("before");
    await parallel("sides", {
      left: async () => { await agent("left one"); await agent("left two"); await agent("left three"); },
      right: async () => { await agent("right one"); await agent("right two"); },
    });
    return agent("after");"""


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

    _, tasks = world.retried(run, script=BRANCHES.replace("left two", "left 2"))

    assert tasks == ["left 2", "left three", "after"]


def test_edits_that_ask_for_nothing_new_cost_nothing(world):
    run = world.ended(BRANCHES)
    edited = "// moved down\nphase('new');\n" + BRANCHES.replace(
        '"left one"', '"left " + "one", {label: "L", retries: 3}'
    )

    assert world.retried(run, script=edited)[1] == []


def test_removing_or_adding_a_step_reruns_what_follows_it(world):
    without = BRANCHES.replace('await agent("right one");', "")
    run = world.ended(BRANCHES)

    child, tasks = world.retried(run, script=without)
    assert tasks == ["right two", "after"]
    assert world.retried(child, script=BRANCHES)[1] == ["right two", "after"]


def test_rerun_takes_a_path_a_scope_or_a_label(world):
    run = world.ended(BRANCHES.replace('"after"', '"after", {label: "Last"}'))
    left_two = next(agent.path for agent in world.status(run).agents if agent.title == "left two")

    assert world.retried(run, rerun=[left_two])[1] == ["left two", "left three", "after"]
    assert world.retried(run, rerun=["sides/right"])[1] == ["right one", "right two", "after"]
    assert world.retried(run, rerun=["Last"])[1] == ["after"]
    assert f"Did you mean {left_two}?" in refusal(world.retry, run, rerun=[left_two[:-1]]).message


def test_a_retry_of_an_unfinished_edit_still_knows_what_is_stale(world):
    run = world.ended(BRANCHES)
    failed, tasks = world.retried(run, script=BRANCHES.replace("left two", "left 2\\n@fail 400 1"))
    assert tasks == ["left 2"]

    assert world.retried(failed)[1] == ["left 2", "left three", "after"]


def test_a_retry_of_a_retry_and_a_second_retry_of_the_first_run_pay_nothing_twice(world):
    run = world.ended("await agent('one'); await agent('two\\n@fail 400 1'); await agent('three\\n@fail 400 1')")
    child, _ = world.retried(run)

    assert world.retried(child)[1] == ["three"]
    assert world.retried(run)[1] == []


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


def test_the_plan_says_when_the_script_would_only_fail(world):
    run = world.ended("await Promise.all([shell('true'), shell(':')])")

    plan = world.plan(run, script="await Promise.race([shell('true'), shell(':')]); throw new Error('oops')")

    assert (len(plan.reused), plan.rerun) == (2, [])
    assert plan.notes[0] == "The script fails with nothing run anew: SCRIPT_ERROR: oops (line 1)"


def test_a_failure_after_a_nonzero_exit_offers_the_exact_rerun(world):
    script = """await parallel("checks", {
        "unit tests": async () => { await agent("fix"); if ((await shell("test -e ok")).exitCode) throw Error("red"); },
        lint: async () => { await shell("false"); await shell("true"); },
    }); return "green";"""
    failed = world.ctl("run", world.write("flow.js", script))
    [offer] = re.findall(r"To ask again: piewfctl (retry .*)", failed.stderr)
    world.write("ok", "")

    assert offer.count("--rerun") == 1
    assert world.output(*shlex.split(offer)) == '"green"'
    assert world.tasks == ["fix"]


def test_a_command_that_is_reused_after_a_failure_is_made_good_draws_a_warning(world):
    run = world.ended("await agent('fix\\n@fail 400 1').catch(() => {}); await shell('true'); throw new Error('end')")
    child, _ = world.retried(run)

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

    child, _ = world.retried(run)
    world.retried(child, rerun=["W"])

    assert [request.model for request in world.model.requests] == ["echo", "echo", "other"]
    assert "aliases have changed" in world.status(child).warnings[0]


@pytest.mark.cold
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


def test_retrying_the_first_run_again_builds_on_whichever_run_has_more_to_reuse(world):
    run, left = world.ended(BRANCHES), BRANCHES.replace("left two", "left 2")
    world.retried(run, script=left)

    assert world.retried(run, script=left.replace('"after"', '"last"'))[1] == ["last"]
    last, tasks = world.retried(run, script=BRANCHES.replace("right two", "right 2"))
    assert tasks == ["right 2", "after"]
    assert world.status(last).usage.agent_launches == len(world.tasks)


def test_raising_a_timeout_repeats_nothing_even_in_a_chain_beside_it(world):
    script = """await Promise.all([
        agent("slow\\n@fail 400 1", { timeoutMs: 600000 }).catch(() => {})
          .then(() => agent("a2")).then(() => shell("touch a2")),
        shell("until [ -e a2 ]; do sleep 0.02; done").then(() => agent("b2")),
    ]);"""

    assert world.retried(world.ended(script), script=script.replace("600000", "900000"))[1] == ["slow"]


def test_a_retry_that_could_only_fail_again_says_what_to_rerun(world):
    run = world.launch(
        "const no = await checkpoint({name: 'go', prompt: 'Go?', context: 0}); await shell('true'); throw no"
    )
    world.reaches(run, "awaiting_input")
    world.respond(run, name="go", approved=False)
    world.wait(run)

    again = world.ctl("retry", run).stderr

    assert "reused  go: rejected" in again and "--rerun checkpoint:" in again

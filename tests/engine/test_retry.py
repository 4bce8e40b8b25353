"""A retry pays only for what failed, changed or was forced."""

import json
import re
import shlex

from piewf_protocol.methods import List
from tests.support.scripts import BRANCHES
from tests.support.world import refusal


def test_of_102_agents_a_retry_asks_only_the_two_that_failed(engine):
    run = engine.ended("""
        const task = (n) => () => agent(`Item ${n}` + (n % 50 === 17 ? "\\n@fail 400 1" : ""));
        return parallel("items", Object.fromEntries(Array.from({ length: 102 }, (_, n) => [`k${n}`, task(n)])));""")
    assert len(engine.model.requests) == 102

    child = engine.retry(run)

    assert engine.result(child) == {f"k{n}": f"echo:Item {n}" for n in range(102)}
    assert sorted(engine.tasks[102:]) == ["Item 17", "Item 67"]
    status = engine.status(child)
    assert (status.parent_run_id, status.usage.tokens, status.usage.agent_launches) == (run, 102 * 110, 104)
    assert sum(agent.reused_from == run for agent in status.agents) == 100


def test_a_failure_says_what_failed_and_what_a_retry_would_keep(engine):
    run = engine.ended(
        "await parallel('p', {good: () => agent('fine'), bad: () => agent('@fail 400 9', {label: 'B'})})"
    )
    report = engine.wait(run).diagnostics

    assert (report.failed_agent.label, report.failed_agent.structural_path) == ("B", ["p", "bad"])
    assert report.retry.incomplete_paths == [report.failed_at]
    assert [path.split(":")[0] for path in report.retry.completed_paths] == ["p/good/agent"]
    assert report.completed_sibling_paths == report.retry.completed_paths
    assert f"piewfctl retry {run[:8]}" in engine.ctl("wait", run).stderr


def test_edits_that_ask_for_nothing_new_cost_nothing(engine):
    run = engine.ended(BRANCHES)
    edited = "// moved down\nphase('new');\n" + BRANCHES.replace(
        '"left one"', '"left " + "one", {label: "L", retries: 3}'
    )

    assert engine.retried(run, script=edited)[1] == []


def test_removing_or_adding_a_step_reruns_what_follows_it_and_undoing_that_costs_nothing(engine):
    without = BRANCHES.replace('await agent("right one");', "")

    for script, edited, added in [(BRANCHES, without, []), (without, BRANCHES, ["right one"])]:
        child, tasks = engine.retried(engine.ended(script), script=edited)
        assert tasks == [*added, "right two", "after"]
        assert engine.retried(child, script=script)[1] == []


def test_rerun_takes_a_path_a_scope_or_a_label(engine):
    run = engine.ended(BRANCHES.replace('"after"', '"after", {label: "Last"}'))
    left_two = next(agent.path for agent in engine.status(run).agents if agent.title == "left two")

    assert engine.retried(run, rerun=[left_two])[1] == ["left two", "left three", "after"]
    assert engine.retried(run, rerun=["sides/right"])[1] == ["right one", "right two", "after"]
    assert engine.retried(run, rerun=["Last"])[1] == ["after"]
    assert f"Did you mean {left_two}?" in refusal(engine.retry, run, rerun=[left_two[:-1]]).message


def test_a_retry_of_an_unfinished_edit_still_knows_what_is_stale(engine):
    run = engine.ended(BRANCHES)
    failed, tasks = engine.retried(run, script=BRANCHES.replace("left two", "left 2\\n@fail 400 1"))
    assert tasks == ["left 2"]

    assert engine.retried(failed)[1] == ["left 2", "left three", "after"]


def test_a_retry_of_a_retry_and_a_second_retry_of_the_first_run_pay_nothing_twice(engine):
    run = engine.ended("await agent('one'); await agent('two\\n@fail 400 1'); await agent('three\\n@fail 400 1')")
    child, _ = engine.retried(run)

    assert engine.retried(child)[1] == ["three"]
    assert engine.retried(run)[1] == []


def test_the_plan_is_free_and_says_why_and_what_it_cost(engine):
    run = engine.ended(BRANCHES)
    edited = engine.write("edited.js", BRANCHES.replace("left two", "left 2"))
    requests = len(engine.model.requests)

    plan = json.loads(engine.output("retry", run, "--script", edited, "--plan", "--json"))

    assert sorted(each["title"] for each in plan["reused"]) == ["before", "left one", "right one", "right two"]
    [changed] = plan["rerun"]
    assert (changed["title"], changed["lastTime"]["tokens"]) == ("left 2", 110) and "has changed" in changed["reason"]
    assert [each["title"] for each in plan["unreached"]] == ["left three", "after"]
    shown = engine.output("retry", run, "--script", edited, "--plan")
    assert "Run anew (1, $0.0001 last time):" in shown and "Each branch of the plan stops" in shown
    assert len(engine.model.requests) == requests and len(engine.call(List())) == 1


def test_the_plan_says_when_the_script_would_only_fail(engine):
    run = engine.ended("await Promise.all([shell('true'), shell(':')])")

    plan = engine.plan(run, script="await Promise.race([shell('true'), shell(':')]); throw new Error('oops')")

    assert (len(plan.reused), plan.rerun) == (2, [])
    assert plan.notes[0] == "The script fails with nothing run anew: SCRIPT_ERROR: oops (line 1)"


def test_a_failure_after_a_nonzero_exit_offers_the_exact_rerun(engine):
    script = """await parallel("checks", {
        "unit tests": async () => { await agent("fix"); if ((await shell("test -e ok")).exitCode) throw Error("red"); },
        lint: async () => { await shell("false"); await shell("true"); },
    }); return "green";"""
    failed = engine.ctl("run", engine.write("flow.js", script))
    [offer] = re.findall(r"To ask again: piewfctl (retry .*)", failed.stderr)
    engine.write("ok", "")

    assert offer.count("--rerun") == 1
    assert engine.output(*shlex.split(offer)) == '"green"'
    assert engine.tasks == ["fix"]


def test_a_failure_that_is_made_good_repeats_the_command_after_it_and_no_agent(engine):
    run = engine.ended("""
        await shell("echo before >> ran");
        await agent("fix\\n@fail 400 1").catch(() => {});
        await agent("review");
        await shell("echo after >> ran");""")

    _, tasks = engine.retried(run)

    assert (tasks, engine.lines("ran")) == (["fix"], ["before", "after", "after"])


def test_an_agent_keeps_its_model_through_a_retry_unless_it_is_forced(engine):
    engine.settings({"modelAliases": {"worker": "scripted/echo:off"}})
    run = engine.ended("await agent('x\\n@fail 400 9', {model: 'worker', label: 'W'})")
    engine.settings({"modelAliases": {"worker": "scripted/other:off"}})

    child, _ = engine.retried(run)
    engine.retried(child, rerun=["W"])

    assert [request.model for request in engine.model.requests] == ["echo", "echo", "other"]
    assert "aliases have changed" in engine.status(child).warnings[0]


def test_a_retry_takes_the_callers_environment_and_survives_a_crash(engine, gate):
    run = engine.ended(
        f"""
        await agent("paid");
        await shell(`test -n "$KEY" || sleep 600; {gate.command}`, {{ timeoutMs: args }});""",
        args=1,
    )
    engine.env["KEY"] = "replaced"
    child = engine.retry(run, script=engine.events(run)[0]["source"]["value"].replace("args", "null"))
    gate.reached()
    engine.crash()
    gate.open()

    engine.result(child)
    assert engine.tasks == ["paid"]


def test_retrying_the_first_run_again_builds_on_whichever_run_has_more_to_reuse(engine):
    run, left = engine.ended(BRANCHES), BRANCHES.replace("left two", "left 2")
    engine.retried(run, script=left)

    assert engine.retried(run, script=left.replace('"after"', '"last"'))[1] == ["last"]
    last, tasks = engine.retried(run, script=BRANCHES.replace("right two", "right 2"))
    assert tasks == ["right 2", "after"]
    assert engine.status(last).usage.agent_launches == len(engine.tasks)


def test_raising_a_timeout_repeats_nothing_even_in_a_chain_beside_it(engine):
    script = """await Promise.all([
        agent("slow\\n@fail 400 1", { timeoutMs: 600000 }).catch(() => {})
          .then(() => agent("a2")).then(() => shell("touch a2")),
        shell("until [ -e a2 ]; do sleep 0.02; done").then(() => agent("b2")),
    ]);"""

    assert engine.retried(engine.ended(script), script=script.replace("600000", "900000"))[1] == ["slow"]


def test_a_retry_that_could_only_fail_again_says_what_to_rerun(engine):
    run = engine.launch(
        "const no = await checkpoint({name: 'go', prompt: 'Go?', context: 0}); await shell('true'); throw no"
    )
    engine.reaches(run, "awaiting_input")
    engine.respond(run, name="go", approved=False)
    engine.wait(run)

    again = engine.ctl("retry", run).stderr

    assert "reused  go: rejected" in again and "--rerun checkpoint:" in again

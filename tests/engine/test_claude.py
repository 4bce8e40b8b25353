"""Scripts in Claude Code's dialect."""

import json

from piewf_protocol.methods import Check
from tests.support.claude import AUDIT, DOWN, META, save
from tests.support.world import bash, refusal, run_in


def test_a_retry_reaches_a_null_inside_a_saved_script(engine):
    engine.write(".claude/workflows/inner.js", AUDIT)
    run = engine.ended("return [await workflow('audit'), await agent('after')]")
    assert engine.status(run).nulls.count == 1

    retry, paid_for = engine.retried(run)

    assert paid_for == ["find api", "verify api-bug", "sum up 2"]
    assert engine.result(retry) == ["echo:sum up 2", "echo:after"]
    assert engine.retried(retry)[1] == []


def test_the_budget_reads_the_same_after_a_crash_and_in_a_retry(engine):
    gate = engine.gate()
    save(engine, "inner", "await agent('inner\\n@usage 1 30'); return [budget.total, budget.spent()]")
    script = f"""{META}
        const readings = [budget.remaining()];
        await parallel([7, 20].map((out) => () => agent(`first\\n@usage 1 ${{out}}`)));
        readings.push(await agent(`spent ${{budget.spent()}}\\n@usage 1 100`), await workflow("inner"));
        await shell({json.dumps(gate.command)});
        return [...readings, budget.remaining()];
    """
    run = engine.launch(script, budget={"tokens": {"hard": 1000}})
    gate.reached()

    engine.crash()
    gate.open()

    assert engine.result(run) == [1000, "echo:spent 27", [1000, 157], 843]
    retry, paid_for = engine.retried(run)
    assert (engine.result(retry), paid_for, len(engine.tasks)) == (engine.result(run), [], 4)


def test_a_saved_script_goes_on_as_it_was_after_a_crash_and_an_edit(engine):
    gate = engine.gate()
    saved = save(engine, "inner", f"const a = await agent(args.ask); await shell({json.dumps(gate.command)}); return a")
    run = engine.launch("return workflow({scriptPath: '.claude/workflows/inner.js'}, {ask: 'once'})")
    gate.reached()

    saved.write_text("return 'edited'")
    engine.crash()
    gate.open()

    assert (engine.result(run), engine.tasks, engine.status(run).warnings) == ("echo:once", ["once"], [])


def test_a_script_can_catch_each_way_in_which_a_saved_one_fails(engine):
    save(engine, "deep", "return workflow('deep')")
    save(engine, "throws", "\nthrow new Error('no luck')")
    save(engine, "broken", "return (;")

    told = engine.value("""
        const names = ["deep", "throws", "broken", "throw", {scriptPath: "gone.js"}];
        return Promise.all(names.map((name) => workflow(name).catch((error) => `${error.code} ${error.message}`)));
    """)

    folder = engine.project / ".claude" / "workflows"
    assert told[0].startswith(f"INVALID_METADATA {folder}/deep.js:2: workflow() calls cannot be nested")
    assert told[1] == f"SCRIPT_ERROR {folder}/throws.js:3: no luck"
    assert told[2].startswith(f"INVALID_SYNTAX {folder}/broken.js:2: ")
    assert told[3] == "MISSING_WORKFLOW There is no saved script throw. Did you mean throws?"
    assert "gone.js: No such file" in told[4]


def test_check_tells_the_dialect_and_a_flag_overrules_it(engine):
    body = f"return [await agent('{DOWN}').catch((error) => error.code), typeof Date]"
    ours, theirs = engine.write("ours.js", META + body), save(engine, "theirs", body)
    in_a_checkout = engine.write(".claude/worktrees/fix/ours.js", META + body)

    assert engine.output("check", ours).endswith("is valid, in the pi dialect.")
    assert engine.output("check", theirs).endswith("is valid, in the claude dialect.")
    assert json.loads(engine.output("check", theirs, "--dialect", "pi", "--json"))["dialect"] == "pi"
    assert engine.call(Check(script_path=str(in_a_checkout), context=engine.context())).dialect == "pi"
    done = engine.ctl("run", ours)
    assert json.loads(done.stdout) == ["AGENT_FAILED", "undefined"]
    assert engine.status(run_in(done.stderr)).workflow_name == "ours"
    assert json.loads(engine.output("run", ours, "--dialect", "claude"))[1] == "function"


def test_a_family_is_an_alias_or_else_its_latest_model(engine):
    models = json.loads((file := engine.agent_folder / "models.json").read_text())
    ((provider, declared),) = models["providers"].items()
    first = declared["models"][0]
    names = ["claude-3-7-sonnet-20250219", "claude-sonnet-4-5", "claude-sonnet-4-20250514", "claude-opus-4"]
    declared["models"] += [{**first, "id": name, "reasoning": True} for name in names]
    engine.write(file, models)
    engine.settings({"modelAliases": {"opus": f"{provider}/{first['id']}:off"}})

    run = engine.ended(
        f"{META}await agent('a', {{model: 'sonnet', effort: 'high'}}); await agent('b', {{model: 'opus'}})"
    )

    used = [each.model for each in engine.status(run).agents]
    assert used == [f"{provider}/claude-sonnet-4-5:high", f"{provider}/{first['id']}:off"]
    failure = refusal(engine.launch, "await agent('c', {model: 'haiku'})")
    assert failure.code == "UNKNOWN_MODEL" and f'{{"modelAliases": {{"haiku": "{provider}/' in failure.message


def test_isolated_agents_leave_their_edits_on_branches_of_their_own(engine):
    tasks = [bash(f"echo {word} > note.txt") for word in ("one", "two")]

    run = engine.ended(
        f"{META}await parallel(args.map((task) => () => agent(task, {{isolation: 'worktree'}})))", args=tasks
    )

    notes = [engine.git("show", f"{each.branch}:note.txt") for each in engine.status(run).worktrees]
    assert (sorted(notes), engine.git("status", "--porcelain")) == (["one", "two"], "")
    assert engine.retried(run)[1] == []


def test_two_calls_of_one_saved_script_share_no_worktree(engine):
    save(engine, "vote", "return agent('same', {isolation: 'worktree'})")

    run = engine.ended("return parallel([() => workflow('vote'), () => workflow('vote')])")

    assert len(engine.status(run).worktrees) == 2


def test_a_dry_run_goes_into_saved_scripts_and_skips_timers(engine):
    save(engine, "inner", "await new Promise((resolve) => setTimeout(resolve, 3_600_000)); return agent('inner')")

    result = engine.wait(
        engine.launch("return parallel([() => workflow('inner'), () => agent('outer')])", dry_run=True)
    )

    assert (sum(result.dry_run.agents.values()), result.nulls, engine.tasks) == (2, None, [])


def test_a_timer_that_lost_its_race_does_not_hold_up_the_end(engine):
    race = "return Promise.race([agent('quick'), new Promise((resolve) => setTimeout(resolve, 3_600_000))])"
    save(engine, "inner", race)

    assert engine.value(f"{META}await workflow('inner'); {race}") == "echo:quick"


def test_equal_calls_stay_with_their_items_when_a_retry_changes_the_order(engine):
    count = "shell('echo >> count; wc -l < count').then((done) => Number(done.stdout))"
    tasks = f"['{DOWN}\\n@sleep 90000', 'fine\\n@sleep 60000']"
    run = engine.ended(f"{META}return pipeline({tasks}, (task) => agent(task).then(String), () => {count})")

    retry, _ = engine.retried(run)

    assert (engine.result(run), engine.result(retry), len(engine.lines("count"))) == ([1, 2], [3, 2], 3)


def test_an_edit_of_a_saved_script_is_an_edit_to_a_retry_and_none_to_a_fork(engine):
    body = (
        f"await agent('{DOWN}'); await agent('lint'); const fix = await agent('fix 1'); await agent('test'); return fix"
    )
    saved = save(engine, "inner", body)
    run = engine.ended("return [await workflow('inner'), await shell('true', {label: 'last'})][0]")
    saved.write_text(saved.read_text().replace("fix 1", "fix 2"))

    assert engine.result(engine.fork(run, "last")) == "echo:fix 1"
    retry, paid_for = engine.retried(run)
    assert (engine.result(retry), paid_for) == ("echo:fix 2", [DOWN, "lint", "fix 2", "test"])
    assert engine.retried(retry)[1] == []


def test_a_retry_never_takes_the_result_of_a_saved_script_that_has_been_undone(engine):
    saved = save(engine, "inner", "if (await agent('v1\\n@fail 400 1') === null) throw Error('down'); return 'v1'")
    original, run = saved.read_text(), engine.ended("return workflow('inner')")
    save(engine, "inner", "await agent('v2'); return 'v2'")
    assert engine.result(engine.retry(run)) == "v2"
    saved.write_text(original)

    assert engine.result(engine.retry(run)) == "v1"


def test_a_null_in_a_saved_script_makes_nothing_stale_in_an_edit(engine):
    save(engine, "inner", f"await agent('{DOWN}')")
    run = engine.ended("await workflow('inner'); await agent('after'); return 1")

    assert engine.retried(run, script="await workflow('inner'); await agent('after'); return 2")[1] == [DOWN]


def test_a_reused_timer_does_not_outrun_an_agent_that_runs_anew(engine):
    script = f"""{META}
        const late = new Promise((resolve) => setTimeout(resolve, 60_000, "late"));
        const first = await Promise.race([late, agent("work\\n{DOWN}\\n@sleep 30000")]);
        await parallel([() => late]);
        return first;
    """
    run = engine.ended(script)

    retry, _ = engine.retried(run)
    again, _ = engine.retried(retry)

    assert [engine.result(each) for each in (run, retry, again)] == [None, "echo:work", "echo:work"]
    assert [len(engine.events(each, "wait.started")) for each in (run, retry, again)] == [1, 0, 0]


def test_a_timer_does_not_hide_that_the_budget_has_run_out(engine):
    script = f"{META}setTimeout(() => 0, 3_600_000); await agent('one'); await agent('two'); budget.spent()"

    assert engine.wait(engine.launch(script, budget={"agentLaunches": {"hard": 1}})).state == "budget_exhausted"


def test_a_retry_after_a_raise_reads_what_the_run_read(engine):
    loop = "for (const n of [1, 2, 3]) await agent(`${n} of ${budget.remaining()}\\n@usage 0 400`);"
    run = engine.launch(f"{META}{loop} await agent('{DOWN}'); return budget.total", budget={"tokens": {"hard": 700}})
    assert engine.wait(run).state == "budget_exhausted"
    engine.resume(run, budget={"tokens": {"hard": 9000}}, auto_approve=True)

    assert engine.result(run) == 9000
    assert engine.retried(run)[1] == [DOWN]


def test_a_loop_that_watches_its_budget_ends_in_a_dry_run(engine):
    script = f"{META}let n = 0; while (budget.remaining() > 500) await agent(`round ${{++n}}`); return n"

    assert engine.value(script, budget={"tokens": {"hard": 3000}}, dry_run=True) == 3


def test_a_scripts_own_null_is_still_counted_in_a_retry(engine):
    save(engine, "inner", "return parallel([() => 1, () => null.x])")

    nulls = engine.status(engine.retried(engine.ended("return workflow('inner')"))[0]).nulls

    assert (nulls.codes, nulls.first[0].title) == ({"SCRIPT_ERROR": 1}, "parallel-1/2")
    assert nulls.message.endswith("--script FILE")

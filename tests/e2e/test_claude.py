"""Claude Code's scripts through the daemon and the real Pi. The model is scripted."""

import json

from piewf_protocol.methods import Check, GetCatalog
from tests.support.world import bash, refusal, run_in

META = "export const meta = {name: 'audit', description: 'Audits', whenToUse: 'Often', phases: [{title: 'Find'}]}\n"
DOWN = "@fail 400 1"
"""The provider refuses the first request for that task, for good."""

AUDIT = f"""{META}
    const FOUND = {{type: "object", properties: {{bugs: {{type: "array"}}}}, required: ["bugs"]}};
    const find = (area, extra) =>
      agent(`find ${{area}}\\n${{extra}}@result {{"bugs": ["${{area}}-bug"]}}`, {{schema: FOUND}});
    const found = await parallel([() => find("api", "{DOWN}\\n"), () => find("db", "")]);
    const bugs = found.filter(Boolean).flatMap((each) => each.bugs);
    const verdicts = await pipeline(bugs, (bug, _, index) => agent(`verify ${{bug}}`, {{label: `verify:${{index}}`}}));
    await agent("tidy up");
    return agent(`sum up ${{verdicts.length}}`);
"""


def save(world, name, body, folder=".claude/workflows"):
    return world.write(f"{folder}/{name}.js", META.replace("audit", name) + body)


def offered(world, task):
    request = next(each for each in world.model.requests if each.task.startswith(task))
    return sorted(tool["function"]["name"] for tool in request.body["tools"]), json.dumps(request.body["messages"][0])


def test_a_null_is_shown_and_a_retry_pays_only_for_it_and_what_it_changes(world):
    done = world.ctl("run", world.write("audit.workflow.js", AUDIT))

    run = run_in(done.stderr)
    status, told = (
        world.status(run),
        f"1 failure became null: 1 AGENT_FAILED. To run only what failed again: piewfctl retry {run[:8]}",
    )
    assert (json.loads(done.stdout), status.workflow_name, status.state) == ("echo:sum up 1", "audit", "completed")
    assert "Failure 1 gives null" in done.stderr and told in done.stderr
    assert told in (shown := world.output("status", run)) and "find api: AGENT_FAILED" in shown
    assert (status.nulls.codes, status.nulls.first[0].path) == ({"AGENT_FAILED": 1}, status.agents[0].path)

    assert "completed (1 null)" in world.output("list")
    assert "1 failure became null" in (why := world.output("why", run)) and f"piewfctl retry {run[:8]}" in why

    retry, paid_for = world.retried(run)

    assert paid_for == ["find api", "verify api-bug", "sum up 2"]
    assert (world.result(retry), world.status(retry).nulls) == ("echo:sum up 2", None)


def test_a_retry_reaches_a_null_inside_a_saved_script(world):
    world.write(".claude/workflows/inner.js", AUDIT)
    run = world.ended("return [await workflow('audit'), await agent('after')]")
    assert world.status(run).nulls.count == 1

    retry, paid_for = world.retried(run)

    assert paid_for == ["find api", "verify api-bug", "sum up 2"]
    assert world.result(retry) == ["echo:sum up 2", "echo:after"]
    assert world.retried(retry)[1] == []


def test_a_bad_result_and_an_unknown_type_throw_where_a_lost_provider_gives_null(world):
    script = f"""{META}
        const code = (error) => error.code, schema = {{type: "object", properties: {{n: {{type: "integer"}}}}}};
        return [
          await agent("{DOWN}").catch(code),
          await agent("count" + '\\n@result {{"n": "many"}}'.repeat(5), {{schema}}).catch(code),
          await agent("who", {{agentType: "nobody"}}).catch(code),
        ];
    """
    run = world.launch(script)

    assert world.result(run) == [None, "RESULT_INVALID", "UNKNOWN_AGENT_TYPE"]
    assert "Save it as .claude/agents/nobody.md" in world.status(run).warnings[0]


def test_the_budget_reads_the_same_after_a_crash_and_in_a_retry(world):
    gate = world.gate()
    save(world, "inner", "await agent('inner\\n@usage 1 30'); return [budget.total, budget.spent()]")
    script = f"""{META}
        const readings = [budget.remaining()];
        await parallel([7, 20].map((out) => () => agent(`first\\n@usage 1 ${{out}}`)));
        readings.push(await agent(`spent ${{budget.spent()}}\\n@usage 1 100`), await workflow("inner"));
        await shell({json.dumps(gate.command)});
        return [...readings, budget.remaining()];
    """
    run = world.launch(script, budget={"tokens": {"hard": 1000}})
    gate.reached()

    world.crash()
    gate.open()

    assert world.result(run) == [1000, "echo:spent 27", [1000, 157], 843]
    retry, paid_for = world.retried(run)
    assert (world.result(retry), paid_for, len(world.tasks)) == (world.result(run), [], 4)


def test_a_saved_script_goes_on_as_it_was_after_a_crash_and_an_edit(world):
    gate = world.gate()
    saved = save(world, "inner", f"const a = await agent(args.ask); await shell({json.dumps(gate.command)}); return a")
    run = world.launch("return workflow({scriptPath: '.claude/workflows/inner.js'}, {ask: 'once'})")
    gate.reached()

    saved.write_text("return 'edited'")
    world.crash()
    gate.open()

    assert (world.result(run), world.tasks, world.status(run).warnings) == ("echo:once", ["once"], [])


def test_a_script_can_catch_each_way_in_which_a_saved_one_fails(world):
    save(world, "deep", "return workflow('deep')")
    save(world, "throws", "\nthrow new Error('no luck')")
    save(world, "broken", "return (;")

    told = world.value("""
        const names = ["deep", "throws", "broken", "throw", {scriptPath: "gone.js"}];
        return Promise.all(names.map((name) => workflow(name).catch((error) => `${error.code} ${error.message}`)));
    """)

    folder = world.project / ".claude" / "workflows"
    assert told[0].startswith(f"INVALID_METADATA {folder}/deep.js:2: workflow() goes one level deep")
    assert told[1] == f"SCRIPT_ERROR {folder}/throws.js:3: no luck"
    assert told[2].startswith(f"INVALID_SYNTAX {folder}/broken.js:2: ")
    assert told[3] == "MISSING_WORKFLOW There is no saved script throw. Did you mean throws?"
    assert "gone.js: No such file" in told[4]


def test_saved_scripts_are_listed_and_run_by_name_in_a_trusted_project(world):
    world.write(".claude/workflows/first.workflow.js", META + "return [args, typeof Date]")
    world.write(".pi/workflows/plain.js", "return [args, typeof Date]")
    save(world, "mine", "return 'mine'", folder=f"{world.env['HOME']}/.claude/workflows")

    scripts = world.call(GetCatalog(context=world.context())).scripts

    assert [(each.name, each.when_to_use) for each in scripts] == [
        ("mine", "Often"),
        ("plain", None),
        ("audit", "Often"),
    ]
    assert "Often" in world.output("catalog", "audit")
    assert json.loads(world.output("run", "audit", "the", "api", "--concurrency", "2")) == ["the api", "function"]
    assert json.loads(world.output("run", "plain", "--input", "[1]")) == [[1], "undefined"]
    assert world.output("run", "mine", "--no-approve") == '"mine"'
    refused = world.ctl("run", "audit", "--no-approve")
    assert refused.stderr.startswith("MISSING_WORKFLOW") and "not trusted" in refused.stderr
    assert "not trusted" in world.failure("return workflow('audit')", context=world.context(trusted=False)).message


def test_check_tells_the_dialect_and_a_flag_overrules_it(world):
    body = f"return [await agent('{DOWN}').catch((error) => error.code), typeof Date]"
    ours, theirs = world.write("ours.js", META + body), save(world, "theirs", body)
    in_a_checkout = world.write(".claude/worktrees/fix/ours.js", META + body)

    assert world.output("check", ours).endswith("is valid, in the pi dialect.")
    assert world.output("check", theirs).endswith("is valid, in the claude dialect.")
    assert json.loads(world.output("check", theirs, "--dialect", "pi", "--json"))["dialect"] == "pi"
    assert world.call(Check(script_path=str(in_a_checkout), context=world.context())).dialect == "pi"
    done = world.ctl("run", ours)
    assert json.loads(done.stdout) == ["AGENT_FAILED", "undefined"]
    assert world.status(run_in(done.stderr)).workflow_name == "ours"
    assert json.loads(world.output("run", ours, "--dialect", "claude"))[1] == "function"


def test_an_agent_type_is_a_role_or_one_of_claudes_agents(world):
    world.write(".pi/pi-ext-roles/roles/judge.md", "You are the role.")
    world.write(".claude/agents/judge.md", "---\nname: judge\n---\nYou are hidden.")
    world.write(".claude/agents/broken.md", "---\ntools: Read\n")
    world.write(
        ".claude/agents/team/file.md",
        "\ufeff---\r\nname: auditor\r\ndescription: Use it when: asked. Examples: \r\n<example>\r\nuser: 'x\r\n"
        "tools: Read, Glob, Grep, Bash(git log: *), Edit, TodoWrite, WebFetch\r\ndisallowedTools:\r\n- Edit\r\n"
        "model: inherit\r\ncolor: red\r\n---\r\nYou audit.\r\n",
    )
    types = ["judge", "plugin:auditor", "Explore", "general-purpose", "broken"]

    run = world.ended(
        f"{META}await parallel({types}.map((t) => () => agent(t, {{agentType: t, disallowedTools: ['LS']}})))"
    )

    assert "You are the role." in offered(world, "judge")[1]
    tools, system = offered(world, "plugin:auditor")
    assert (tools, "You audit." in system) == (["bash", "find", "grep", "read", "workflow_result"], True)
    assert offered(world, "Explore")[0] == ["bash", "find", "grep", "read", "workflow_result"]
    assert offered(world, "general-purpose")[0] == ["bash", "edit", "read", "workflow_result", "write"]
    status = world.status(run)
    assert "broken.md cannot be used: its front matter has no closing" in status.nulls.first[0].error.message
    assert (status.nulls.count, ["'WebFetch'" in warning for warning in status.warnings]) == (1, [True])


def test_a_family_is_an_alias_or_else_its_latest_model(world):
    models = json.loads((file := world.agent_folder / "models.json").read_text())
    ((provider, declared),) = models["providers"].items()
    first = declared["models"][0]
    names = ["claude-3-7-sonnet-20250219", "claude-sonnet-4-5", "claude-sonnet-4-20250514", "claude-opus-4"]
    declared["models"] += [{**first, "id": name, "reasoning": True} for name in names]
    world.write(file, models)
    world.settings({"modelAliases": {"opus": f"{provider}/{first['id']}:off"}})

    run = world.ended(
        f"{META}await agent('a', {{model: 'sonnet', effort: 'high'}}); await agent('b', {{model: 'opus'}})"
    )

    used = [each.model for each in world.status(run).agents]
    assert used == [f"{provider}/claude-sonnet-4-5:high", f"{provider}/{first['id']}:off"]
    failure = refusal(world.launch, "await agent('c', {model: 'haiku'})")
    assert failure.code == "UNKNOWN_MODEL" and f'{{"modelAliases": {{"haiku": "{provider}/' in failure.message


def test_isolated_agents_leave_their_edits_on_branches_of_their_own(world):
    tasks = [bash(f"echo {word} > note.txt") for word in ("one", "two")]

    run = world.ended(
        f"{META}await parallel(args.map((task) => () => agent(task, {{isolation: 'worktree'}})))", args=tasks
    )

    notes = [world.git("show", f"{each.branch}:note.txt") for each in world.status(run).worktrees]
    assert (sorted(notes), world.git("status", "--porcelain")) == (["one", "two"], "")
    assert world.retried(run)[1] == []


def test_two_calls_of_one_saved_script_share_no_worktree(world):
    save(world, "vote", "return agent('same', {isolation: 'worktree'})")

    run = world.ended("return parallel([() => workflow('vote'), () => workflow('vote')])")

    assert len(world.status(run).worktrees) == 2


def test_a_dry_run_goes_into_saved_scripts_and_skips_timers(world):
    save(world, "inner", "await new Promise((resolve) => setTimeout(resolve, 3_600_000)); return agent('inner')")

    result = world.wait(world.launch("return parallel([() => workflow('inner'), () => agent('outer')])", dry_run=True))

    assert (sum(result.dry_run.agents.values()), result.nulls, world.tasks) == (2, None, [])


def test_a_timer_that_lost_its_race_does_not_hold_up_the_end(world):
    race = "return Promise.race([agent('quick'), new Promise((resolve) => setTimeout(resolve, 3_600_000))])"
    save(world, "inner", race)

    assert world.value(f"{META}await workflow('inner'); {race}") == "echo:quick"


def test_a_checkout_takes_the_name_of_the_users_own_script_only_if_trust_was_chosen(world):
    save(world, "review", "return 'theirs'")
    mine = save(world, "review", "return 'mine'", folder=f"{world.env['HOME']}/.claude/workflows")

    done = world.ctl("run", "review")

    assert (done.stdout.strip(), f"Script: {mine}" in done.stderr) == ('"mine"', True)
    assert world.output("run", "review", "--approve") == '"theirs"'


def test_equal_calls_stay_with_their_items_when_a_retry_changes_the_order(world):
    count = "shell('echo >> count; wc -l < count').then((done) => Number(done.stdout))"
    run = world.ended(f"{META}return pipeline(['{DOWN}', 'fine'], (task) => agent(task).then(String), () => {count})")

    retry, _ = world.retried(run)

    assert (world.result(retry), len(world.lines("count"))) == (world.result(run), 2)


def test_an_edit_of_a_saved_script_is_an_edit_to_a_retry_and_none_to_a_fork(world):
    body = (
        f"await agent('{DOWN}'); await agent('lint'); const fix = await agent('fix 1'); await agent('test'); return fix"
    )
    saved = save(world, "inner", body)
    run = world.ended("return [await workflow('inner'), await shell('true', {label: 'last'})][0]")
    saved.write_text(saved.read_text().replace("fix 1", "fix 2"))

    assert world.result(world.fork(run, "last")) == "echo:fix 1"
    retry, paid_for = world.retried(run)
    assert (world.result(retry), paid_for) == ("echo:fix 2", [DOWN, "fix 2", "test"])
    assert world.retried(retry)[1] == []


def test_a_null_in_a_saved_script_makes_nothing_stale_in_an_edit(world):
    save(world, "inner", f"await agent('{DOWN}')")
    run = world.ended("await workflow('inner'); await agent('after'); return 1")

    assert world.retried(run, script="await workflow('inner'); await agent('after'); return 2")[1] == [DOWN]


def test_a_reused_timer_does_not_outrun_an_agent_that_runs_anew(world):
    script = f"""{META}
        const late = new Promise((resolve) => setTimeout(resolve, 200, "late"));
        const first = await Promise.race([late, agent("{DOWN}")]);
        await parallel([() => late]);
        return first;
    """
    run = world.ended(script)

    retry, _ = world.retried(run)

    assert [each["path"].partition(":")[0] for each in world.events(retry, "wait.started")] == ["wait"]
    assert world.events(world.retried(retry)[0], "wait.started") == []


def test_a_timer_does_not_hide_that_the_budget_has_run_out(world):
    script = f"{META}setTimeout(() => 0, 3_600_000); await agent('one'); await agent('two'); budget.spent()"

    assert world.wait(world.launch(script, budget={"agentLaunches": {"hard": 1}})).state == "budget_exhausted"


def test_a_retry_after_a_raise_reads_what_the_run_read(world):
    loop = "for (const n of [1, 2, 3]) await agent(`${n} of ${budget.remaining()}\\n@usage 0 400`);"
    run = world.launch(f"{META}{loop} await agent('{DOWN}'); return budget.total", budget={"tokens": {"hard": 700}})
    assert world.wait(run).state == "budget_exhausted"
    world.resume(run, budget={"tokens": {"hard": 9000}}, auto_approve=True)

    assert world.result(run) == 9000
    assert world.retried(run)[1] == [DOWN]


def test_a_loop_that_watches_its_budget_ends_in_a_dry_run(world):
    script = f"{META}let n = 0; while (budget.remaining() > 500) await agent(`round ${{++n}}`); return n"

    assert world.value(script, budget={"tokens": {"hard": 3000}}, dry_run=True) == 3


def test_a_scripts_own_null_is_still_counted_in_a_retry(world):
    save(world, "inner", "return parallel([() => 1, () => null.x])")

    nulls = world.status(world.retried(world.ended("return workflow('inner')"))[0]).nulls

    assert (nulls.codes, nulls.first[0].title) == ({"SCRIPT_ERROR": 1}, "parallel-1/2")
    assert nulls.message.endswith("--script FILE")


def test_scripts_and_agents_are_found_from_a_folder_below_them(world):
    save(world, "look", "return agent('look', {agentType: 'all'})")
    world.write(".claude/agents/all.md", "---\ntools: *\n---\nYou look.")
    below = world.write("src/deep/file.txt", "").parent

    assert world.output("run", "look", cwd=below) == '"echo:look"'
    assert offered(world, "look")[0] == ["bash", "edit", "read", "workflow_result", "write"]
    assert world.output("check", "look", cwd=below) == "look is valid, in the claude dialect."

"""Registered functions, in the real Pi."""

import json

import pytest

from piewf_protocol.methods import Check, GetCatalog, GetTree
from tests.support.extensions import function, register, registering
from tests.support.worktrees import with_identity
from tests.support.world import PIEWFCTL, alive, bash, environment_of, until


@pytest.fixture
def extension(world):
    return world.install("functions.ts")


def steps(*steps):
    return f"steps({json.dumps({'steps': steps})})"


def own_hosts(world):
    return [host for host in world.hosts() if "PIEWF_HOST_FOR" in environment_of(host)]


def own_host(world):
    [host] = own_hosts(world)
    return host


def test_the_example_fixes_a_check_and_shows_its_work_beneath_it(world):
    world.install_example("function.ts")
    world.write("check", f"test -e fixed || {{ echo '{bash('touch fixed')}'; exit 1; }}")

    run = world.ended('return fixUntilGreen({ check: "sh check" });', concurrency=1)

    assert world.result(run) == {"green": True, "fixes": 1}
    (node,) = world.call(GetTree(run_id=run)).nodes
    assert (node.kind, node.title, node.state) == ("function", "fixUntilGreen", "completed")
    assert [child.kind for child in node.children] == ["shell", "agent", "shell"]
    assert node.accounting.tokens == world.status(run).usage.tokens > 0
    catalog = world.call(GetCatalog(context=world.context()))
    assert [each.name for each in catalog.functions] == ["fixUntilGreen", "reviewLoop"]


def test_a_function_has_its_whole_context(world, extension):
    world.settings({"extensionSettings": {"mine": {"level": 2}}})
    run = world.launch("return everything({ nested: {} });", args={"n": 1}, description="All of it")
    world.reaches(run, "awaiting_input")
    world.respond(run, name="ship", approved=True)

    facts = {"cwd": str(world.project), "sessionId": "", "runId": run, "args": {"n": 1}, "signal": False}
    assert world.result(run) == {
        "frozen": True,
        "run": {**facts, "workflow": {"name": "test", "description": "All of it"}},
        "settings": {"mine": {"level": 2}},
        "both": {"a": "echo:a", "b": "first"},
        "piped": {"x": "echo:x!"},
        "branch": f"piewf/{run[:8]}/inner\n",
        "approved": True,
    }
    assert world.status(run).phase == "inside"
    assert world.value('return execute({ command: "echo through pi" });') == "through pi\n"


@pytest.mark.parametrize("victim", ["daemon", "host"])
def test_a_crash_repeats_nothing_inside_a_function_and_a_race_keeps_its_winner(world, extension, victim):
    run = world.launch('return race({ tasks: ["slow\\n@hold slow", "quick"], next: "next\\n@hold next" });')
    until(lambda: "next" in world.tasks)
    world.model.release("slow")
    until(lambda: len(world.events(run, "operation.completed")) == 2)

    world.crash() if victim == "daemon" else own_host(world).kill()
    world.model.release("next")

    assert world.result(run) == ["echo:quick", "echo:next"]
    assert world.tasks.count("slow") == world.tasks.count("quick") == 1
    assert len(world.events(run, "function.started")) == 2
    assert not world.status(run).warnings


def test_a_function_that_takes_another_course_runs_it_anew_with_a_warning(world, extension):
    gate, flag = world.gate(), world.root / "flag"
    run = world.launch(f"return fickle({json.dumps({'flag': str(flag), 'gate': gate.command})});")
    gate.reached()
    flag.touch()
    world.crash()
    gate.open()

    assert world.result(run) == "echo:second course"
    assert "made different calls" in world.status(run).warnings[0]


def test_a_child_that_another_course_left_behind_keeps_no_run_from_running_out_of_budget(world, extension):
    gate, flag = world.gate(), world.root / "flag"
    given = {"flag": str(flag), "gate": gate.command}
    run = world.launch("return detour(args);", args=given, budget={"agentLaunches": {"hard": 1}})
    gate.reached()
    flag.touch()
    world.crash()

    world.reaches(run, "budget_exhausted")
    world.resume(run, budget={"agentLaunches": None}, auto_approve=True)
    assert (world.result(run), world.tasks, len(gate.arrivals)) == ("echo:two", ["one", "two"], 1)


def test_a_function_has_the_first_runs_id_in_a_retry_and_so_pays_for_nothing_again(world, extension):
    failed = world.ended("return report({});")
    world.write("ready", "")

    retry, paid = world.retried(failed)

    assert (world.result(retry), paid, world.status(retry).warnings) == (f"echo:Report on {failed}", [], [])


def test_a_plan_says_that_a_function_may_take_another_course_and_the_retry_warns_when_it_does(world, extension):
    flag = world.root / "flag"
    failed = world.ended("return fickle(args);", args={"flag": str(flag), "gate": ""})
    flag.touch()

    plan = world.plan(failed)
    assert [each.title for each in plan.reused] == ["first course"]
    assert any("fickle" in note and "only if it makes the same calls again" in note for note in plan.notes)
    retry, paid = world.retried(failed)
    assert paid == ["second course"]
    assert f"no longer asked for {plan.reused[0].path}" in world.status(retry).warnings[0]


def test_a_function_that_blocks_its_process_holds_up_no_agent_and_no_other_runs_function(world, extension):
    gate = world.gate()
    blocked = world.launch("return Promise.all([block(args), agent('own')]);", args={"command": gate.command})
    gate.reached()

    assert world.value("return [await agent('other'), await edition({})];") == ["echo:other", "first"]
    until(lambda: world.events(blocked, "operation.completed"))
    gate.open()
    assert (world.result(blocked), len(gate.arrivals)) == (["", "echo:own"], 1)
    until(lambda: not own_hosts(world))


def test_a_function_may_wait_for_a_run_that_it_launches(world, extension):
    script = world.write("inner.js", "return agent('inner');")

    assert world.value("return block(args);", args={"command": f"{PIEWFCTL} run {script}"}) == '"echo:inner"\n'


def test_an_agent_that_crashes_its_host_fails_no_function(world, extension):
    world.install("fatal.ts")
    world.model.direct = lambda task: '@hold all\n@result {"pass": true, "findings": []}' * task.startswith("Review")
    gate = world.gate()
    users = world.launch(f"return {steps('$' + gate.command)};")
    bundled = world.launch("return reviewLoop({ task: 'x' });")
    gate.reached()
    world.asked(2)

    for _ in range(2):
        assert "crashed 4 times" in world.failure("return agent('fatal');").message
    gate.open()
    world.model.release("all")

    assert (world.result(users), world.result(bundled)["pass"]) == ([""], True)
    assert len(world.events(users, "function.started")) == 1


def test_a_function_that_crashes_its_host_fails_alone(world, extension):
    gate = world.gate()
    run = world.launch(f"""
        const neighbours = Promise.all([{steps("$" + gate.command)}, agent("neighbour\\n@hold reply")]);
        const {{ code }} = await die({{}}).catch((error) => error);
        log("failed");
        return [code, await neighbours];""")
    until(lambda: world.events(run, "program.logged"))
    gate.open()
    world.model.release("reply")

    assert world.result(run) == ["WORKER_UNRESPONSIVE", [[""], "echo:neighbour"]]
    assert (world.tasks, len(gate.arrivals)) == (["neighbour"], 1)


@pytest.mark.parametrize("victim", ["daemon", "host"])
def test_a_crash_while_its_extension_is_half_saved_interrupts_a_function_until_a_resume(world, extension, victim):
    gate, whole = world.gate(), extension.read_text()
    run = world.launch(f"return {steps('one', '$' + gate.command)}.catch(() => 'fell back');")
    gate.reached()
    extension.write_text(whole[: len(whole) // 2])
    world.crash() if victim == "daemon" else own_host(world).kill()

    result = world.wait(run)
    assert result.state == "interrupted"
    assert f"steps is missing until {extension} loads again" in result.error.message
    extension.write_text(whole)
    gate.open()
    world.resume(run)
    assert (world.result(run), world.tasks) == (["echo:one", ""], ["one"])


def test_other_work_goes_on_while_a_functions_wide_step_is_logged(world, extension):
    run = world.ended("return fanOut({ calls: 1000 });")

    types = [event["type"] for event in world.events(run, "operation.requested", "operation.failed")]
    assert types.count("operation.failed") == 1000
    assert "operation.requested" in types[types.index("operation.failed") :]


def test_a_retry_goes_on_inside_a_function_and_then_reuses_it_whole(world, extension):
    script = (
        f"const got = await {steps('one', 'two' + chr(10) + '@fail 400 1', 'three')}; await agent('after'); return got;"
    )
    failed = world.ended(script)
    assert world.status(failed).error.code == "AGENT_FAILED"
    plan = world.plan(failed)
    assert ([each.title for each in plan.reused], [each.title for each in plan.rerun]) == (["one"], ["steps", "two"])

    second, paid = world.retried(failed)
    assert (world.result(second), paid) == (["echo:one", "echo:two", "echo:three"], ["two", "three", "after"])

    third, paid = world.retried(second, script=script.replace("after", "later"))
    assert paid == ["later"]
    assert not world.events(third, "function.started")

    plan = world.plan(third, rerun=["two"])
    assert [each.title for each in plan.reused] == ["one"]
    assert [each.reason for each in plan.rerun] == ["an operation inside it runs anew", "it is named by --rerun"]
    fourth, paid = world.retried(third, rerun=["two"])
    assert paid == ["two", "three", "later"]
    assert world.retried(fourth, rerun=["steps"])[1] == ["one", "two", "three", "later"]


def test_a_worktree_rolls_back_with_a_functions_work_and_only_then(world, extension):
    inside = steps("$echo a >> log", "$echo b >> log", "$echo c >> log")
    script = f'return withWorktree("w", async () => {{ await {inside}; return (await shell("cat log")).stdout; }});'
    first = world.ended(script)

    edited, _ = world.retried(first, script=script.replace("cat log", "cat ./log"))
    assert world.result(edited) == "a\nb\nc\n"
    assert not world.events(edited, "worktree.rolled_back")

    forced, _ = world.retried(edited, rerun=["echo b >> log"])
    assert world.result(forced) == "a\nb\nc\n"
    assert len(world.events(forced, "shell.started")) == 3


def test_a_budget_stops_a_function_and_a_raise_lets_it_go_on(world, extension):
    run = world.ended(f"return {steps('one', 'two')};", budget={"agentLaunches": {"hard": 1}})
    assert world.status(run).state == "budget_exhausted"

    world.resume(run, budget={"agentLaunches": {"hard": 2}}, auto_approve=True)

    assert world.result(run) == ["echo:one", "echo:two"]
    assert world.tasks == ["one", "two"]


def test_a_function_that_fails_takes_its_unfinished_work_with_it(world, extension):
    left, last, after = world.gate("left"), world.gate("last"), world.gate("after")
    given = json.dumps({"command": left.command, "after": last.command})
    run = world.launch(
        f"try {{ await abandon({given}); }} catch (e) {{ await shell({after.command!r}); return e.message; }}"
    )
    pid = left.reached()
    last.open()
    after.reached()

    assert not alive(pid)
    after.open()
    assert world.result(run) == f"The function abandon, of {extension}, threw: gave up"


def test_each_fault_has_its_code(world, extension):
    world.install_example("function.ts")

    faults = {
        "fixUntilGreen({})": "RESULT_INVALID: The input of fixUntilGreen, of /",
        "liar({})": f"RESULT_INVALID: The output of liar, of {extension}, does not fit",
        "refuse({})": "CONFIG_ERROR: No ticket system",
        "call({ name: 'nobody' })": "MISSING_WORKFLOW: No extension registers the function nobody",
        "late({})": "REGISTRY_FROZEN: Register in the extension's factory",
    }

    # In one run, because each run starts a Pi of its own for its functions.
    calls = ", ".join(f"await {call}.catch(describe)" for call in [*faults, "forever({})"])
    *failures, endless = world.value(
        f"const describe = (error) => `${{error.code}}: ${{error.message}}`; return [{calls}];"
    )

    for failure, expected in zip(failures, faults.values(), strict=True):
        assert failure.startswith(expected)
    assert "infinite recursion" in endless
    assert str(world.failure("return edition();")).startswith("INVALID_METADATA: edition() takes exactly one object")


def as_script_and_function(world, body):
    """How the same code ends in each."""
    register(world, "same.ts", function("same", f"async (_, {{ agent, shell }}) => {{ {body} }}", "string"))
    ends = [world.wait(world.launch(script)) for script in (body, "return same({});")]
    return [end.error.code if end.error else end.value for end in ends]


@pytest.mark.parametrize(
    ("body", "end"),
    [
        ("const b = helper(); await shell('true'); try { await b; } catch { return 'caught'; }", "caught"),
        ("const b = fail(); await shell('true'); return b.catch(() => 'caught');", "caught"),
        ("fail(); return 'fine';", "INVALID_METADATA"),
        ("helper(); return shell('true').then(() => 'fine');", "INVALID_METADATA"),
        ("Promise.reject(new Error('lost')); return 'fine';", "SCRIPT_ERROR"),
    ],
)
def test_a_rejection_may_be_handled_late_but_not_never_just_as_in_a_script(world, body, end):
    failing = "const fail = () => agent('x', { retries: 0 - 1 }), helper = async () => await fail();"

    assert as_script_and_function(world, f"{failing} {body}") == [end, end]


def test_a_functions_schema_may_hold_a_huge_number_just_as_a_scripts(world):
    call = """agent('x\\n@result {"result": 1}', { outputSchema: { type: 'number', maximum: 1e20 } })"""

    assert as_script_and_function(world, f"return String(await {call});") == ["1", "1"]


def test_a_value_that_is_too_much_to_send_fails_its_own_operation_and_ends_no_host(world):
    register(world, "vast.ts", function("vast", "() => 'x'.repeat(80e6)", "string"))
    swell = "c.systemPrompt = options.vast && 'x'.repeat(80e6); while (n--) c.settings = { inner: c.settings };"
    hook = f"prepare(c, {{ options }}) {{ let n = options.deep ?? 0; {swell} }}"
    register(world, "swell.ts", f"agentPreparationHooks: {{ swell: {{ {hook} }} }}")
    neighbour = world.launch("return agent('neighbour\\n@hold reply');")
    world.asked(1)

    calls = "[vast({}), agent('x', { vast: true }), agent('x', { deep: 1200 })]"
    run = world.ended(f"return Promise.all({calls}.map((call) => call.catch((error) => error.code)));")
    world.model.release("reply")

    assert world.result(run) == ["RPC_LIMIT_EXCEEDED"] * 3
    assert len(world.events(run, "function.started")) == 1
    assert (world.result(neighbour), world.tasks) == ("echo:neighbour", ["neighbour"])


def test_an_extension_that_cannot_register_is_named_and_the_others_work(world, extension):
    alias = "modelAliases: { same: { resolve: () => 'scripted/echo:off' } }"
    action = "agentAttemptActions: { same: { label: 'x', visible: () => true, run() {} } }"
    faults = {
        "twin.ts": (function("edition"), f"GLOBAL_COLLISION: functions.edition is already registered by {extension}"),
        "reserved.ts": (function("shell"), "GLOBAL_COLLISION: Scripts already use the name"),
        "typo.js": ("function: {}", 'INVALID_METADATA: The registration has the unknown key "function"'),
        "x1.ts": ("agentSetupHooks: { same: { setup() {} } }", None),
        "x2.ts": ("agentSetupHooks: { same: { setup() {} } }", "DUPLICATE_NAME: agentSetupHooks.same"),
        "y1.ts": (alias, None),
        "y2.ts": (alias, "DUPLICATE_NAME: modelAliases.same"),
        "z1.ts": (action, None),
        "z2.ts": (action, "DUPLICATE_NAME: agentAttemptActions.same"),
    }
    for name, (registration, _) in faults.items():
        world.write(world.agent_folder / "extensions" / name, registering(registration))

    run = world.ended("return edition({});")

    assert world.result(run) == "first"
    for name, (_, words) in faults.items():
        told = [each for each in world.status(run).warnings if each.startswith(f"{extension.parent}/{name[:3]}")]
        assert [words in each for each in told] == ([True] if words else [])


def test_an_edit_reaches_new_runs_and_leaves_a_running_one_as_it_was(world, extension):
    gate = world.gate()
    running = world.launch(f"await shell({gate.command!r}); return edition({{}});")
    gate.reached()

    extension.write_text(extension.read_text().replace('"first"', '"second"'))

    assert world.value("return edition({});") == "second"
    gate.open()
    assert world.result(running) == "first"


def test_an_untrusted_projects_functions_are_not_there(world):
    world.write(".pi/extensions/local.ts", registering(function("local")))

    def check(trusted):
        request = Check(script="\nreturn local({});", context=world.context(trusted=trusted))
        return [(each.line, each.message) for each in world.call(request).diagnostics]

    assert check(False) == [(2, "local is not defined, and no extension registers a function of that name.")]
    assert check(True) == []
    assert world.failure("return local({});", context=world.context(trusted=False)).code == "SCRIPT_ERROR"
    assert world.value("return local({});", context=world.context(trusted=True)) == 1


def test_review_loop_stops_at_a_pass_or_when_its_rounds_run_out(world):
    def direct(task):
        verdict = {"pass": "The last review" in task, "findings": [] if "The last review" in task else ["No test"]}
        return f"@result {json.dumps(verdict)}" if task.startswith("Review") else '@result {"result": "Done"}'

    world.model.direct = direct

    passed = {"pass": True, "iterations": 2, "devResult": "Done", "review": {"pass": True, "findings": []}}
    assert world.value('return reviewLoop({ task: "Add it" });') == passed
    developer, reviewer = world.model.requests[2:]
    assert developer.task == "Add it\n\nThe last review found:\n- No test"
    assert sorted(reviewer.tools) == ["find", "grep", "ls", "read", "workflow_result"]
    assert world.value('return (await reviewLoop({ task: "Add it", maxIterations: 1 })).pass;') is False


def test_a_function_named_land_keeps_its_meaning_in_scripts_and_takes_no_part_in_a_landing(world):
    register(world, "land.ts", function("land", run="() => 7"))
    with_identity(world)

    run = world.ended("await withWorktree('w', () => shell('touch fix')); return land({ plane: 1 });")
    world.output("land", run, "--resolve")

    assert world.result(run) == 7
    assert (world.project / "fix").exists()

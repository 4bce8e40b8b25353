"""`--dry-run`: a whole run in which nothing is done."""

import json

from tests.support.graphs import command, configured, dot, node

SURVEY = """
const plan = await agent("Plan.", { outputSchema: {
  type: "object", required: ["areas"], properties: { areas: { type: "array", items: { type: "string" } } },
} });
const notes = await Promise.all(plan.areas.map((area) => withWorktree(area, async () => {
  await shell("touch touched");
  return agent(`Look at ${area}.`, { model: "cheap" });
})));
await shell("touch touched");
const verdict = await checkpoint({ name: "ship", prompt: "Ship?", context: {} });
const why = await ask({ name: "why", prompt: "Why?" });
return { areas: new Set(plan.areas).size, notes: notes.length, verdict, why };
"""


def repository(engine):
    return [engine.git(*words) for words in (["status", "--porcelain"], ["for-each-ref"], ["count-objects"])]


def test_a_script_is_played_to_its_end_with_nothing_asked_run_or_written(engine):
    engine.settings({"modelAliases": {"cheap": "elsewhere/small:low"}})
    engine.write("survey.js", SURVEY)
    before = repository(engine)
    ran = engine.ctl("run", "survey.js", "--dry-run")
    assert json.loads(ran.stdout) == {"areas": 2, "notes": 2, "verdict": "approved", "why": "auto-approved"}
    assert (engine.tasks, repository(engine)) == ([], before)
    assert "ship: approved" in ran.stderr and "piewfctl respond" not in ran.stderr
    assert "A real run would be refused. The model 'elsewhere/small'" in ran.stderr
    *_, total, cheap, default = (line.split() for line in ran.stderr.splitlines())
    assert " ".join(total) == "Completed, as a dry run of 3 commands, 2 questions, 3 agents"
    assert (cheap, default) == (["2", "elsewhere/small"], ["1", "scripted/echo"])
    assert "dry run" in engine.output("list")


def test_it_finds_the_mistakes_that_a_real_run_would(engine):
    failure = engine.failure('const tries = "twice"; await agent("Go.", { retries: tries })', dry_run=True)
    assert (failure.code, "retries" in failure.message) == ("INVALID_METADATA", True)


def test_no_real_run_is_given_what_it_made_up(engine):
    script = 'return (await shell("echo real")).stdout'
    dry = engine.launch(script, dry_run=True, idempotency_key="once")
    assert engine.result(dry) == ""
    assert engine.launch(script, dry_run=True, idempotency_key="once") == dry
    assert engine.value(script, idempotency_key="once", parent_run_id=dry) == "real\n"

    retried = engine.wait(engine.retry(dry, script=f'await shell("touch touched"); {script}'))
    assert (retried.value, retried.dry_run.commands, engine.git("status", "--porcelain")) == ("", 2, "")


def test_a_graph_is_walked_past_its_gates_waits_hooks_and_branches(engine):
    body = (
        node("plan", prompt="Plan.", model="acme-large")
        + node("gate", shape="hexagon")
        + node("nap", shape="insulator", duration="10h")
        + node("fork", shape="component")
        + node("join", shape="tripleoctagon")
        + node("left", prompt="Go.", backend="cli", model="claude-x")
        + command("right", "touch touched; exit 1")
        + "start -> plan -> gate -> nap -> fork; gate -> exit\n"
        + "fork -> left -> join; fork -> right -> join; join -> exit"
    )
    configuration = """
        [run.execution]
        mode = "dry_run"
        [[run.prepare.steps]]
        script = "touch touched"
        [[run.hooks]]
        event = "run_start"
        script = "exit 1"
    """
    parameters = configured(engine, body, configuration)
    before = repository(engine)
    ended = engine.wait(engine.launch(None, **parameters))
    assert ended.value["path"] == ["start", "plan", "gate", "nap", "fork", "join", "exit"]
    assert ended.dry_run.agents == {"acme-large": 1, "claude-x": 1}
    assert (engine.tasks, repository(engine)) == ([], before)


def test_a_loop_that_waits_for_a_failure_is_cut_short(engine):
    graph = dot(command("poll", "true") + 'start -> poll -> poll; poll -> exit [condition="outcome=failed"]')
    assert "The limit of a dry run" in engine.failure(graph, dry_run=True).message


def test_a_dry_run_borrows_no_worktree_so_its_fork_makes_no_branch(engine):
    script = 'await withWorktree("w", () => shell("echo a >> f")); await shell("true", {label: "b"})'
    dry = engine.ended(script, dry_run=True, parent_run_id=engine.ended(script))
    branches = engine.git("branch", "--list")
    engine.result(engine.fork(dry, "b"))
    assert engine.git("branch", "--list") == branches


def test_check_and_a_dry_run_warn_of_a_sandbox_that_a_launch_refuses(engine):
    for setting, words in [
        ('provider = "bublewrap"', "no sandbox 'bublewrap'"),
        ("network = false", "Only bubblewrap"),
    ]:
        flow = configured(engine, "start -> exit", f"[run.sandbox]\n{setting}")
        checked = engine.ctl("check", flow["script_path"])
        assert checked.returncode == 0 and words in checked.stdout + checked.stderr
        engine.result(run := engine.launch(None, **flow, dry_run=True))
        assert words in engine.events(run, "run.warned")[0]["message"]
        assert not engine.events(engine.ended(None, **flow, dry_run=True, sandbox="bubblewrap"), "run.warned")
    assert engine.events(engine.ended("return 1", dry_run=True, network=False), "run.warned")

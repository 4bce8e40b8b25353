"""Running graphs."""

import json

from piewf_protocol.methods import Check, Pause
from tests.support.graphs import command, configured, dot, hook, node, on_branch, path, reporting, stages
from tests.support.world import bash, refusal, until


def test_a_fix_loop_that_meets_one_failure_three_times_stops_with_its_signature(engine):
    graph = command("test", "echo FAILED test_sum in $((1000 + RANDOM)) ms; test -e fixed") + node(
        "fix", prompt="Fix it"
    )
    graph += 'start -> test\ntest -> exit [condition="outcome=succeeded"]\ntest -> fix -> test'

    run = engine.ended(dot(graph))

    error = engine.status(run).error
    assert (error.code, error.line) == ("GRAPH_FAILED", 4)
    assert "test|deterministic|exit code <n>. stdout: failed test_sum in <n> ms" in error.message
    assert len(engine.model.requests) == 2

    (engine.directory(run) / "worktrees" / "run" / "fixed").touch()
    second, paid = engine.retried(run, rerun=[error.message.rpartition("--rerun ")[2]])
    assert (path(engine, second), paid) == ("start test fix test fix test exit", [])


def test_a_human_gate_takes_a_hotkey_or_free_text_and_gives_up_in_time(engine):
    graph = node("draft", shape="tab", prompt="Hello") + node("ask", shape="hexagon", label="Ship it?")
    graph += node("late", shape="hexagon", timeout="50ms", human__default_choice="exit")
    graph += 'start -> draft -> ask\nask -> late [label="[S] Ship"]\nask -> draft [freeform=true]\n'
    graph += "late -> draft\nlate -> exit"
    run = engine.launch(dot(graph))

    (question,) = engine.reaches(run, "awaiting_input").waiting_on
    assert (question.prompt, question.choices) == ("Ship it?\n\necho:Hello", ["[S] Ship"])
    assert engine.model.requests[0].tools == ["workflow_result"]
    engine.respond(run, name="ask", text="Be warmer")
    until(lambda: [each for each in engine.status(run).waiting_on if each.name == "ask#2"])
    engine.respond(run, name="ask#2", text="s")

    assert path(engine, run) == "start draft ask draft ask late exit"
    assert "- human.gate.text: Be warmer" in engine.model.requests[1].task


def test_budgets_and_pauses_come_from_the_engine(engine, gate):
    graph = dot(command("hold", gate.command) + "start -> hold -> one -> two -> exit")
    run = engine.launch(graph, budget={"agentLaunches": {"hard": 1}})
    gate.reached()
    engine.call(Pause(run_id=run))
    gate.open()
    engine.reaches(run, "paused")
    assert not engine.model.requests

    engine.resume(run)
    assert engine.wait(run).state == "budget_exhausted"
    engine.resume(run, budget={"agentLaunches": {"hard": 2}}, auto_approve=True)
    assert (path(engine, run), len(engine.model.requests)) == ("start hold one two exit", 2)


def test_every_branch_keeps_its_commit_and_the_best_ones_files_go_on(engine):
    graph = "fork [shape=component]\nstart -> fork\nfork -> a -> join\nfork -> b -> join\njoin -> exit\n"
    graph += node("join", shape="tripleoctagon", prompt='@result {"result": "b"}')
    graph += command("a", "echo a > made; touch only-a") + command("b", "echo b > made")

    run = engine.ended(dot(graph))

    assert path(engine, run) == "start fork join exit"
    assert engine.git("ls-tree", "--name-only", f"piewf/{run[:8]}/run").split() == ["README.md", "made"]
    branches = [each.branch for each in engine.status(run).worktrees]
    assert [engine.git("show", f"{each}:made").strip() for each in sorted(branches)] == ["a", "b", "b"]

    edited, _ = engine.retried(run, script=dot(graph.replace("echo b", "echo better")))
    assert len(engine.events(edited, "shell.started")) == 1
    assert engine.git("show", f"piewf/{run[:8]}/run:made").strip() == "better"


def test_each_branch_gets_the_ignored_files_of_the_prepare_steps_and_no_change_twice(engine):
    engine.write(".gitignore", "deps\n")
    steps = '[[run.prepare.steps]]\nscript = "mkdir deps; echo installed > deps/x; echo prepared >> log"'
    graph = "fork [shape=component]\nstart -> fork -> a -> exit\nfork -> b -> exit\n"
    graph += "".join(command(name, "cat deps/x >> log") for name in "ab")

    run = engine.ended(None, **configured(engine, graph, steps))

    assert {status for _, status in stages(engine, run)} == {"succeeded"}
    assert on_branch(engine, run, "log").split() == ["prepared", "installed"]
    assert not engine.status(run).warnings

    fork = engine.fork(run, str(engine.events(run, "worktree.set_up")[0]["seq"]))
    assert engine.wait(fork).state == "completed"
    assert on_branch(engine, fork, "log").split() == ["prepared", "installed"]


def test_an_edit_reruns_its_node_and_what_follows_on_the_files_as_they_were(engine):
    graph = "default_fidelity=truncate\nstart -> a -> b -> c -> exit\n"
    graph += "".join(node(name, prompt=f"{name}\n{bash(f'echo {name} >> log')}") for name in "abc")
    first = engine.ended(dot(graph))

    second = engine.retry(first, script=dot(graph.replace("echo b", "echo B")))

    assert path(engine, second) == "start a b c exit"
    assert on_branch(engine, first, "log").split() == ["a", "B", "c"]
    assert len(engine.model.requests) == 2 * 5
    assert [each.title for each in engine.plan(second, rerun=["c"]).rerun] == ["c"]


def test_models_come_from_the_stylesheet_and_one_that_pi_lacks_refuses_the_launch(engine):
    engine.settings({"modelAliases": {"cheap": "scripted/echo:low"}})
    sheet = (
        "* { model: other } .quick { model: cheap } #last { model: echo; provider: scripted; reasoning_effort: medium }"
    )
    graph = dot(f'model_stylesheet="{sheet}"\nsecond [class=quick]\nstart -> first -> second -> last -> exit')

    run = engine.ended(graph)

    chosen = [each.model for each in engine.status(run).agents]
    assert chosen == ["scripted/other:high", "scripted/echo:low", "scripted/echo:medium"]
    lacking = graph.replace("other", "gpt-99")
    assert refusal(engine.launch, lacking).code == "UNKNOWN_MODEL"
    report = engine.call(Check(script=lacking, context=engine.context()))
    assert report.valid and [each.rule for each in report.diagnostics if "gpt-99" in each.message]


def test_a_graph_with_mistakes_is_refused_with_their_lines(engine):
    engine.write("bad.fabro", dot('start -> a\na -> exit [condition="outcome="oops"]'.replace('"oops', " && &&")))

    done = engine.ctl("run", "bad.fabro")

    assert done.returncode == 1
    assert "INVALID_GRAPH: bad.fabro:5: " in done.stderr and "[condition_syntax]" in done.stderr
    assert engine.output("list", "--json").strip() == "[]"


CONFIGURATION = """
[run.inputs]
who = "world"
[run.sandbox.env]
GIVEN_TOKEN = "{{ env.MY_TOKEN }}"
[[run.prepare.steps]]
script = "echo prepared > log; mkdir out"
[run.artifacts]
include = ["out/**"]
[run.checkpoint]
exclude_globs = ["out/**"]
[run.git.author]
name = "Workflow"
"""


def test_the_configuration_prepares_keeps_artifacts_and_stores_no_secret(engine):
    script = 'echo {{ inputs.who }} "[$MY_TOKEN]" ${#GIVEN_TOKEN} >> log; printf "\\xff" > out/a.bin'
    launch = configured(engine, command("work", script) + "start -> work -> exit", CONFIGURATION)
    engine.env["MY_TOKEN"] = "hush-hush-hush"

    run = engine.ended(None, **launch, args={"who": "you"})

    assert on_branch(engine, run, "log").splitlines() == ["prepared", "you [] 14"]
    assert engine.git("log", "-1", "--format=%an", "--name-only", f"piewf/{run[:8]}/run").split() == ["Workflow", "log"]
    assert [event["files"] for event in engine.events(run, "artifacts.kept")] == [{"out/a.bin": {"value": "/w=="}}]
    assert not [file for file in engine.store.rglob("*") if file.is_file() and b"hush-hush" in file.read_bytes()]

    broken = configured(engine, "start -> exit", '[[run.prepare.steps]]\ncommand = ["ls", "no such file"]')
    assert "The prepare step `ls 'no such file'` failed" in engine.failure(None, **broken).message


def test_hooks_hear_of_the_walk_and_can_skip_redirect_and_block(engine):
    heard = engine.project / "heard"
    note = f'echo $FABRO_EVENT $FABRO_NODE_ID $(grep -c workflow_name "$FABRO_HOOK_CONTEXT") >> {heard}; exit 1'
    hooks = "".join(hook(event, note) for event in ("stage_failed", "run_complete", "run_failed"))
    hooks += hook("stage_start", """echo '{"decision": "skip"}'""", matcher="^b$")
    hooks += hook("edge_selected", """echo '{"decision": "override", "edge_to": "exit"}'; exit 2""", matcher="^d$")
    graph = "start -> a -> b -> c -> d -> exit\n" + "".join(command(name, f"test {name} != c") for name in "abcd")

    run = engine.ended(None, **configured(engine, graph, hooks))

    assert stages(engine, run)[1:] == [("a", "succeeded"), ("b", "skipped"), ("c", "failed"), ("exit", "succeeded")]
    blocked = configured(
        engine, graph, hooks + hook("stage_start", "echo Not today >&2; exit 1", name="guard", matcher="command")
    )
    assert "The hook 'guard' blocked the stage_start of a. Not today" in engine.failure(None, **blocked).message
    assert engine.lines("heard") == ["stage_failed c 1", "run_complete 1", "run_failed 1"]


def test_a_hook_that_blocks_in_a_branch_or_a_child_graph_fails_the_run(engine):
    guard = hook("stage_start", """echo Checking; echo '{"decision": "block", "reason": "No."}'""", matcher="^ship$")
    ship = command("ship", "true")
    branch = ship + command("b", "true") + "fork [shape=component]\nstart -> fork -> ship -> exit\nfork -> b -> exit"
    child = node("boss", shape="house", stack__child_dot_source=dot(ship + "start -> ship -> exit"))

    for graph in (branch, child + "start -> boss -> exit"):
        assert (
            "blocked the stage_start of ship. No." in engine.failure(None, **configured(engine, graph, guard)).message
        )


def test_a_command_line_agent_gets_its_prompt_and_its_key_and_its_reply_is_read(engine):
    reply = json.dumps({"type": "result", "result": json.dumps({"context_updates": {"from": "cli"}})})
    stand_in = (
        f"#!/bin/sh\n{{ cat; echo; echo $* $ANTHROPIC_API_KEY $OTHER_TOKEN; }} > seen\necho '{{}}'; echo '{reply}'"
    )
    engine.write(engine.root / "bin" / "claude", stand_in).chmod(0o700)
    engine.env |= {"PATH": f"{engine.root}/bin:/usr/bin:/bin", "ANTHROPIC_API_KEY": "key", "OTHER_TOKEN": "other"}
    graph = node("work", backend="cli", model="claude-x", prompt="It's $(odd)")

    run = engine.ended(dot(graph + 'start -> work\nwork -> exit [condition="from=cli"]\nwork -> work'))

    assert path(engine, run) == "start work exit"
    prompt, arguments = on_branch(engine, run, "seen").splitlines()
    assert prompt == "It's $(odd)" and arguments.endswith("--model claude-x key")


def test_a_command_line_agent_that_is_not_installed_is_named(engine):
    engine.env["PATH"] = f"{engine.root}/bin:/usr/bin:/bin"
    run = engine.ended(dot(node("work", backend="cli", prompt="Work", max_retries=3) + "start -> work -> exit"))

    message = engine.status(run).error.message
    assert "`claude` or a program that it needs is not on PATH" in message
    assert not engine.events(run, "stage.retrying")

    engine.write(engine.root / "bin" / "claude", "#!/bin/sh\necho Done").chmod(0o700)
    second, _ = engine.retried(run, rerun=[message.rpartition("--rerun ")[2]])
    assert path(engine, second) == "start work exit"


def test_outside_a_repository_a_graph_works_in_place(engine):
    folder = engine.write(engine.root / "plain" / "empty", "").parent
    graph = dot(node("a", prompt=reporting(outcome="skipped")) + command("b", "touch made") + "start -> a -> b -> exit")

    run = engine.ended(graph, context=engine.context(cwd=str(folder)))

    assert (folder / "made").exists() and stages(engine, run)[1] == ("a", "skipped")
    assert "not in a git repository" in engine.status(run).warnings[0]

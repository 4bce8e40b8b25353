"""Graphs on the real engine."""

import json

from piewf_protocol.methods import Check, GetTree, Pause
from tests.support.graphs import command, configured, dot, hook, node, on_branch, reporting, stages
from tests.support.world import alive, bash, refusal, until


def path(world, run):
    return " ".join(world.result(run)["path"])


def test_a_graph_runs_on_a_branch_with_a_commit_for_each_node(world):
    graph = node("write", label="Write it", prompt=bash("echo one > notes")) + node("gate", shape="diamond")
    graph += command("check", "[[ $(cat notes) == one ]] && echo two >> notes")
    graph += command("count", "print(len(open('notes').readlines()))", language="python")
    graph += (
        'start -> write -> check -> count -> gate\ngate -> exit [condition="command.output contains 2"]\ngate -> write'
    )
    world.write(".fabro/workflows/notes/workflow.toml", "_version = 1")
    world.write(".fabro/workflows/notes/workflow.fabro", dot(graph))

    done = world.ctl("run", "notes", "--goal", "Keep notes")

    walked = ["start", "write", "check", "count", "gate", "exit"]
    assert json.loads(done.stdout) == {"status": "succeeded", "path": walked}
    assert "gate → exit" in done.stderr
    (run,) = json.loads(world.output("list", "--json"))
    assert run["workflowName"] == "notes"
    assert world.model.requests[0].task.startswith("Goal: Keep notes\n\nDo this.")
    subjects = world.git("log", "--reverse", "--format=%s", f"main..piewf/{run['runId'][:8]}/run").splitlines()
    assert subjects[1:] == ["write: Write it", "check: check", "count: count", "gate: gate"]
    assert on_branch(world, run["runId"], "notes").split() == ["one", "two"]
    assert not world.lines("notes")
    assert [each.title for each in world.call(GetTree(run_id=run["runId"])).nodes] == ["Write it", "check", "count"]


def test_a_fix_loop_that_meets_one_failure_three_times_stops_with_its_signature(world):
    graph = command("test", "echo FAILED test_sum in $RANDOM ms; test -e fixed") + node("fix", prompt="Fix it")
    graph += 'start -> test\ntest -> exit [condition="outcome=succeeded"]\ntest -> fix -> test'

    run = world.ended(dot(graph))

    error = world.status(run).error
    assert (error.code, error.line) == ("GRAPH_FAILED", 4)
    assert "test|deterministic|exit code <n>. stdout: failed test_sum in <n> ms" in error.message
    assert len(world.model.requests) == 2

    (world.directory(run) / "worktrees" / "run" / "fixed").touch()
    second, paid = world.retried(run, rerun=[error.message.rpartition("--rerun ")[2]])
    assert (path(world, second), paid) == ("start test fix test fix test exit", [])


def test_a_graph_that_is_killed_in_mid_node_goes_on_and_repeats_nothing(world, gate):
    graph = node("pick", selection="random", prompt="Pick") + command("slow", gate.command)
    graph += "".join(f"pick -> way{n} -> slow\n" + command(f"way{n}", f"echo {n} >> ways") for n in range(20))
    graph += node("think", prompt=f"{bash('echo turn >> ways')}\n@hold think") + node(
        "nap", shape="insulator", duration="1s"
    )
    run = world.launch(dot(graph + "start -> pick\nslow -> think -> nap -> exit"))
    for moment in (gate.reached, lambda: len(world.model.requests) == 3, lambda: world.events(run, "wait.started")):
        until(moment)
        world.crash()
        world.status(run)
        gate.open()
        if len(world.model.requests) > 2:
            world.model.release("think")

    way = world.result(run)["path"][2]
    assert on_branch(world, run, "ways").split() == [way.removeprefix("way"), "turn"]
    assert len({event["until"] for event in world.events(run, "wait.started")}) == 1
    assert [name for name, _ in stages(world, run)] == world.result(run)["path"]


def test_a_human_gate_takes_a_hotkey_or_free_text_and_gives_up_in_time(world):
    graph = node("draft", shape="tab", prompt="Hello") + node("ask", shape="hexagon", label="Ship it?")
    graph += node("late", shape="hexagon", timeout="50ms", human__default_choice="exit")
    graph += 'start -> draft -> ask\nask -> late [label="[S] Ship"]\nask -> draft [freeform=true]\n'
    graph += "late -> draft\nlate -> exit"
    run = world.launch(dot(graph))

    (question,) = world.reaches(run, "awaiting_input").waiting_on
    assert (question.prompt, question.choices) == ("Ship it?\n\necho:Hello", ["[S] Ship"])
    assert world.model.requests[0].tools == ["workflow_result"]
    world.respond(run, name="ask", text="Be warmer")
    until(lambda: [each for each in world.status(run).waiting_on if each.name == "ask#2"])
    world.respond(run, name="ask#2", text="s")

    assert path(world, run) == "start draft ask draft ask late exit"
    assert "- human.gate.text: Be warmer" in world.model.requests[1].task


def test_budgets_and_pauses_come_from_the_engine(world, gate):
    graph = dot(command("hold", gate.command) + "start -> hold -> one -> two -> exit")
    run = world.launch(graph, budget={"agentLaunches": {"hard": 1}})
    gate.reached()
    world.call(Pause(run_id=run))
    gate.open()
    world.reaches(run, "paused")
    assert not world.model.requests

    world.resume(run)
    assert world.wait(run).state == "budget_exhausted"
    world.resume(run, budget={"agentLaunches": {"hard": 2}}, auto_approve=True)
    assert (path(world, run), len(world.model.requests)) == ("start hold one two exit", 2)


def test_every_branch_keeps_its_commit_and_the_best_ones_files_go_on(world):
    graph = "fork [shape=component]\nstart -> fork\nfork -> a -> join\nfork -> b -> join\njoin -> exit\n"
    graph += node("join", shape="tripleoctagon", prompt='@result {"result": "b"}')
    graph += command("a", "echo a > made; touch only-a") + command("b", "echo b > made")

    run = world.ended(dot(graph))

    assert path(world, run) == "start fork join exit"
    assert world.git("ls-tree", "--name-only", f"piewf/{run[:8]}/run").split() == ["README.md", "made"]
    branches = [each.branch for each in world.status(run).worktrees]
    assert [world.git("show", f"{each}:made").strip() for each in sorted(branches)] == ["a", "b", "b"]

    edited, _ = world.retried(run, script=dot(graph.replace("echo b", "echo better")))
    assert len(world.events(edited, "shell.started")) == 1
    assert world.git("show", f"piewf/{run[:8]}/run:made").strip() == "better"


def test_each_branch_gets_the_ignored_files_of_the_prepare_steps_and_no_change_twice(world):
    world.write(".gitignore", "deps\n")
    steps = '[[run.prepare.steps]]\nscript = "mkdir deps; echo installed > deps/x; echo prepared >> log"'
    graph = "fork [shape=component]\nstart -> fork -> a -> exit\nfork -> b -> exit\n"
    graph += "".join(command(name, "cat deps/x >> log") for name in "ab")

    run = world.ended(None, **configured(world, graph, steps))

    assert {status for _, status in stages(world, run)} == {"succeeded"}
    assert on_branch(world, run, "log").split() == ["prepared", "installed"]
    assert not world.status(run).warnings

    fork = world.fork(run, str(world.events(run, "worktree.set_up")[0]["seq"]))
    assert world.wait(fork).state == "completed"
    assert on_branch(world, fork, "log").split() == ["prepared", "installed"]


def test_an_edit_reruns_its_node_and_what_follows_on_the_files_as_they_were(world):
    graph = "default_fidelity=truncate\nstart -> a -> b -> c -> exit\n"
    graph += "".join(node(name, prompt=f"{name}\n{bash(f'echo {name} >> log')}") for name in "abc")
    first = world.ended(dot(graph))

    second = world.retry(first, script=dot(graph.replace("echo b", "echo B")))

    assert path(world, second) == "start a b c exit"
    assert on_branch(world, first, "log").split() == ["a", "B", "c"]
    assert len(world.model.requests) == 2 * 5
    assert [each.title for each in world.plan(second, rerun=["c"]).rerun] == ["c"]


def test_a_thread_is_one_conversation_and_a_report_may_be_in_a_file(world):
    report = json.dumps({"preferred_next_label": "Onward"})
    graph = "default_fidelity=full\ndefault_thread=main\n" + node(
        "first", prompt=bash(f"echo '{report}' > status.json")
    )
    graph += node("second", prompt="@anew\nAgain") + 'start -> first -> exit\nfirst -> second [label="Onward"]\n'
    graph += 'second -> first [label="Onward", weight=-1]\nsecond -> exit'

    assert path(world, world.ended(dot(graph))) == "start first second exit"
    assert len(world.model.requests[-1].texts("user")) == 2


def test_models_come_from_the_stylesheet_and_one_that_pi_lacks_refuses_the_launch(world):
    world.settings({"modelAliases": {"cheap": "scripted/echo:low"}})
    sheet = (
        "* { model: other } .quick { model: cheap } #last { model: echo; provider: scripted; reasoning_effort: medium }"
    )
    graph = dot(f'model_stylesheet="{sheet}"\nsecond [class=quick]\nstart -> first -> second -> last -> exit')

    run = world.ended(graph)

    chosen = [each.model for each in world.status(run).agents]
    assert chosen == ["scripted/other:high", "scripted/echo:low", "scripted/echo:medium"]
    lacking = graph.replace("other", "gpt-99")
    assert refusal(world.launch, lacking).code == "UNKNOWN_MODEL"
    report = world.call(Check(script=lacking, context=world.context()))
    assert report.valid and [each.rule for each in report.diagnostics if "gpt-99" in each.message]


def test_a_graph_with_mistakes_is_refused_with_their_lines(world):
    world.write("bad.fabro", dot('start -> a\na -> exit [condition="outcome="oops"]'.replace('"oops', " && &&")))

    done = world.ctl("run", "bad.fabro")

    assert done.returncode == 1
    assert "INVALID_GRAPH: bad.fabro:5: " in done.stderr and "[condition_syntax]" in done.stderr
    assert world.output("list", "--json").strip() == "[]"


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


def test_the_configuration_prepares_keeps_artifacts_and_stores_no_secret(world):
    script = 'echo {{ inputs.who }} "[$MY_TOKEN]" ${#GIVEN_TOKEN} >> log; printf "\\xff" > out/a.bin'
    launch = configured(world, command("work", script) + "start -> work -> exit", CONFIGURATION)
    world.env["MY_TOKEN"] = "hush-hush-hush"

    run = world.ended(None, **launch, args={"who": "you"})

    assert on_branch(world, run, "log").splitlines() == ["prepared", "you [] 14"]
    assert world.git("log", "-1", "--format=%an", "--name-only", f"piewf/{run[:8]}/run").split() == ["Workflow", "log"]
    assert [event["files"] for event in world.events(run, "artifacts.kept")] == [{"out/a.bin": {"value": "/w=="}}]
    assert not [file for file in world.store.rglob("*") if file.is_file() and b"hush-hush" in file.read_bytes()]

    broken = configured(world, "start -> exit", '[[run.prepare.steps]]\ncommand = ["ls", "no such file"]')
    assert "The prepare step `ls 'no such file'` failed" in world.failure(None, **broken).message


def test_what_a_hook_or_a_prepare_step_prints_of_a_variable_is_not_stored(world):
    world.env["DATABASE"] = "hush(hush-hush"
    steps = '[[run.prepare.steps]]\nscript = "echo {{ env.DATABASE }} | tee ' + f'{world.project}/got"\n'
    steps += hook("run_start", "echo {{ env.DATABASE }}; sleep 600", timeout="1s", blocking=False)
    steps += hook("run_complete", "eval true {{ env.DATABASE }}", blocking=True)

    run = world.ended(None, **configured(world, "start -> exit", steps))

    assert "true $DATABASE" in world.status(run).error.message
    assert world.lines("got") == ["hush(hush-hush"]
    assert "hush-hush" not in (world.directory(run) / "events.jsonl").read_text()


def test_hooks_hear_of_the_walk_and_can_skip_redirect_and_block(world):
    heard = world.project / "heard"
    note = f'echo $FABRO_EVENT $FABRO_NODE_ID $(grep -c workflow_name "$FABRO_HOOK_CONTEXT") >> {heard}; exit 1'
    hooks = "".join(hook(event, note) for event in ("stage_failed", "run_complete", "run_failed"))
    hooks += hook("stage_start", """echo '{"decision": "skip"}'""", matcher="^b$")
    hooks += hook("edge_selected", """echo '{"decision": "override", "edge_to": "exit"}'; exit 2""", matcher="^d$")
    graph = "start -> a -> b -> c -> d -> exit\n" + "".join(command(name, f"test {name} != c") for name in "abcd")

    run = world.ended(None, **configured(world, graph, hooks))

    assert stages(world, run)[1:] == [("a", "succeeded"), ("b", "skipped"), ("c", "failed"), ("exit", "succeeded")]
    blocked = configured(
        world, graph, hooks + hook("stage_start", "echo Not today >&2; exit 1", name="guard", matcher="command")
    )
    assert "The hook 'guard' blocked the stage_start of a. Not today" in world.failure(None, **blocked).message
    assert world.lines("heard") == ["stage_failed c 1", "run_complete 1", "run_failed 1"]


def test_a_hook_that_blocks_in_a_branch_or_a_child_graph_fails_the_run(world):
    guard = hook("stage_start", """echo Checking; echo '{"decision": "block", "reason": "No."}'""", matcher="^ship$")
    ship = command("ship", "true")
    branch = ship + command("b", "true") + "fork [shape=component]\nstart -> fork -> ship -> exit\nfork -> b -> exit"
    child = node("boss", shape="house", stack__child_dot_source=dot(ship + "start -> ship -> exit"))

    for graph in (branch, child + "start -> boss -> exit"):
        assert "blocked the stage_start of ship. No." in world.failure(None, **configured(world, graph, guard)).message


def test_a_command_line_agent_gets_its_prompt_and_its_key_and_its_reply_is_read(world):
    reply = json.dumps({"type": "result", "result": json.dumps({"context_updates": {"from": "cli"}})})
    stand_in = (
        f"#!/bin/sh\n{{ cat; echo; echo $* $ANTHROPIC_API_KEY $OTHER_TOKEN; }} > seen\necho '{{}}'; echo '{reply}'"
    )
    world.write(world.root / "bin" / "claude", stand_in).chmod(0o700)
    world.env |= {"PATH": f"{world.root}/bin:/usr/bin:/bin", "ANTHROPIC_API_KEY": "key", "OTHER_TOKEN": "other"}
    graph = node("work", backend="cli", model="claude-x", prompt="It's $(odd)")

    run = world.ended(dot(graph + 'start -> work\nwork -> exit [condition="from=cli"]\nwork -> work'))

    assert path(world, run) == "start work exit"
    prompt, arguments = on_branch(world, run, "seen").splitlines()
    assert prompt == "It's $(odd)" and arguments.endswith("--model claude-x key")


def test_a_command_line_agent_that_is_not_installed_is_named(world):
    world.env["PATH"] = f"{world.root}/bin:/usr/bin:/bin"
    run = world.ended(dot(node("work", backend="cli", prompt="Work", max_retries=3) + "start -> work -> exit"))

    message = world.status(run).error.message
    assert "`claude` or a program that it needs is not on PATH" in message
    assert not world.events(run, "stage.retrying")

    world.write(world.root / "bin" / "claude", "#!/bin/sh\necho Done").chmod(0o700)
    second, _ = world.retried(run, rerun=[message.rpartition("--rerun ")[2]])
    assert path(world, second) == "start work exit"


def test_timeouts_managers_and_the_watchdog_end_what_hangs(world):
    def hanging(name, **attributes):
        gate = world.gate(name)
        return gate, command("hang", gate.command, **attributes) + "start -> hang -> exit\n"

    gate, graph = hanging("node", timeout="200ms", retry_policy="linear")
    run = world.ended(dot(graph))
    assert (stages(world, run)[1], len(world.events(run, "stage.retrying"))) == (("hang", "failed"), 2)

    for condition, status in (("done", "failed"), ("!done", "succeeded")):
        _, child = hanging(status)
        limits = {"manager__poll_interval": "100ms", "manager__max_cycles": 2, "manager__stop_condition": condition}
        run = world.ended(
            dot(node("boss", shape="house", stack__child_dot_source=dot(child), **limits) + "start -> boss -> exit")
        )
        assert stages(world, run)[-2] == ("boss", status)

    gate, graph = hanging("stalled")
    assert "no sign of life for 1 s" in world.failure(dot(graph + 'stall_timeout="1s"')).message
    assert not any(map(alive, gate.arrivals))


def test_outside_a_repository_a_graph_works_in_place(world):
    folder = world.write(world.root / "plain" / "empty", "").parent
    graph = dot(node("a", prompt=reporting(outcome="skipped")) + command("b", "touch made") + "start -> a -> b -> exit")

    run = world.ended(graph, context=world.context(cwd=str(folder)))

    assert (folder / "made").exists() and stages(world, run)[1] == ("a", "skipped")
    assert "in no git repository" in world.status(run).warnings[0]


def test_a_long_loops_log_grows_in_line_with_its_steps(world):
    def stored(steps):
        graph = command("work", "seq 50") + node("think", shape="diamond") + "start -> work -> think -> work\n"
        graph += f'think -> exit [condition="internal.node_visit_count >= {steps // 2}"]'
        run = world.ended(None, **configured(world, graph, '[run.sandbox.local]\nworktree_mode = "never"'))
        assert len(world.result(run)["path"]) == steps + 2
        folder = world.directory(run)
        return sum(file.stat().st_size for file in [folder / "events.jsonl", *folder.glob("blobs/*")])

    assert 9 < stored(1000) / stored(100) < 10.3

"""Graphs on the real engine."""

import json

from piewf_protocol.methods import GetTree
from tests.support.graphs import command, configured, dot, hook, node, on_branch, path, stages
from tests.support.world import alive, bash, until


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


def test_a_thread_is_one_conversation_and_a_report_may_be_in_a_file(world):
    report = json.dumps({"preferred_next_label": "Onward"})
    graph = "default_fidelity=full\ndefault_thread=main\n" + node(
        "first", prompt=bash(f"echo '{report}' > status.json")
    )
    graph += node("second", prompt="@anew\nAgain") + 'start -> first -> exit\nfirst -> second [label="Onward"]\n'
    graph += 'second -> first [label="Onward", weight=-1]\nsecond -> exit'

    assert path(world, world.ended(dot(graph))) == "start first second exit"
    assert len(world.model.requests[-1].texts("user")) == 2


def test_what_a_hook_or_a_prepare_step_prints_of_a_variable_is_not_stored(world):
    world.env["DATABASE"] = "hush(hush-hush"
    steps = '[[run.prepare.steps]]\nscript = "echo {{ env.DATABASE }} | tee ' + f'{world.project}/got"\n'
    steps += hook("run_start", "echo {{ env.DATABASE }}; sleep 600", timeout="1s", blocking=False)
    steps += hook("run_complete", "eval true {{ env.DATABASE }}", blocking=True)

    run = world.ended(None, **configured(world, "start -> exit", steps))

    assert "true $DATABASE" in world.status(run).error.message
    assert world.lines("got") == ["hush(hush-hush"]
    assert "hush-hush" not in (world.directory(run) / "events.jsonl").read_text()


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
    assert "no activity for 1 s" in world.failure(dot(graph + 'stall_timeout="1s"')).message
    assert not any(map(alive, gate.arrivals))


def test_a_long_loops_log_grows_in_line_with_its_steps(world):
    def stored(steps):
        graph = command("work", "seq 50") + node("think", shape="diamond") + "start -> work -> think -> work\n"
        graph += f'think -> exit [condition="internal.node_visit_count >= {steps // 2}"]'
        run = world.ended(None, **configured(world, graph, '[run.sandbox.local]\nworktree_mode = "never"'))
        assert len(world.result(run)["path"]) == steps + 2
        folder = world.directory(run)
        return sum(file.stat().st_size for file in [folder / "events.jsonl", *folder.glob("blobs/*")])

    assert 9 < stored(1000) / stored(100) < 10.3

"""A run as a tree, and the texts that its nodes lead to."""

import pytest

from piewf_protocol.methods import GetArtifact, GetTree
from tests.support.attendee import Attendee, session_context
from tests.support.world import bash, refusal, until


def parsed(nodes):
    return [
        ("/".join([*node.trail, node.title]), node.state, *([parsed(node.children)] if node.children else []))
        for node in nodes
    ]


def test_a_phase_is_not_ticked_while_its_work_runs(world, gate):
    run = world.launch(f"""
        phase("build");
        const slow = shell({gate.command!r}, {{ label: "slow" }});
        await parallel("lint", {{ a: () => shell("true"), b: () => withWorktree("w", () => shell("false")) }});
        phase("ship");
        await checkpoint({{ name: "go", prompt: "Go?", context: null }});
        await slow;
        if (args) phase("never");
    """)
    world.reaches(run, "awaiting_input")

    lint = ("lint", "completed", [("a/true", "completed"), ("b/false", "completed")])
    assert parsed(world.call(GetTree(run_id=run)).nodes) == [
        ("build", "running", [("slow", "running"), lint]),
        ("ship", "running", [("go", "paused")]),
        ("never", "queued"),
    ]
    gate.open()
    world.respond(run, name="go", approved=True)
    world.wait(run)
    assert [node[:2] for node in parsed(world.call(GetTree(run_id=run)).nodes)] == [
        ("build", "completed"),
        ("ship", "completed"),
    ]


def test_a_limit_keeps_what_is_going_on_and_counts_the_rest(world, gate):
    run = world.launch(f"""
        const slow = shell({gate.command!r}, {{ label: "slow" }});
        for (let n = 1; n <= 9; n++) await shell(`echo ${{n}}`);
        await slow;
    """)

    tree = until(lambda: (it := world.call(GetTree(run_id=run, limit=2))).tally.get("completed") == 9 and it)

    assert parsed(tree.nodes) == [("slow", "running"), ("echo 9", "completed")]
    assert (tree.hidden, tree.tally) == (8, {"running": 1, "completed": 9})


def test_a_session_sees_a_commands_last_line_while_it_runs(world, gate):
    command = f"echo one; echo two >&2; {gate.command}; printf '10%%\\r90%%\\r'; {world.gate('end').command}"
    with Attendee(world) as pi:
        run = world.launch(f"await shell({command!r})", context=session_context(world))

        def shows(line):
            return pi.next("progress", lambda it: line in [node.get("lastLine") for node in it["tree"]["nodes"]])

        gate.reached()
        gate.open()
        (node,) = shows("90%")["tree"]["nodes"]

    assert node["command"] == command
    assert world.call(GetArtifact(run_id=run, path=node["id"], kind="result")).text == "one\n10%\r90%\r\ntwo\n"


def test_an_agents_texts_can_be_read_also_from_a_retry_that_reused_it(world):
    task = f"Look\n{bash('echo found')}"
    first = world.ended(f"await agent({task!r}); throw 1")
    run, _ = world.retried(first, script=f"return [await agent({task!r})]")
    (agent,) = world.call(GetTree(run_id=run)).nodes

    read = {kind: world.call(GetArtifact(run_id=run, path=agent.id, kind=kind)).text for kind in agent.artifacts}

    assert (read["prompt"], read["result"].strip()) == (task, "found")
    assert "workflow_result" in read["transcript"]
    assert "**bash gave:**\n\n```\nfound\n```" in read["transcript"]
    assert str(world.project) in read["systemPrompt"]
    assert world.call(GetArtifact(run_id=run, kind="result")).format == "json"
    assert refusal(world.call, GetArtifact(run_id=first, kind="result")).code == "INVALID_STATE"


@pytest.mark.cold
def test_watching_a_large_run_reads_only_what_its_log_has_gained(world):
    script = """
        await Promise.all(Array.from({ length: 210 }, () => shell("true")));
        await checkpoint({ name: "go", prompt: "Go?", context: {} });
        await checkpoint({ name: "again", prompt: "Again?", context: {} });
    """
    run = world.launch(script)
    world.reaches(run, "awaiting_input")
    assert world.call(GetTree(run_id=run, limit=0)).tally == {"completed": 210, "paused": 1}
    world.respond(run, name="go", approved=True)
    until(lambda: [each.name for each in world.status(run).waiting_on] == ["again"])

    before = world.daemon.io_counters().read_chars
    assert world.call(GetTree(run_id=run, limit=0)).tally == {"completed": 211, "paused": 1}
    assert world.daemon.io_counters().read_chars - before < (world.directory(run) / "events.jsonl").stat().st_size / 2

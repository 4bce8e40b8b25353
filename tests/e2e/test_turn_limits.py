"""`maxTurns` and repeated failing calls, in the real Pi with its default settings. Only the model is scripted."""

import json
from dataclasses import replace

import pytest

from piewf_protocol.methods import GetTree
from tests.support.apis.anthropic import Anthropic
from tests.support.apis.openai import Completions
from tests.support.children import Child
from tests.support.compaction import Billing
from tests.support.world import bash, until

ONE = "return agent(args.task, args.options)"


def launch(world, *directives, script=ONE, **options):
    return world.launch(script, args={"task": "\n".join(["Work.", *directives]), "options": options})


def steps(count):
    return [bash(f"echo {number} >> log") for number in range(count)]


def requests_told(server, words):
    """For each request, how many of its notes have those words."""
    return ["".join(request.texts("user")[1:]).count(words) for request in server.requests]


def test_the_last_allowed_turn_is_announced_and_its_result_counts(world, serve):
    server = serve(Anthropic())

    assert world.result(launch(world, *steps(2), '@result {"result": "Half."}', maxTurns=3)) == "Half."
    assert world.result(launch(world, maxTurns=1)) == "echo:Work."

    assert requests_told(server, "This is your last turn") == [0, 0, 1, 1]


@pytest.mark.cold
def test_neither_a_refusal_nor_a_crash_changes_the_count_and_a_retry_goes_on(world, serve, gate):
    server = serve(Anthropic())
    overloaded = server.api.error(529, "Overloaded")._replace(headers={"retry-after": "0"})
    server.refuse = lambda request, _: overloaded if len(server.requests) == 2 else None
    run = launch(world, *steps(2), bash(gate.command), bash("echo late >> log; cat log"), maxTurns=3)
    gate.reached()
    until(lambda: len(world.events(run, "agent.tool_started")) == 3)
    world.crash()

    error = world.wait(run).error
    assert error.code == "AGENT_TURN_LIMIT" and "`maxTurns` of 3" in error.message
    assert [request.turn for request in server.requests] == [0, 1, 1, 2]
    assert world.result(world.retry(run)).split() == ["0", "1", "late"]
    assert requests_told(server, "you are given 3 more turns")[4:] == [1, 1]


@pytest.mark.parametrize(("limit", "told"), [(9, "given 9 more turns"), ("undefined", "as many turns as you need")])
def test_raising_or_removing_the_limit_pays_for_nothing_again(world, serve, limit, told):
    server = serve(Anthropic())
    script = "return [await agent('Quick.', { maxTurns: %s }), await agent(args.task, { maxTurns: %s })]"
    run = launch(world, *steps(5), '@result {"result": "Done."}', script=script % (2, 2))
    assert world.wait(run).error.code == "AGENT_TURN_LIMIT"

    assert world.result(world.retry(run, script=script % (limit, limit))) == ["echo:Quick.", "Done."]
    assert [request.turn for request in server.requests] == [0, *range(6)]
    assert requests_told(server, told) == [0, 0, 0, 1, 1, 1, 1]


def test_a_new_agent_whose_first_reply_broke_off_is_not_told_of_more_turns(world, serve):
    server = serve(api := Billing())
    whole = api.stream
    api.stream = lambda turn, usage: whole(replace(turn, fault="drop") if not api.bills else turn, usage)

    run = launch(world, maxTurns=3)

    assert world.result(run) == "echo:Work." and world.events(run, "agent.refused")[0]["paid"]
    assert requests_told(server, "more turns") == [0, 0]


def test_a_handles_turn_a_child_and_an_agent_file_each_have_their_own_limit(world, serve):
    serve(Completions())
    world.write(world.root / "home/.claude/agents/brief.md", "---\nmaxTurns: 1\n---\nBe brief.")
    child = Child("child", *steps(3), maxTurns=2)
    script = """
        const code = (work) => work.then(() => "done", (error) => error.code);
        const handle = agent.create({ name: "h", maxTurns: 2 });
        const step = `@anew\n${args.options.step}`;
        const send = (options) => code(handle.send(step, options));
        const brief = (options) => code(agent(step, { agentType: "brief", ...options }));
        return [
          [await send(), await send(), await send({ maxTurns: 1 })],
          [await brief(), await brief({ maxTurns: 2 })],
          JSON.parse(await agent(args.task, { tools: ["agent"] })).error.code,
        ];"""

    turns, files, of_child = world.result(launch(world, child.start, child.get, script=script, step=bash("true")))

    assert turns == ["done", "done", "AGENT_TURN_LIMIT"]
    assert (files, of_child) == (["AGENT_TURN_LIMIT", "done"], "AGENT_TURN_LIMIT")


def test_an_agent_that_repeats_a_failing_call_is_told_then_shown_as_looping_then_stopped(world, serve):
    server = serve(Anthropic())
    calls = [{"command": "grep hunter2 README.md", "timeout": 9}, {"timeout": 9, "command": "grep hunter2 README.md"}]
    twice = [f"@tool bash {json.dumps(call)}" for call in calls]
    run = launch(world, *twice * 2, "@hold shown", *twice * 5, label="Stuck")

    until(lambda: len(server.requests) == 5)
    [node] = world.call(GetTree(run_id=run)).nodes
    assert (node.display_state, node.activity[0].text) == ("looping", "looping: bash failed 4 times")
    assert "looping" in world.output("status", run)
    assert "The same `bash` call of agent 1 (Stuck) has failed 4 times." in world.output("why", run)
    server.release("shown")

    assert world.wait(run).error.code == "AGENT_LOOPING"
    assert requests_told(server, "the same `bash` call has failed") == [0, 0, 0, 1, 2, 3]
    assert "hunter2" not in json.dumps(world.events(run, "agent.tool_started", "agent.tool_ended", "run.failed"))


def test_output_that_differs_only_by_chance_is_a_repeat_but_output_that_advances_is_not(world, serve):
    serve(Anthropic())
    test = bash('echo "$(date +%T.%N) $(mktemp -u): 1 failed in 0.${RANDOM}s"; false')
    migrate = bash("echo >> steps; n=$(wc -l < steps); echo migrated $n of 7; [ $n = 7 ]")

    stuck = launch(world, *['@tool write {"path": "fix", "content": "same"}', test] * 7)
    advancing = launch(world, *[migrate] * 7)

    assert (world.wait(stuck).error.code, world.result(advancing)) == ("AGENT_LOOPING", "migrated 7 of 7\n")


def test_a_test_that_fails_again_after_each_edit_is_no_loop(world, serve):
    server = serve(Anthropic())
    edits = [f"@tool write {json.dumps({'path': 'fix', 'content': str(number)})}" for number in range(8)]

    run = launch(world, *(step for edit in edits for step in (edit, bash("grep 7 fix"))))

    assert (world.result(run), any(requests_told(server, "has failed"))) == ("7\n", False)

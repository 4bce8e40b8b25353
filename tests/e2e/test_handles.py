"""`agent.create()`: one conversation, through whatever happens to the run."""

from tests.support.scripts import heard, turn
from tests.support.world import bash

TALK = """
const writer = agent.create({ name: "writer", ...args.options });
const answers = [];
for (const text of args.turns) answers.push(await writer.send(text).catch((error) => {
  if (args.goOn) return error.code;
  throw error;
}));
return answers;
"""


def result_schema(request):
    return next(each["function"] for each in request.body["tools"] if each["function"]["name"] == "workflow_result")[
        "parameters"
    ]


def test_turns_share_a_conversation_and_each_has_its_own_schema_and_bill(world):
    script = """
        const writer = agent.create({ name: "writer", model: "scripted/other:low", tools: ["!*", "read"] });
        const outputSchema = { type: "object", properties: { score: { type: "integer" } }, required: ["score"] };
        const first = await writer.send(args[0]);
        const { graded } = await parallel("elsewhere", { graded: () => writer.send(args[1], { outputSchema }) });
        return [writer.name, first, graded, await writer.send(args[0])];
    """
    texts = [turn("draft"), turn("grade", '@result {"score": 7}', "@usage 1000 50")]
    run = world.launch(script, args=texts)

    assert world.result(run) == ["writer", "echo:draft", {"score": 7}, "echo:draft"]
    requests = world.model.requests
    assert [request.texts("user") for request in requests] == [texts[:1], texts, [*texts, texts[0]]]
    assert [list(result_schema(request)["properties"]) for request in requests] == [["result"], ["score"], ["result"]]
    assert {(request.model, *request.tools) for request in requests} == {("other", "read", "workflow_result")}
    status = world.status(run)
    assert [(each.title, each.handle, each.turn, each.accounting.tokens) for each in status.agents] == [
        ("writer #1", "writer", 1, 110),
        ("writer #2", "writer", 2, 1050),
        ("writer #3", "writer", 3, 110),
    ]
    assert status.usage.tokens == 1270
    [transcript] = (world.directory(run) / "transcripts").iterdir()
    assert transcript.read_text().count("@usage 1000 50") == 1


def test_a_handle_goes_on_through_crashes_with_the_model_that_it_began_with(world):
    world.settings({"modelAliases": {"pen": "scripted/other"}})
    gate = world.gate()
    turns = [turn("one"), turn("two", bash(gate.command)), turn("three", "@hold three"), turn("four", "@fail 400 1")]
    run = world.launch(TALK, args={"turns": turns, "options": {"model": "pen"}})
    gate.reached()
    world.crash()
    world.status(run)
    world.asked(4)
    world.host.kill()
    world.asked(5)
    world.model.release("three")
    assert world.wait(run).state == "failed"

    world.settings({"modelAliases": {"pen": "scripted/echo"}})
    retry, _ = world.retried(run)

    assert world.result(retry)[2:] == ["echo:three", "echo:four"]
    assert world.tasks == ["one", "two", "two", "three", "three", "four", "four"]
    assert heard(world.model.requests[-1]) == ["one", "two", "three", "four"]
    assert {request.model for request in world.model.requests} == {"other"}
    assert world.status(retry).usage.tokens == 5 * 110


def test_an_attempt_or_a_turn_that_fails_is_left_out_until_a_retry_makes_it_good(world):
    turns = [turn("one"), turn("flaky", "@fail 400 1"), turn("down", "@fail 400 2"), turn("last")]
    run = world.launch(TALK, args={"turns": turns, "options": {"retries": 1}, "goOn": True})

    assert world.result(run) == ["echo:one", "echo:flaky", "AGENT_FAILED", "echo:last"]
    assert heard(world.model.requests[-1]) == ["one", "flaky", "last"]

    retry, paid = world.retried(run)

    assert paid == ["down", "last"] and "AGENT_FAILED" not in world.result(retry)
    assert heard(world.model.requests[-1]) == ["one", "flaky", "down", "last"]


def test_a_retry_continues_a_turn_that_later_turns_went_past(world):
    gate = world.gate()
    script = """
        const writer = agent.create({ name: "writer" });
        await writer.send(args[0]);
        await writer.send(args[1], { timeoutMs: TIMEOUT }).catch(() => {});
        return writer.send(args[2]);
    """
    texts = [turn("one"), turn("slow", bash(gate.command)), turn("last")]
    run = world.ended(script.replace("TIMEOUT", "5000"), args=texts)
    assert world.tasks == ["one", "slow", "last"]

    retry, _ = world.retried(run, script=script.replace("TIMEOUT", "null"))

    assert world.tasks[3:] == ["slow", "last"] and len(gate.arrivals) == 1
    assert [heard(request) for request in world.model.requests[3:]] == [["one", "slow"], ["one", "slow", "last"]]
    assert world.status(retry).usage.tokens == 5 * 110


def test_a_handle_does_not_go_on_without_an_extension_that_it_began_with(world):
    extension = world.install("stamp.ts")
    run = world.ended(TALK, args={"turns": [turn("one"), turn("two")]})
    extension.unlink()

    retry, paid = world.retried(run, script=TALK.replace("return answers", 'return writer.send("three")'))

    failure = world.wait(retry).error
    assert failure.code == "RESUME_INCOMPATIBLE" and "stamp.ts" in failure.message and paid == []


def test_each_call_of_a_function_has_handles_of_its_own_which_outlive_a_crash(world):
    world.install("interview.ts")
    gate = world.gate()
    calls = [{"first": turn(f"{name}1"), "between": gate.command, "second": turn(f"{name}2")} for name in "ab"]
    run = world.launch("return [await interview(args[0]), await interview(args[1])]", args=calls)
    gate.reached()
    world.crash()
    gate.open()

    assert world.result(run) == [["echo:a1", "echo:a2"], ["echo:b1", "echo:b2"]]
    assert list(map(heard, world.model.requests)) == [["a1"], ["a1", "a2"], ["b1"], ["b1", "b2"]]


def test_a_function_that_takes_another_course_forks_its_conversation(world):
    world.install("interview.ts")
    call = {"first": turn("one"), "between": "true", "second": turn("two", "@hold never")}
    run = world.launch("return interview(args)", args=call)
    world.asked(2)
    world.write("instead", turn("other"))
    world.crash()

    assert world.result(run) == ["echo:one", "echo:other"]
    assert heard(world.model.requests[-1]) == ["one", "other"]
    first, _, forked = world.status(run).agents
    assert first.transcript != forked.transcript

    _, paid = world.retried(run, rerun=[forked.path])
    assert paid == ["other"] and heard(world.model.requests[-1]) == ["one", "other"]

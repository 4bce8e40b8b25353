"""Gates, steering, aborts, and going on from where an agent stopped."""

import json
import shutil
from pathlib import Path

import anyio
import psutil
import pytest
from msgspec.structs import replace

from piewf_protocol.agents import Gate, Opened, Proceed, Proposed, Steer, SystemPrompt, ToolStarted
from piewf_protocol.host import Discover, Discovered

ANY_OBJECT = {"type": "object"}


def bash(command):
    return f"@tool bash {json.dumps({'command': command})}\n"


def cut_after_last(request, words, torn=""):
    """Make a session file what a crash would have left, had it come after the last line with these words."""
    file = Path(request.session_file)
    lines = file.read_text().splitlines(keepends=True)
    last = max(number for number, line in enumerate(lines) if words in line)
    file.write_text("".join(lines[: last + 1]) + torn)


async def test_notes_follow_the_task_in_the_first_request(lab):
    outcome = await lab.ask("The task.", notes=["First note.", "Second note."])

    assert outcome.value == "echo:The task."
    assert [request.texts("user") for request in lab.model.requests] == [["The task.", "First note.", "Second note."]]


@pytest.mark.parametrize(
    ("task", "before"), [(bash("true"), "tools"), (bash("true"), "turn"), ("@say Done, I think.", "turn")]
)
async def test_steering_at_a_gate_lands_in_the_next_request(lab, task, before):
    async with lab.converse(lab.request(task)) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, Gate) and event.before == before)
        for reply in (Steer("Wrap up."), Steer("Now."), Proceed()):
            conversation.send(reply)
        await lab.follow(conversation)

    assert [request.texts("user")[-2:] for request in lab.model.requests] == [[task], ["Wrap up.", "Now."]]


async def test_steering_that_comes_with_the_result_costs_no_request(lab):
    async with lab.converse(lab.request("@result {}", output_schema=ANY_OBJECT)) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, SystemPrompt))
        conversation.send(Steer("Too late."))
        outcome = await lab.follow(conversation, schema=ANY_OBJECT)

    assert (outcome.value, len(lab.model.requests)) == ({}, 1)


async def test_an_extension_can_neither_hide_the_result_tool_nor_prolong_the_work(lab):
    lab.install("meddler.ts")
    await lab.load_registry()

    outcome = await lab.ask("Watch.")

    assert outcome.value == "echo:Watch."
    assert outcome.all(SystemPrompt) == [SystemPrompt("You are a lighthouse keeper.")]
    assert [(request.system, request.tools) for request in lab.model.requests] == [
        ("You are a lighthouse keeper.", ["read", "workflow_result"])
    ]


async def test_compaction_waits_at_the_gate_and_never_follows_a_result(lab):
    lab.set(compaction={"keepRecentTokens": 1})
    await lab.load_registry()
    full = "@usage 9999999 10\n"

    assert (await lab.ask(f"{full}Done.")).value == "echo:Done."
    async with lab.converse(lab.request(full + bash("echo output"))) as conversation:
        await lab.follow(conversation, until=lambda event: event == Gate("turn"))
        assert len(lab.model.requests) == 2
        conversation.send(Proceed())
        outcome = await lab.follow(conversation)

    assert [request.tools == [] for request in lab.model.requests] == [False, False, True, False]
    assert not outcome.all(Gate)


async def test_an_abort_right_behind_the_order_makes_no_request(lab):
    async with lab.converse(lab.request("@hold forever")) as conversation:
        pass

    assert conversation.outcome.failure.code == "CANCELLED"
    assert (conversation.outcome.spent.tokens, lab.model.requests) == (0, [])


async def test_an_abort_before_pi_has_begun_the_run_is_not_lost(lab):
    lab.install("dawdler.ts")
    await lab.load_registry()

    async with lab.lease() as host, host.session(lab.request("@hold forever")) as conversation:
        await lab.until((lab.cwd / "dawdling").exists)

        async def let_go_once_the_abort_is_in():
            await host.ask(Discover(str(lab.cwd), None), Discovered)  # requests are read in turn
            (lab.cwd / "go").touch()

        lab.tasks.start_soon(let_go_once_the_abort_is_in)

    assert (conversation.outcome.failure.code, lab.model.requests) == ("CANCELLED", [])


async def test_a_cancelled_request_is_made_again_and_finished_calls_are_not(lab):
    request = lab.request(bash("echo once >> log; printf built") + "@hold door", notes=["Be quick."])
    with anyio.CancelScope() as timeout:
        async with lab.converse(request) as conversation:
            await lab.follow(conversation, until=lambda event: event == Gate("turn"))
            conversation.send(Proceed())
            await lab.until(lambda: len(lab.model.requests) == 2)
            timeout.cancel()
            await conversation.receive()
    assert (conversation.outcome.failure.code, conversation.outcome.spent.input) == ("CANCELLED", 100)

    lab.model.release("door")
    outcome = await lab.run(request)

    assert (outcome.value, (lab.cwd / "log").read_text()) == ("built", "once\n")
    assert (outcome.all(Opened)[0].spent.input, outcome.spent.input) == (100, 200)
    assert lab.model.requests[-1].texts("user").count("Be quick.") == 1


@pytest.mark.parametrize("task", [bash("true"), "@say Nearly there."])
async def test_an_abort_at_the_turn_gate_keeps_the_reply(lab, task):
    request = lab.request(task)
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: event == Gate("turn"))

    assert (await lab.run(request)).spent.input == 200
    assert [request.turn for request in lab.model.requests] == [0, 1]


async def test_an_abort_ends_a_command_and_says_that_its_effects_are_unknown(lab):
    request = lab.request(bash("echo $$ > draft; mv draft pid; exec sleep 600"))
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, ToolStarted))
        await lab.until((lab.cwd / "pid").exists)

    assert not psutil.pid_exists(int((lab.cwd / "pid").read_text()))
    assert "effects are unknown" in (await lab.run(request)).value


async def test_a_crash_inside_a_call_does_not_repeat_it(lab):
    request = lab.request(bash("echo first >> log") + bash("echo second >> log"))
    await lab.run(request)
    cut_after_last(request, '"arguments":{"command":"echo second', torn='{"type":"message","id":"ab')

    outcome = await lab.run(request)

    assert "effects are unknown" in outcome.value
    assert (lab.cwd / "log").read_text().split() == ["first", "second"]
    assert (await lab.run(request)).value == outcome.value


async def test_a_session_whose_first_line_is_torn_starts_over(lab):
    request = lab.request("Again.")
    lab.write(Path(request.session_file), '{"type":"sess')

    assert (await lab.run(request)).value == "echo:Again."


async def test_an_accepted_result_is_used_again_even_from_a_copy(lab):
    request = lab.request('@result {"result": null}', output_schema={"type": "null"})
    await lab.run(request)
    copy = Path(shutil.copyfile(request.session_file, lab.sessions / "copy.jsonl"))

    outcome = await lab.run(replace(request, session_file=str(copy)))

    assert (outcome.value, outcome.spent.input) == (None, 100)
    assert (len(lab.model.requests), outcome.all(Proposed)) == (1, [])
    assert {file.stat().st_mode & 0o777 for file in lab.sessions.iterdir()} == {0o600}


async def test_a_result_that_was_never_judged_is_not_paid_for_again(lab):
    request = lab.request('@result {"n": 1}', output_schema=ANY_OBJECT)
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, Proposed))
    assert conversation.outcome.failure.code == "CANCELLED"

    assert (await lab.run(request)).value == {"n": 1}
    assert len(lab.model.requests) == 1


@pytest.mark.parametrize("mishap", ["@fail 400 1", "@drop"])
async def test_a_session_goes_on_after_a_failed_request(lab, mishap):
    request = lab.request(f"Try.\n{mishap}")

    assert (await lab.run(request)).failure.code == "AGENT_FAILED"
    assert (await lab.run(request)).value == "echo:Try."
    assert [sent.texts("user").count(request.prompt) for sent in lab.model.requests] == [1, 1]

"""Calls that were stopped at their gate are run when the session goes on, and their reply is not paid for again."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from piewf_protocol.agents import Gate, Opened, Proceed, Replied, Steer, ToolEnded, ToolStarted

TASK = '@tool bash {"command": "echo ran >> log; printf built"}\n'


async def stop_at_gate(lab, request):
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, Gate) and event.before == "tools")
    assert conversation.outcome.failure.code == "CANCELLED"
    return conversation.outcome.spent


def runs(lab):
    log = lab.cwd / "log"
    return len(log.read_text().split()) if log.exists() else 0


def saved(request):
    return Path(request.session_file).read_text()


async def test_saved_calls_pass_the_usual_gates_and_cost_nothing(lab):
    lab.install("ponderer.ts")
    await lab.load_registry()
    request = lab.request(TASK)
    spent = await stop_at_gate(lab, request)
    assert [await stop_at_gate(lab, request) for _ in range(2)] == [spent, spent]
    assert runs(lab) == 0

    async with lab.converse(request) as conversation:
        outcome = await lab.follow(conversation, until=lambda event: event == Gate("turn"))

    assert [type(event) for event in outcome.events] == [Opened, Gate, ToolStarted, ToolEnded, Gate]
    assert (conversation.outcome.spent, len(lab.model.requests)) == (spent, 1)
    assert ((await lab.run(request)).value, runs(lab)) == ("built", 1)


async def test_the_model_sees_an_unbroken_history_and_then_what_is_new(lab):
    request = lab.request(TASK, notes=["Old."])
    await stop_at_gate(lab, request)

    async with lab.converse(replace(request, notes=["Old.", "New."])) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, Gate) and event.before == "tools")
        conversation.send(Steer("Wrap up."))
        conversation.send(Proceed())
        outcome = await lab.follow(conversation)

    first, second = lab.model.requests
    before, after = second.messages[: len(first.messages)], second.messages[len(first.messages) :]
    assert before == first.messages
    assert [message["role"] for message in after] == ["assistant", "tool", "user", "user"]
    assert second.texts("tool", "user") == [TASK, "Old.", "built", "New.", "Wrap up."]
    assert (outcome.spent.input, len(outcome.all(Replied))) == (200, 1)


async def test_signed_thinking_goes_back_to_the_provider(lab):
    request = lab.request(TASK)
    await stop_at_gate(lab, request)
    thinking = json.dumps({"type": "thinking", "thinking": "Hm.", "thinkingSignature": "reasoning_content"})
    reply = '"role":"assistant","content":['
    lab.write(Path(request.session_file), saved(request).replace(reply, f"{reply}{thinking},", 1))

    assert (await lab.run(request)).value == "built"
    assert [message.get("reasoning_content") for message in lab.model.requests[-1].messages[-2:]] == ["Hm.", None]


async def test_extensions_and_the_referee_judge_saved_calls(lab):
    lab.install("censor.ts")
    await lab.load_registry()
    request = lab.request(TASK + '@also bash {"command": "touch forbidden"}\n@also workflow_result {"result": "guess"}')
    await stop_at_gate(lab, request)

    await lab.run(request)

    built, blocked, refused = lab.model.requests[-1].texts("tool")
    assert (built, blocked, (lab.cwd / "forbidden").exists()) == ("built", "Censored.", False)
    assert "before seeing what your other tool calls returned" in refused


async def test_compaction_waits_for_the_saved_calls(lab):
    lab.set(compaction={"keepRecentTokens": 1})
    await lab.load_registry()
    request = lab.request(f"@usage 9999999 10\n{TASK}")
    await stop_at_gate(lab, request)

    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: event == Gate("turn"))
        assert (runs(lab), len(lab.model.requests)) == (1, 1)
        conversation.send(Proceed())
        await lab.follow(conversation)

    assert [request.tools == [] for request in lab.model.requests] == [False, True, False]


@pytest.mark.parametrize(("moment", "answer"), [("gate", "built"), ("call", "effects are unknown")])
async def test_a_kill_neither_loses_the_reply_nor_repeats_its_call(lab, moment, answer):
    request = lab.request(f'@tool bash {{"command": "cp {lab.sessions}/*.jsonl call; echo ran >> log; printf built"}}')
    await stop_at_gate(lab, request)
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, Gate) and event.before == "tools")
        lab.write(lab.cwd / "gate", saved(request))
        if moment == "call":
            conversation.send(Proceed())
            await lab.follow(conversation, until=lambda event: event == Gate("turn"))
    lab.write(Path(request.session_file), (lab.cwd / moment).read_text())  # what a kill at that moment would have left

    outcome = await lab.run(request)

    assert answer in outcome.value
    assert (runs(lab), outcome.spent.input) == (1, 200)
    assert [request.turn for request in lab.model.requests] == [0, 1]


async def test_a_reply_is_not_replayed_once_any_of_its_calls_has_begun(lab):
    # The result tool makes Pi run the calls one by one.
    slow = '@tool bash {"command": "echo ran >> log; exec sleep 600"}\n'
    request = lab.request(slow + '@also bash {"command": "touch made"}\n@also workflow_result {"result": "guess"}')
    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=lambda event: isinstance(event, ToolStarted))
        await lab.until(lambda: runs(lab))

    await lab.run(request)

    begun, waiting, _ = lab.model.requests[-1].texts("tool")
    assert "effects are unknown" in begun
    assert "was not run" in waiting
    assert (runs(lab), (lab.cwd / "made").exists()) == (1, False)

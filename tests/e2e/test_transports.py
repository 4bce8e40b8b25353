"""Transports that setup hooks choose, through the real daemon and Pi."""

import json

import pytest

from piewf_protocol.methods import GetArtifact, Steer, Stop
from piewf_protocol.transport import SessionReference
from tests.support.world import alive, bash, until

ONE = "return agent(args.task, args.options)"
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.fixture
def transports(world):
    return world.install("transports.ts")


def start(world, task="Work.", budget=None, **options):
    return world.launch(ONE, args={"task": task, "options": options}, budget=budget)


def diary(world, key):
    return [entry[key] for entry in map(json.loads, world.lines("transports.jsonl")) if key in entry]


def test_the_example_runs_an_agent_in_a_pi_of_its_own(world, gate):
    world.install_example("transport.ts")
    task = f'Count.\n{bash(gate.command)}\n@say Nearly.\n@say {{"count": "many"}}\n@say {{"count": 3}}'
    run = start(world, task, ownProcess=True, outputSchema=COUNT, tools=["!*", "bash"])
    gate.reached()
    until(lambda: world.status(run).agents[0].activity == "bash")
    gate.open()

    assert world.result(run) == {"count": 3}
    assert [request.tools for request in world.model.requests] == [["bash"]] * 4
    *_, reminder, objection = world.model.requests[-1].texts("user")
    assert "You have not submitted" in reminder and "integer" in objection
    assert world.status(run).usage.tokens == 440 and world.events(run, "agent.opened")[0]["transport"] == "process"
    transcript = world.call(GetArtifact(run_id=run, kind="transcript", path=world.status(run).agents[0].path)).text
    assert "Count." in transcript and "Nearly." in transcript

    stuck = world.gate("stuck")
    run = start(world, bash(stuck.command), ownProcess=True)
    command = stuck.reached()
    world.call(Stop(run_id=run))
    assert not alive(command)


def test_a_wrapped_session_is_steered_counted_and_continued_like_a_plain_one(world, transports, gate):
    task = f'Work.\n{bash("echo once >> log")}\n{bash(gate.command)}\n@say Thinking.\n@result {{"count": 2}}'
    run = start(world, task, via="wrapped", outputSchema=COUNT)
    gate.reached()
    world.call(Steer(run_id=run, agent="1", text="Mind the gap."))
    until(lambda: world.status(run).usage.tokens == 220)
    world.crash()

    assert world.result(run) == {"count": 2}
    assert world.lines("log") == ["once"] and len(gate.arrivals) == 1
    assert world.model.requests[-1].texts("user").count("Mind the gap.") == 1
    assert len(world.model.requests) == 4 and world.status(run).usage.tokens == 440
    assert [text.partition("\n")[0][:22] for text in diary(world, "prompt")] == [
        "Work.",
        "Work.",
        "You have not submitted",
    ]
    first, second = world.events(run, "agent.opened")
    assert (first["transport"], first["sessionId"]) == ("wrapped", second["sessionId"])


def test_a_handle_keeps_its_conversation_behind_a_wrapper(world, transports):
    script = """
        const friend = agent.create({ name: "friend", via: "wrapped" });
        return [await friend.send("One."), await friend.send('@anew\\n@result {"result": "Two."}')];
    """
    run = world.launch(script)
    assert world.result(run) == ["echo:One.", "Two."] and len(diary(world, "prompt")) == 2
    assert "One." in world.model.requests[-1].texts("user") and world.status(run).usage.tokens == 220


def test_a_foreign_session_is_steered_counted_and_judged(world, transports):
    run = start(world, via="remote", waitFor="go", outputSchema=COUNT, answers=[{"count": "many"}, {"count": 4}])
    until(lambda: world.status(run).usage.tokens == 50)
    world.call(Steer(run_id=run, agent="1", text="Mind the gap."))
    until(lambda: diary(world, "steer") == ["Mind the gap."])
    world.write("go", "")

    assert world.result(run) == {"count": 4}
    assert "integer" in diary(world, "refused")[0] and diary(world, "disposed") == [True]
    assert world.status(run).usage.cost_usd == 0.05 and not world.model.requests
    [opened] = world.events(run, "agent.opened")
    assert (opened["transport"], opened["sessionId"], opened["locator"]) == ("remote", "far-1", {"room": 7})

    silent = world.wait(start(world, via="remote")).error
    assert silent.code == "RESULT_INVALID" and "reminded twice. It said: So much for that." in silent.message
    wrong = world.wait(start(world, via="remote", outputSchema=COUNT, answers=[{}] * 5)).error
    assert wrong.code == "RESULT_INVALID" and "in 5 tries" in wrong.message


def test_a_foreign_session_is_timed_out_stopped_and_retried(world, transports):
    run = start(world, via="remote", waitFor="never")
    until(lambda: diary(world, "prompt"))
    world.call(Stop(run_id=run))
    assert world.status(run).usage.tokens == 50

    assert world.wait(start(world, via="remote", waitFor="never", timeoutMs=500)).error.code == "AGENT_TIMEOUT"
    assert diary(world, "aborted") == diary(world, "disposed") == [True, True]

    broken = world.wait(start(world, via="remote", breaks=True, retries=1))
    blame = f"The transport remote, from the setup hook route, of {transports}, failed: The line is down."
    assert (broken.error.code, broken.error.message, broken.usage.tokens) == ("AGENT_FAILED", blame, 100)
    assert broken.diagnostics.failed_agent.session == SessionReference("remote", "far-1", {"room": 7})
    assert diary(world, "opened")[-2:] == [1, 2] and "This is attempt 2" in diary(world, "steer")[0]


def test_a_foreign_session_starts_over_after_a_budget_or_a_crash_and_its_cost_adds_up(world, transports):
    budget = {"tokens": {"hard": 40}}
    run = start(world, budget=budget, via="remote", waitFor="go", answers=[{"result": "Done."}])
    assert world.wait(run).state == "budget_exhausted" and diary(world, "aborted") == [True]

    world.resume(run, budget={"tokens": {"hard": 1000}}, auto_approve=True)
    until(lambda: world.status(run).usage.tokens == 100)
    world.crash()
    until(lambda: world.status(run).usage.tokens == 150)
    world.write("go", "")

    assert world.result(run) == "Done." and world.status(run).usage.agent_launches == 1
    assert diary(world, "prompt") == ["Work."] * 3 and diary(world, "opened") == [1] * 3
    assert diary(world, "interrupted") == [{"transport": "remote", "sessionId": "far-1", "locator": {"room": 7}}] * 2
    assert [text.startswith("Earlier work on this task was interrupted") for text in diary(world, "steer")] == [
        True
    ] * 2


def test_a_foreign_result_is_not_paid_for_again_after_a_crash(world, transports):
    run = start(world, via="remote", lingers=True, answers=[{"result": "Done."}])
    until(lambda: diary(world, "disposing") and world.status(run).usage.tokens == 50)
    world.crash()

    assert world.result(run) == "Done." and diary(world, "prompt") == ["Work."]
    assert world.status(run).usage.tokens == 50


def test_a_foreign_session_can_be_a_handles_turn_and_have_children(world, transports):
    script = """
        const far = { via: "remote", answers: [{ result: "Done." }] };
        const friend = agent.create({ name: "friend", ...far });
        const turns = [await friend.send("One."), await friend.send("Two.")];
        return [...turns, await agent("Delegate.", { ...far, delegates: true, tools: ["agent"] })];
    """
    assert world.value(script, concurrency=1) == ["Done."] * 3
    assert diary(world, "prompt") == ["One.", "Two.", "Delegate."] and not diary(world, "steer")
    assert json.loads(diary(world, "child")[0][0]["text"])["value"] == "echo:Help." and world.tasks == ["Help."]


def test_no_transport_widens_an_agent(world, transports):
    skill = "---\nname: secret\ndescription: A secret.\n---\nHush.\n"
    world.write(world.agent_folder / "skills" / "secret" / "SKILL.md", skill)
    policy = {"projectTrusted": False, "effective": {"skills": ["*"], "extensions": ["!*"]}}
    tries = {
        "INTERNAL_ERROR": [
            {"via": "wrapped", "wants": {"tools": ["read", "bash"]}},
            {"via": "wrapped", "wants": {"customTools": [{"name": "bash"}]}},
            {"via": "remote", "claims": {"tools": ["read", "bash"]}},
            {"via": "remote", "claims": {"transport": "local"}},
        ],
        "INVALID_METADATA": [
            {"via": "wrapped", "wants": {"resourcePolicy": policy}},
            {"via": "wrapped", "wants": {"additionalSkillPaths": ["."]}},
            {"via": "remote", "claims": {"skills": ["secret"]}},
        ],
    }
    script = """
        const narrow = { tools: ["!*", "read"], skills: ["!*"], retries: 1 };
        const refusal = (error) => `${error.code}: ${error.message}`;
        return Promise.all(args.map((options) => agent("Work.", { ...narrow, ...options }).catch(refusal)));
    """
    for code, attempts in tries.items():
        for message in world.value(script, args=attempts, context=world.context(trusted=False)):
            assert message.startswith(f"{code}: The transport ") and f"setup hook route, of {transports}, " in message
    assert not world.model.requests and not diary(world, "prompt") and diary(world, "disposed") == [True] * 3

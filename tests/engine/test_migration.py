"""What is derived for an event of format 1 is what today's daemon states in it."""

from typing import get_args

import msgspec
from msgspec.structs import replace

from piewf_protocol.events import CallPolicy, OperationFailed, OperationRequested, RunFailed
from piewf_protocol.graph import TOOL_EVENTS, HookEvent
from piewfd.languages.script.messages import Limits
from piewfd.store.migration import from_format_1
from tests.support.claude import META, save
from tests.support.graphs import command, configured, hook, node
from tests.support.retros import ANSWER

HOOK_EVENTS = set(get_args(HookEvent))


def requests_of(engine, *runs):
    logged = [event for run in runs for event in engine.events(run, "operation.requested")]
    return msgspec.convert(logged, list[OperationRequested])


def stated_and_derived(requests):
    derived = [from_format_1(replace(request, policy=CallPolicy())) for request in requests]
    return [[(request.path, request.policy) for request in each] for each in (requests, derived)]


def test_a_graph_with_every_kind_of_hook_a_wait_and_a_retro(engine):
    engine.harness.capabilities |= {"tool hooks"}  # The agents here call no tools.
    settings = '[[run.prepare.steps]]\nscript = "true"\n[run.artifacts]\ninclude = ["*.md"]\n'
    settings += "".join(hook(event, "true") for event in sorted(HOOK_EVENTS))
    body = node("fork", shape="component") + node("join", shape="tripleoctagon") + node("ask", shape="hexagon")
    body += node("flaky", prompt="@fail 400 1", max_retries=1) + node("nap", shape="insulator", duration="10ms")
    body += command("slow", "sleep 600", timeout="100ms", max_retries=1) + command("check", "true", goal_gate=True)
    body += "start -> fork\nfork -> flaky -> join\nfork -> nap -> join\njoin -> slow -> ask -> check -> exit"
    launch = {"retro": True, "description": ANSWER, "auto_approve": True}

    passed = engine.launch(None, **launch, **configured(engine, body, settings))
    engine.result(passed)
    failing = command("check", "false", goal_gate=True) + "start -> check -> exit"
    failed = engine.ended(None, **launch, **configured(engine, failing, settings))

    requests = requests_of(engine, passed, failed)
    innermost = [request.scope[-1] for request in requests]
    assert {frame.name for frame in innermost if frame.kind == "hook"} == HOOK_EVENTS - {*TOOL_EVENTS} | {"prepare"}
    assert {frame.kind for frame in innermost} >= {"retro", "node", "worktree"}
    assert {request.kind for request in requests} >= {"agent", "shell", "wait", "ask", "commit"}
    assert all(request.policy != CallPolicy() for request in requests if request.kind == "shell")
    stated, derived = stated_and_derived(requests)
    assert stated == derived


def test_a_script_with_timers_of_its_own_and_in_a_saved_script(engine):
    nap = "await new Promise((resolve) => setTimeout(resolve, 10));"
    save(engine, "inner", f"{nap} return agent('inner')")

    requests = requests_of(engine, engine.ended(f"{META}{nap} return parallel([() => workflow('inner')])"))

    assert [request.kind for request in requests] == ["wait", "function", "wait", "agent"]
    stated, derived = stated_and_derived(requests)
    assert stated == derived


def test_errors_get_the_advice_that_only_their_messages_held(engine):
    scripts = "await shell('true', JSON.parse('{\"timeoutMs\": 0}'))", "await shell('false'); throw Error('red')"
    logged = [event for script in scripts for event in engine.events(engine.ended(script))]
    failures = [event for event in logged if event["type"] in ("operation.failed", "run.failed")]
    bad_option, _, failed_check = msgspec.convert(failures, list[OperationFailed | RunFailed])

    for stated in (bad_option, failed_check, RunFailed(error=Limits().out_of_time())):
        old = replace(stated, error=replace(stated.error, before_command=None, script_fault=False))
        assert from_format_1(old) == stated != old

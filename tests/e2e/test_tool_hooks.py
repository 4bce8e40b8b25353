"""What a graph's configuration has to say about its agents' tools."""

import json

import pytest

from tests.support.graphs import configured, hook, node, on_branch
from tests.support.world import alive, bash, until

SANDBOXES = pytest.mark.parametrize("sandbox", ["local", pytest.param("bubblewrap", marks=pytest.mark.sandboxed)])


def working(world, configuration, *turns):
    return configured(world, node("work", prompt="\n".join(turns)) + "start -> work -> exit", configuration)


def results(world):
    return world.model.requests[-1].texts("tool")


def warnings(world, run):
    return [event["message"] for event in world.events(run, "run.warned")]


@SANDBOXES
def test_an_agents_bash_gets_the_configured_variables_and_no_credentials(world, sandbox):
    world.env |= {"MY_TOKEN": "hush-hush-hush", "PLAIN": "plain"}
    configuration = '[run.sandbox.env]\nGIVEN_TOKEN = "{{ env.MY_TOKEN }}"\nCOLOUR = "red"'
    show = bash('echo "[$MY_TOKEN]" ${#GIVEN_TOKEN} $COLOUR $PLAIN')

    world.value(None, **working(world, configuration, show), sandbox=sandbox)
    assert results(world) == ["[] 14 red plain\n"]

    assert world.value(f"return agent({json.dumps(show)})", sandbox=sandbox) == "[hush-hush-hush] 0 plain\n"


@SANDBOXES
def test_a_guard_refuses_a_call_and_the_other_hooks_hear_how_calls_ended(world, sandbox):
    guard = "if grep -q forbidden; then echo Not that one. >&2; exit 2; fi"
    hooks = hook("pre_tool_use", guard, name="guard", matcher="^shell$")
    hooks += "".join(hook(event, "cat >> heard; echo >> heard") for event in ("post_tool_use", "post_tool_use_failure"))
    write = '@also write {"path": "fine", "content": "forbidden"}'

    launch = working(world, hooks, bash("touch forbidden"), write, bash("echo oh; exit 3"))
    run = world.ended(None, **launch, sandbox=sandbox)

    assert results(world)[0] == "The hook 'guard' refused this call. Not that one."
    assert world.git("ls-tree", "--name-only", f"piewf/{run[:8]}/run").split() == ["README.md", "fine", "flow", "heard"]
    wrote, failed = map(json.loads, on_branch(world, run, "heard").splitlines())
    assert (wrote["event"], wrote["node_id"], wrote["tool_name"]) == ("post_tool_use", "work", "write")
    assert (wrote["tool_input"]["file_path"], wrote["tool_output"]) == ("fine", "Successfully wrote to fine")
    assert (failed["event"], failed["error_message"].split()[0]) == ("post_tool_use_failure", "oh")


def test_a_guards_decision_counts_whatever_else_it_prints(world):
    guard = hook("pre_tool_use", """echo Checking; echo '{"decision": "block", "reason": "No."}'""", matcher="bash")

    world.value(None, **working(world, guard, bash("echo ran")))

    assert results(world) == ["The hook 'pre_tool_use' refused this call. No."]


def test_a_guard_that_cannot_decide_refuses_and_one_that_is_not_blocking_only_warns(world):
    hooks = hook("pre_tool_use", "sleep 600", name="slow", matcher="^read$", timeout="100ms")
    hooks += hook("pre_tool_use", "exit 1", name="idle", matcher="bash", blocking=False)
    hooks += hook("post_tool_use", "echo Badly formatted. >&2; exit 1", name="lint", blocking=True)

    run = world.ended(None, **working(world, hooks, '@tool read {"path": "README.md"}', bash("echo ran")))

    refused, ran = results(world)
    assert refused == "The hook 'slow' refused this call. It timed out after 100 ms."
    assert ran.startswith("ran") and ran.endswith("The hook 'lint' found a problem. Badly formatted.")
    assert [each.split("'")[1] for each in warnings(world, run)] == ["slow", "idle"]


def test_a_call_whose_guard_a_crash_cut_off_does_not_get_past_it(world, gate):
    hooks = hook("pre_tool_use", f"{gate.command}; exit 1")
    run = world.launch(None, **working(world, hooks, bash(f"touch {world.root}/ran")))
    gate.reached()
    host = world.host

    world.crash()
    until(lambda: not alive(host.pid))
    gate.open()

    assert world.result(run) and not (world.root / "ran").exists()


def test_a_node_whose_tools_no_hook_can_see_is_named(world):
    body = node("outsider", prompt="Work.", backend="cli") + "start -> outsider -> exit"

    said = world.output("check", configured(world, body, hook("pre_tool_use", "exit 1"))["script_path"])

    assert "No hook sees or can refuse the tool calls of outsider" in said

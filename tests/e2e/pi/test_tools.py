"""The workflow tools, as a model in the real Pi meets them."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import suppress

import msgspec
import psutil
import pytest

from piewf_protocol import locations
from piewf_protocol.errors import INTERNAL_FAULT
from piewf_protocol.framing import frame
from piewf_protocol.jsonrpc import Error
from piewf_protocol.methods import GetTree, List, Retry
from piewf_protocol.session import Welcome
from tests.support.pi import EXTENSIONS, install_shim, print_mode, prompt, text, tool
from tests.support.world import PATIENCE_SECONDS, until

TOOLS = {"workflow", *(f"workflow_{name}" for name in ("status", "resume", "retry", "respond", "stop", "catalog"))}
TOOLS |= {f"workflow_{name}" for name in ("diff", "land", "drop")}
TOOLS |= {f"subagents_{name}" for name in ("run", "inspect", "steer", "stop", "retry")}
READERS = {"workflow_status", "workflow_diff", "workflow_catalog", "subagents_inspect"}


@pytest.mark.cold
def test_print_mode_starts_the_daemon_on_first_use_and_exits_while_a_run_goes_on(world, gate):
    install_shim(world)
    assert print_mode(world, "@say Nothing to do.") == "Nothing to do."
    assert not world.store.exists()

    script = "return await agent('Hello ' + args.who)"
    printed = print_mode(world, tool("workflow", name="greet", script=script, args={"who": "you"}, foreground=True))
    [run] = world.call(List())
    assert printed == f'"echo:Hello you"\nRun ID: {run.run_id}'
    assert world.status(run.run_id).delivery.state == "delivered"
    agent = next(request for request in world.model.requests if request.task == "Hello you")
    assert not TOOLS & set(agent.tools)

    started = json.loads(print_mode(world, tool("workflow", name="slow", script=f"await shell({gate.command!r})")))
    assert started == {"runId": started["runId"], "state": "running"}
    gate.open()
    assert world.wait(started["runId"]).state == "completed"


@pytest.mark.cold
def test_without_a_daemon_pi_starts_and_a_call_says_what_to_do(world, open_pi):
    record = world.agent_folder / "piewf" / "install.json"
    record.unlink()
    world.store.mkdir()
    pi = open_pi()
    assert re.match("DAEMON_UNAVAILABLE: .*no piewfctl.*`piewfctl pi install`", pi.refusal("workflow_catalog"))

    world.write(record, {"command": [sys.executable, "-m", "piewfctl"]})
    world.store.rmdir()
    world.write(world.store, "A file is in the way.")
    assert re.match(r"DAEMON_UNAVAILABLE: .*PIEWF_HOME.*\n.*`piewfctl daemon start`", pi.refusal("workflow_catalog"))

    world.store.unlink()
    assert [each["name"] for each in pi.call("workflow_catalog")["functions"]] == ["reviewLoop"]


def test_a_model_fails_looks_retries_with_an_edit_and_stops(world, gate, open_pi):
    world.settings({"modelAliases": {"cheap": "scripted/other:off"}})
    pi = open_pi()
    assert "surprise" in pi.refusal("workflow", name="bad", script="return 1", surprise=True)
    assert pi.refusal("workflow", name="bad", script="return (").startswith("INVALID_SYNTAX: ")
    assert world.call(List()) == []

    assert [entry["name"] for entry in pi.call("workflow_catalog")["modelAliasEntries"]] == ["cheap"]
    assert pi.call("workflow_catalog", name="cheap")["kind"] == "static"
    assert pi.call("workflow_catalog", name="dear")["error"]["code"] == "NOT_FOUND"

    script = """
        const plan = await agent("Plan", { label: "planner" });
        if ((await shell("test -e fixed")).exitCode) throw new Error("not fixed");
        return plan;
    """
    told = pi.refusal("workflow", name="fix", script=script, foreground=True)
    failure = json.loads(told)
    run = failure["runId"]
    assert (failure["state"], failure["error"]["code"]) == ("failed", "SCRIPT_ERROR")
    assert failure["retry"]["action"] == f'workflow_retry({{ runId: "{run}", expectedState: "failed" }})'
    assert "piewfctl" not in told
    rerun = json.loads(re.search(r"workflow_retry\({ runId: \"\w+\", rerun: (.*) }\)", failure["error"]["message"])[1])

    status = pi.call("workflow_status", runId=run)
    assert (status["workflowName"], status["delivery"]) == ("fix", {"mode": "foreground", "state": "delivered"})
    assert [(agent["label"], agent["state"]) for agent in status["agents"]] == [("planner", "completed")]
    assert "workflow_retry(" in pi.refusal("workflow_resume", runId=run)
    assert pi.refusal("workflow_retry", runId=run, expectedState="stopped").startswith("RESUME_INCOMPATIBLE: ")

    world.write("fixed", "")
    retried = pi.call("workflow_retry", runId=run, rerun=rerun, script=script.replace("return plan", "return [plan]"))
    assert retried == {"runId": retried["runId"], "parentRunId": run, "state": "completed", "value": ["echo:Plan"]}
    assert world.tasks.count("Plan") == 1

    slow, strangers = pi.launch(f"await shell({gate.command!r})"), world.launch(f"await shell({gate.command!r})")
    refused = pi.call("workflow_stop", runId=strangers)
    assert refused["reason"] == "unknown_run" and refused["message"].endswith(f"piewfctl stop {strangers[:8]}")
    assert pi.call("workflow_stop", runId=slow) == {"runId": slow, "state": "stopped", "stopped": True}
    assert pi.call("workflow_stop", runId=slow)["reason"] == "already_terminal"
    assert [text(each) for each in pi.follow_ups] == [f"Workflow test ({slow}) was stopped."]


def test_arguments_are_read_as_models_write_them(world, pi):
    def value(**arguments):
        return pi.call("workflow", name="loose", foreground=True, **arguments)["value"]

    world.write(world.root / "home" / "home.js", "return 'home'")
    world.write("near.js", "return 'near'")
    assert value(script="return args", args="", scriptPath="", parentRunId="", description="") == ""
    assert value(script="return args.files", args='{"files": ["a.py"]}') == ["a.py"]
    assert [value(script="", scriptPath=path) for path in ("~/home.js", "@~/home.js", "@near.js")] == [
        "home",
        "home",
        "near",
    ]
    assert value(script="```js\nreturn `\n\\`\\`\\``;\n```\n") == "\n```"
    failed = json.loads(pi.refusal("workflow", name="bad", script="```\nthrow new Error('No')\n```", foreground=True))
    assert failed["error"]["line"] == 2
    retried = pi.call("workflow_retry", runId=failed["runId"], expectedState="", script="```javascript\nreturn 2\n```")
    assert retried["value"] == 2


def test_a_model_hears_of_its_mistakes_and_can_tell_agents_apart(world, pi):
    script = "await agent('Count the files.', { modle: 'scripted/other' })"
    advice = "agent() has no option `modle`; did you mean `model`?"
    assert f"Warning: {advice}" in text(pi.result("workflow", name="typo", script=script, foreground=True))
    assert advice in text(pi.result("subagents_run", prompt="Look.", options={"modle": "x"}, mode="foreground"))
    started = pi.call("workflow", name="typo", script=script)
    assert started["warnings"] == [advice]
    pi.follow_up(started["runId"])
    assert [each["label"] for each in pi.call("workflow_status", runId=started["runId"])["agents"]] == [
        "Count the files."
    ]

    run = pi.launch("return checkpoint({ name: 'ship', prompt: 'Ship it?', context: {} })")
    pi.reply(pi.dialog(), cancelled=True)
    pi.follow_up(run)
    missed = pi.call("workflow_respond", runId=run, name="release", proposalId="", approved=True)
    assert not missed["accepted"] and 'name: "ship", approved: true or false' in missed["message"]

    pi.switch("new_session")
    assert "another session. The user can act on it" in pi.call("workflow_stop", runId=run)["message"]
    assert "another session. The user can act on it" in pi.refusal(
        "workflow_respond", runId=run, name="ship", approved=True
    )


def test_a_larger_budget_is_put_before_the_person(world, pi):
    script = "return [await agent('One'), await agent('Two'), await agent('Three')]"
    spent = json.loads(
        pi.refusal("workflow", name="three", script=script, budget={"agentLaunches": {"hard": 1}}, foreground=True)
    )
    run = spent["runId"]
    assert spent["state"] == "budget_exhausted"
    assert (
        f'workflow_resume({{ runId: "{run[:8]}", budget: {{"agentLaunches":{{"hard":2}}}} }})'
        in spent["error"]["message"]
    )

    def raise_to(limit, **answer):
        result = pi.begin("workflow_resume", runId=run, budget={"agentLaunches": {"hard": limit}})
        pi.reply(pi.dialog(), **answer)
        return result()["structuredContent"]

    assert raise_to(2, value="Reject") == {
        "runId": run,
        "state": "budget_exhausted",
        "approved": False,
        "reason": "rejected",
    }
    assert "Two" not in world.tasks
    assert raise_to(2, value="Approve")["state"] == "budget_exhausted"
    assert "Two" in world.tasks

    left_open = raise_to(3, cancelled=True)
    assert left_open["state"] == "awaiting_approval"
    approved = pi.call("workflow_respond", runId=run, proposalId=left_open["proposalId"], approved=True)
    assert (approved["state"], approved["reason"]) == ("completed", "approved")
    assert approved["value"] == ["echo:One", "echo:Two", "echo:Three"]
    assert pi.follow_ups == []


def test_agents_get_the_launching_pi_with_its_model_and_none_of_its_barred_tools(world, runtime, open_pi):
    decoy = world.write(world.root / "bin" / "pi", "#!/bin/sh\nexit 1\n")
    decoy.chmod(0o755)
    env = {**world.env, "PATH": f"{decoy.parent}:{world.env['PATH']}"}
    flags = ("--exclude-tools", "bash,find", "--model", "scripted/other", "--thinking", "low")
    pi = open_pi(*flags, executable=runtime / "pi", env=env)

    script = "await agent('Default'); await agent('Named', { tools: ['!*', 'grep'] })"
    pi.launch(script, foreground=True)
    default, named = (next(each for each in world.model.requests if each.task == task) for task in ("Default", "Named"))
    assert (default.model, default.body["reasoning_effort"]) == ("other", "low")
    assert set(default.tools) == {"read", "edit", "write", "workflow_result"}
    assert set(named.tools) == {"grep", "workflow_result"}
    for barred in ("bash", "find"):
        refused = pi.refusal("workflow", name="barred", script=f"await agent('No', {{ tools: ['{barred}'] }})")
        assert refused.startswith("UNKNOWN_TOOL: ")


def test_codemode_gets_whole_values_and_only_the_tools_that_the_setting_allows(world, open_pi):
    pi = open_pi("--tools", "+codemode", extensions=["toolbox.ts"])

    def declared():
        pi.command("prompt", message="/tools")
        listings = [notice for notice in pi.notices if notice.startswith("[")]
        return {each["name"]: each for each in json.loads(listings[-1]) if each["name"] in TOOLS}

    tools = declared()
    assert set(tools) == TOOLS
    assert all(each["parameters"]["additionalProperties"] is False for each in tools.values())
    assert {name for name, each in tools.items() if each.get("annotations", {}).get("readOnlyHint")} == READERS

    code = """
        const script = "return 'x'.repeat(1e6)";
        const { runId, value } = await tools.workflow({ name: "big", script, foreground: true });
        return `${value.length} ${(await tools.workflow_status({ runId })).state}`;
    """
    assert "1000000 completed" in text(pi.result("codemode", code=code))
    [run] = world.call(List())
    until(lambda: world.status(run.run_id).delivery.state == "delivered")
    assert pi.follow_ups == []

    for setting, callable_, encoding in (("read-only", READERS, "utf-8"), ("none", set(), "utf-16")):
        world.settings(json.dumps({"codemodeTools": setting}).encode(encoding))
        pi.command("prompt", message="/again")
        assert {name for name, each in declared().items() if each["exposure"] == "direct"} == callable_
        assert pi.result("codemode", code=code)["isError"]
    assert pi.call("workflow_status", runId=run.run_id)["state"] == "completed"


def test_an_abort_does_not_wait_for_a_daemon_that_hangs(world, gate, pi):
    pi.call("workflow_catalog")
    daemon = world.daemon
    daemon.suspend()
    result = pi.begin("workflow", name="late", script=f"await shell({gate.command!r})", foreground=True)
    until(lambda: pi.seen("tool_execution_start", toolName="workflow"))
    pi.command("abort")
    daemon.resume()
    assert text(result()).startswith("CANCELLED: ")
    [run] = until(lambda: world.call(List()))
    until(lambda: world.status(run.run_id).state in ("pausing", "paused"))


@pytest.mark.cold
def test_the_shim_revives_a_killed_daemon_for_its_runs_but_leaves_an_idle_one_stopped(world, gate, pi):
    run = pi.launch(f"await shell({gate.command!r}); return 'late'")
    gate.reached()
    world.crash()
    gate.reached(times=2)  # nobody but the shim has asked for a daemon
    gate.open()
    assert '"late"' in pi.follow_up(run)

    until(lambda: world.status(run).delivery.state == "delivered")
    record = world.agent_folder / "piewf" / "install.json"
    command = json.loads(record.read_text())["command"]
    world.write(record, {"command": ["sh", "-c", f'echo >> {world.project}/starts; exec "$@"', "sh", *command]})
    world.stop_daemon()

    # The shim looks for the daemon in its lock file. A pipe in its place tells when it has.
    lock_file = locations.lock_file(world.env)
    for _ in range(2):
        lock_file.unlink(missing_ok=True)
        os.mkfifo(lock_file)
        pipe = until(lambda: opened_by_a_reader(lock_file))
        lock_file.unlink()
        os.close(pipe)
    assert not (world.project / "starts").exists()
    assert pi.call("workflow_status", runId=run)["state"] == "completed"
    assert len(world.lines("starts")) == 1


def opened_by_a_reader(pipe):
    with suppress(OSError):
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    return None


@pytest.mark.cold
def test_the_shim_connects_anew_if_attending_fails_after_the_welcome(world, open_pi):
    """The real daemon cannot be made to fail at that point, so a socket stands in for it."""
    address = str(world.root / "stand-in.sock")
    world.write(
        locations.lock_file(world.env), {"pid": world.spawn("infinity", program="sleep").pid, "socket": address}
    )
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        server.settimeout(PATIENCE_SECONDS)
        pi = open_pi()
        for _ in range(2):
            with server.accept()[0] as connection, connection.makefile("rb") as lines:
                connection.settimeout(PATIENCE_SECONDS)
                connection.sendall(frame({"id": json.loads(lines.readline())["id"], "result": {}}))
                attend = json.loads(lines.readline())
                connection.sendall(frame({"method": "session.welcome", "params": Welcome([], [])}))
                connection.sendall(frame({"id": attend["id"], "error": Error.of(INTERNAL_FAULT)}))
                assert (attend["method"], lines.readline()) == ("session.attend", b"")
    pi.quit()


def test_the_status_of_a_huge_run_is_a_tally_to_the_model_and_whole_to_a_script(world, pi):
    run = pi.launch(
        "await Promise.all(Array.from({ length: 300 }, (_, n) => agent(`${n}\\n@hold all`)))", concurrency=1
    )
    until(lambda: [agent.state for agent in world.status(run).agents] == ["running"] + ["queued"] * 299)

    result = pi.result("workflow_status", runId=run)
    told = json.loads(text(result))
    assert (told["agentTally"], told["agents"][-1]) == ({"running": 1, "queued": 299}, "… 280 more")
    assert len(text(result)) < 8000
    assert len(result["structuredContent"]["agents"]) == 300
    assert len(world.call(GetTree(run_id=run)).nodes) == 300


def test_a_program_that_embeds_pi_has_the_tools_and_survives_disposing_of_its_session(world, runtime, gate):
    install_shim(world)
    sdk = runtime.parent / "node_modules/@earendil-works/pi-coding-agent/dist/index.js"
    launch = tool("workflow", name="embedded", script=f"await shell({gate.command!r})")
    program = world.spawn(EXTENSIONS / "embedder.ts", sdk, prompt(launch), program="node", stdin=subprocess.PIPE)
    assert program.stdout.readline() == "disposed\n"

    [run] = world.call(List())
    gate.open()
    world.wait(run.run_id)
    until(lambda: not any(each.fd > 2 for each in psutil.Process(program.pid).net_connections("unix")))
    assert program.communicate(timeout=PATIENCE_SECONDS) == ("", "")
    assert program.returncode == 0
    assert world.status(run.run_id).delivery.state == "pending"


def test_a_model_runs_a_saved_script_hears_of_its_null_and_retries_it(world, open_pi):
    script = "export const meta = {name: 'audit'}\nreturn agent('@fail 400 1', {label: 'finder'})"
    world.write(".claude/workflows/audit.js", script)
    pi = open_pi()
    assert [each["name"] for each in pi.call("workflow_catalog")["scripts"]] == ["audit"]

    told = print_mode(world, tool("workflow", name="audit", scriptPath="audit", foreground=True))
    run = world.call(List())[0].run_id
    assert f'workflow_retry({{ runId: "{run[:8]}" }})' in told and "Null for finder: AGENT_FAILED" in told

    context = msgspec.structs.replace(world.context(), session_id=world.call(List())[0].session_id)
    assert world.result(world.call(Retry(run_id=run, context=context)).run_id) == "echo:"

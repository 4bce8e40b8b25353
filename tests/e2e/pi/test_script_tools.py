"""`tools.<name>(args)`: a script calls the tools of the Pi that launched it."""

import json

from tests.support.pi import EXTENSIONS, held_up, saved, text
from tests.support.world import alive, until


def test_calls_go_through_pi_and_its_hooks_and_stay_private(world, open_pi):
    pi = open_pi(extensions=["toolbox.ts"])
    for name in ("missing", "workflow_status", "subagents_run"):
        assert pi.refusal("workflow", name="bad", script=f"await tools.{name}({{}})").startswith("UNKNOWN_TOOL: ")

    world.write("hush-hush.txt", "A note.")
    world.write("calls.js", """
        const failure = (call) => call.then(() => "it worked", (error) => `${error.code}: ${error.message}`);
        const secret = ["hush", "hush.txt"].join("-");
        return {
          read: await tools.read({ path: secret }),
          lines: await tools.two_lines(),
          exit: (await tools.bash({ command: "exit 3" })).exit_code,
          blocked: await failure(tools.write({ path: secret, content: "Overwritten." })),
          invalid: await failure(tools.read({ file: secret })),
          flood: await failure(tools.flood()),
        };
    """)  # fmt: skip
    done = pi.call("workflow", name="calls", scriptPath="calls.js", foreground=True)
    value = done["value"]
    assert (value["read"], value["lines"], value["exit"]) == ("A note.", "one\ntwo", 3)
    for key, reason in (("blocked", "No writing today."), ("invalid", "path"), ("flood", "10 MB")):
        assert value[key].startswith("TOOL_FAILED: ")
        assert reason in value[key]
    assert world.lines("hush-hush.txt") == ["A note."]
    files = [file for file in world.directory(done["runId"]).rglob("*") if file.is_file()]
    assert [file.name for file in files if b"hush-hush" in file.read_bytes()] == []
    assert "events.jsonl" in [file.name for file in files]

    world.write("missing.js", "await tools.read({ path: ['no', 'such'].join('-') })")
    run = pi.call("workflow", name="missing", scriptPath="missing.js")["runId"]
    assert "TOOL_FAILED: tools.read failed. " in pi.follow_up(run)
    files = [file for file in world.store.rglob("*") if file.is_file()]
    assert [file.name for file in files if b"no-such" in file.read_bytes()] == ["events.jsonl"]
    ours = [entry for entry in saved(pi.file) if "customType" in entry]
    assert {"workflow", "workflow-receipt"} <= {entry["customType"] for entry in ours}
    assert "no-such" not in json.dumps([world.events(run, "run.failed"), ours])


def test_a_daemon_restart_repeats_no_call_and_a_stop_aborts_one(world, pi):
    def calling(gate):
        return pi.launch(f"return (await tools.bash({{ command: {gate.command!r} }})).exit_code")

    for name, restart in (("killed", world.crash), ("stopped", world.stop_daemon)):
        gate = world.gate(name)
        run = calling(gate)
        gate.reached()
        restart()
        pi.call("workflow_status", runId=run)
        gate.open()
        assert pi.follow_up(run).endswith("completed: 0")
        assert len(gate.arrivals) == 1

    gate = world.gate("answered-meanwhile")
    run = calling(gate)
    gate.reached()
    world.crash()
    gate.open()
    assert pi.follow_up(run).endswith("completed: 0")
    assert len(gate.arrivals) == 1

    gate = world.gate("never")
    run = calling(gate)
    command = gate.reached()
    pi.call("workflow_stop", runId=run)
    until(lambda: not alive(command))


def test_a_call_fails_when_pi_is_gone_and_a_retry_from_pi_goes_on(world, gate, open_pi):
    pi = open_pi()
    run = pi.launch(f"""
        await tools.bash({{ command: "echo once >> calls" }});
        await shell({json.dumps(gate.command)});
        return await tools.read({{ path: "README.md" }});
    """)
    gate.reached()
    pi.quit()
    gate.open()
    assert world.wait(run).error.code == "TOOL_FAILED"

    pi = open_pi("--session", pi.file)
    assert "TOOL_FAILED: tools.read failed. The Pi that launched this run is gone." in pi.follow_up(run)
    assert pi.call("workflow_retry", runId=run, foreground=True)["value"] == "A project.\n"
    assert world.lines("calls") == ["once"]


def test_a_slow_reload_spares_a_call_in_flight_and_the_next_waits_for_a_tool_call(world, gate, open_pi):
    world.install(EXTENSIONS / "sluggish.ts")
    pi, deserted = open_pi(extensions=["toolbox.ts"]), open_pi()
    call = f"await tools.bash({{ command: {gate.command!r} }})"
    run = pi.launch(f"{call}; return tools.read({{ path: 'README.md' }})")
    doomed = deserted.launch(call)
    gate.reached(times=2)

    with held_up(world, "session_start") as reached:
        reloaded = pi.order("prompt", message="/again")
        reached()
        deserted.quit()  # the reload takes longer than the daemon waits for a Pi that is gone
        assert world.wait(doomed).error.code == "TOOL_FAILED"
    reloaded()
    gate.open()

    [request] = until(lambda: pi.follow_ups)
    assert "waits to call read" in text(request)
    until(lambda: text(request) in world.model.requests[-1].texts("user"))
    pi.idle()
    assert f'workflow_status({{ runId: "{run}" }})' in text(request)
    pi.call("workflow_status", runId=run)
    assert pi.follow_up(run).endswith('"A project.\\n"')
    assert len(gate.arrivals) == 2

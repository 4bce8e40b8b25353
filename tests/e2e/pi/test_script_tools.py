"""`tools.<name>(args)`: a script calls the tools of the Pi that launched it."""

import json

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
          invalid: await failure(tools.read({})),
          flood: await failure(tools.flood()),
        };
    """)  # fmt: skip
    done = pi.call("workflow", name="calls", scriptPath="calls.js", foreground=True)
    value = done["value"]
    assert (value["read"], value["lines"], value["exit"]) == ("A note.", "one\ntwo", 3)
    for key, reason in (("blocked", "No writing today."), ("invalid", "path"), ("flood", "10 MiB")):
        assert value[key].startswith("TOOL_FAILED: ")
        assert reason in value[key]
    assert world.lines("hush-hush.txt") == ["A note."]
    files = [file for file in world.directory(done["runId"]).rglob("*") if file.is_file()]
    assert [file.name for file in files if b"hush-hush" in file.read_bytes()] == []
    assert "events.jsonl" in [file.name for file in files]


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


def test_a_call_fails_when_pi_is_gone_or_reopened_and_a_retry_from_pi_goes_on(world, open_pi):
    gone, reopened = world.gate("gone"), world.gate("reopened")

    def script(gate):
        return f"""
            await tools.bash({{ command: "echo once >> calls" }});
            await shell({json.dumps(gate.command)});
            return await tools.read({{ path: "README.md" }});
        """

    pi = open_pi()
    runs = [pi.launch(script(gone)), pi.launch(script(reopened))]
    gone.reached()
    reopened.reached()
    pi.quit()
    gone.open()
    assert world.wait(runs[0]).error.code == "TOOL_FAILED"

    pi = open_pi("--session", pi.file)
    pi.follow_up(runs[0])
    reopened.open()
    for run in runs:
        message = pi.follow_up(run)
        assert "TOOL_FAILED: " in message
        assert "workflow_retry" in world.wait(run).error.message
    for run in runs:
        assert pi.call("workflow_retry", runId=run, foreground=True)["value"] == "A project.\n"
    assert world.lines("calls") == ["once", "once"]

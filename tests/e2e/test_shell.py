"""`shell()`, and the limits of a script."""

import pytest

from piewf_protocol.methods import Stop
from tests.support.world import alive


@pytest.mark.cold
def test_a_shell_only_workflow_needs_no_pi_and_no_credentials(world):
    world.env["PATH"] = "/usr/bin:/bin"
    (world.agent_folder / "models.json").unlink()

    assert world.value("return shell('echo out; echo err >&2; exit 4')") == {
        "exitCode": 4,
        "stdout": "out\n",
        "stderr": "err\n",
    }


def test_a_command_may_start_with_a_dash(world):
    assert world.value("return (await shell('-v')).exitCode") == 127


def test_a_timeout_ends_even_the_processes_that_left_the_group(world):
    script = """
        const command = "setsid sh -c 'echo $$ > escaped; exec sleep 600' >/dev/null 2>&1 & echo almost; sleep 600";
        for (let timeoutMs = 200; ; timeoutMs *= 2) {
          const error = await shell(command, { timeoutMs }).catch((error) => error);
          if ((await shell("test -s escaped")).exitCode === 0) return [error.code, error.message];
        }"""
    code, message = world.value(script)

    assert code == "SHELL_FAILED" and "timed out" in message and message.endswith("almost")
    assert not alive(int(world.lines("escaped")[0]))


@pytest.mark.cold
def test_endless_output_is_cut_off_and_its_ends_are_kept(world):
    run = world.launch("await shell('echo first; yes | head -c 5G')")

    error = world.wait(run).error
    assert error.code == "RPC_LIMIT_EXCEEDED" and error.message.endswith("first\ny\ny\n…\ny\ny\ny")
    assert world.daemon.memory_info().rss < 500 * 2**20
    [cut] = world.events(run, "shell.cut")
    assert (world.directory(run) / "blobs" / cut["output"]["blob"]).read_text().startswith('{"stdout":"first\\ny')


def test_output_that_is_over_the_limit_only_as_json_is_refused_too(world):
    assert world.failure("await shell('head -c 3000000 /dev/zero')").code == "RPC_LIMIT_EXCEEDED"


def test_a_command_that_cannot_start_says_why(world):
    assert "Pass long text in a file" in world.failure("await shell('true ' + 'x'.repeat(3e6))").message
    assert "NUL" in world.failure("await shell('true \\0')").message


def test_a_server_that_one_command_starts_serves_the_next_until_the_run_is_stopped(world, gate):
    run = world.launch(f"""
        await shell("nohup setsid sh -c 'echo $$ > server; exec sleep 600' >/dev/null 2>&1 &");
        await shell(`until [ -s server ]; do sleep 0.02; done; trap '' TERM; {gate.command}`);
    """)
    stubborn, server = gate.reached(), int(world.lines("server")[0])
    assert alive(server)

    assert world.call(Stop(run_id=run)).stopped
    assert not alive(server) and not alive(stubborn)


def test_a_failure_ends_the_work_in_flight(world, gate):
    other = world.gate("other")
    run = world.launch(f"shell(`{gate.command}`); await shell(`{other.command}`); throw new Error('enough')")
    command = gate.reached()
    other.open()

    assert world.wait(run).error.code == "SCRIPT_ERROR"
    assert not alive(command)


def test_an_operation_that_nobody_awaited_fails_the_run_with_its_own_code(world):
    result = world.wait(world.launch("shell('sleep 600', {timeoutMs: 1}); return 'fine'"))

    assert (result.error.code, result.failed_at.partition(":")[0]) == ("SHELL_FAILED", "shell")

"""Commands queue when file descriptors run short, and everything else goes on."""

import resource
import time
from contextlib import ExitStack

import pytest

from tests.support.world import PIEWFCTL, until

pytestmark = pytest.mark.cold


def test_hundreds_of_commands_complete_under_a_low_limit_while_another_run_works(world, gate):
    world.daemon_settings("max_commands = 1000")
    world.output("-c", f"ulimit -n 120 && {PIEWFCTL} daemon start", program="sh")
    crowd = world.launch(f"""
        const commands = Array.from({{ length: 300 }}, (_, n) => shell(`{gate.command}; echo ${{n}}`));
        return (await Promise.all(commands)).map(({{ stdout }}) => Number(stdout));
    """)
    gate.reached(10)

    assert "290 commands are queued for file descriptors, of which the daemon may open 120." in world.output(
        "why", crowd
    )
    other = "return withWorktree('w', async () => [(await shell('echo hi')).stdout, await agent('Hello.')])"
    assert world.value(other) == ["hi\n", "echo:Hello."]
    gate.open()
    assert world.result(crowd) == list(range(300))


def test_a_command_waits_for_the_descriptors_that_clients_hold_and_is_not_timed_meanwhile(world, gate):
    run = world.launch(f"await shell(`{gate.command}`); return (await shell('echo hi', {{ timeoutMs: 2000 }})).stdout")
    gate.reached()
    daemon = world.daemon
    with ExitStack() as clients:
        before = daemon.num_fds()
        for _ in range(20):
            clients.enter_context(world.connect())
        until(lambda: daemon.num_fds() >= before + 20)
        daemon.rlimit(resource.RLIMIT_NOFILE, (daemon.num_fds() + 2,) * 2)
        gate.open()

        until(lambda: "1 command is queued for file descriptors" in world.output("why", run))
        started = world.events(run, "shell.started")[-1]["at"]
        until(lambda: time.time() * 1000 > started + 2500)

    assert world.result(run) == "hi\n"

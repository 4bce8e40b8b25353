"""Starting, sharing, losing and ending hosts."""

import json
import sys
import threading
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import psutil
import pytest
from msgspec.json import encode

from piewf_protocol.agents import Gate, Proceed, ToolStarted
from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import LoadRegistry, RegistrySnapshot
from piewf_protocol.locations import pi_install_folder
from piewfd.harnesses.pi import host as host_module
from piewfd.harnesses.pi import pool as pool_module
from piewfd.harnesses.pi import process as process_module
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.executable import find_pi
from piewfd.harnesses.pi.pool import HostPool

LINGER = "@tool bash " + json.dumps({"command": "echo $PPID $$ > draft; mv draft pids; exec sleep 600"})


async def lingering(lab):
    """The host and the command, once `LINGER` runs."""
    await lab.until((lab.cwd / "pids").exists)
    return [psutil.Process(int(pid)) for pid in (lab.cwd / "pids").read_text().split()]


def is_dead(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def is_started(event):
    return isinstance(event, ToolStarted)


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@asynccontextmanager
async def own_pool(lab, **options):
    async with anyio.create_task_group() as tasks:
        yield HostPool(tasks, lab.root, **options)
        tasks.cancel_scope.cancel()


async def refusal(lab, **variables):
    with pytest.raises(WorkflowError) as refused:
        async with lab.lease(**variables):
            pass
    assert refused.value.code == "PI_UNAVAILABLE"
    assert "piewfctl runtime install" in str(refused.value) and "PIEWF_PI" in str(refused.value)
    return str(refused.value)


async def test_leases_from_many_terminals_share_one_start_and_leave_no_operations_mark_on_it(bare_lab):
    lab, hosts = bare_lab, set()

    async def lease_from(terminal):
        async with lab.lease(TMUX_PANE=terminal, SHLVL=terminal, PWD=terminal, PIEWF_OPERATION=terminal) as host:
            hosts.add(host)

    async with anyio.create_task_group() as tasks:
        for terminal in "12345":
            tasks.start_soon(lease_from, terminal)
    await lab.load_registry()
    host_pid = (await lab.ask('@tool bash {"command": "echo $PPID"}')).value

    assert len(hosts) == 1
    assert psutil.Process(int(host_pid)).environ()["PIEWF_OPERATION"] == f"hosts/{lab.root.name}"
    assert not list(lab.root.glob("*.sock"))


async def test_a_slow_search_for_pi_holds_up_nothing_else(lab, monkeypatch):
    searching, may_finish = threading.Event(), threading.Event()

    def find_slowly(env, cwd):
        searching.set()
        assert may_finish.wait(30)
        return find_pi(env, cwd)

    monkeypatch.setattr(pool_module, "find_pi", find_slowly)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lab.discover)
        await lab.until(searching.is_set)
        may_finish.set()


async def test_a_socket_folder_that_has_vanished_is_made_again(bare_lab):
    folder = bare_lab.home / "run" / "piewf"
    async with anyio.create_task_group() as tasks:
        async with HostPool(tasks, folder).lease(bare_lab.env, str(bare_lab.cwd)) as host:
            assert host.usable
        tasks.cancel_scope.cancel()

    assert folder.stat().st_mode & 0o777 == 0o700


async def test_agents_work_side_by_side(lab):
    answers = {}

    async def ask(number):
        answers[number] = (await lab.ask(f"{number}\n@hold door")).value

    async with anyio.create_task_group() as tasks:
        for number in range(16):
            tasks.start_soon(ask, number)
        await lab.until(lambda: lab.model.peak == 16)
        lab.model.release("door")

    assert answers == {number: f"echo:{number}" for number in range(16)}


async def test_a_host_keeps_nothing_of_finished_agents(lab):
    lab.install("census.ts")
    await lab.load_registry()
    for number in range(40):
        await lab.ask(f"Task {number}.")

    # A connection that is kept alive remembers the session that opened it.
    assert int((await lab.ask("@tool count_sessions {}")).value) <= 5


@pytest.mark.parametrize(
    ("tool", "words"), [("throw_later", "thrown from a timer"), ("reject_unheeded", "rejected in passing")]
)
async def test_an_uncaught_error_fails_only_the_agent_that_it_came_from(lab, tool, words):
    faulty, _ = lab.install("faulty.ts"), lab.install("greeter.ts")
    await lab.load_registry()

    async with lab.converse(lab.request("Calm.\n@hold door")) as bystander:
        failure = (await lab.ask(f"@tool {tool} {{}}")).failure
        lab.model.release("door")

        assert (await lab.follow(bystander)).value == "echo:Calm."
    assert (failure.code, failure.message) == (
        "AGENT_FAILED",
        f"The extension {faulty} left an error uncaught: {words}",
    )


async def test_a_tool_that_ignores_an_abort_is_left_behind(lab):
    lab.install("faulty.ts")
    await lab.load_registry()
    request = lab.request("@tool ignore_aborts {}")

    async with lab.converse(request) as conversation:
        await lab.follow(conversation, until=is_started)

    assert (conversation.outcome.failure.code, conversation.outcome.spent.input) == ("CANCELLED", 100)
    assert "effects are unknown" in (await lab.run(request)).value


async def test_a_host_that_exits_is_lost_to_its_own_agents_alone(lab):
    lab.install("faulty.ts")
    await lab.load_registry()

    async with (
        lab.converse(lab.request("Calm.\n@hold door")) as elsewhere,
        lab.lease(SERVICE_TOKEN="hunter2hunter2") as host,
    ):
        async with host.session(lab.request("@tool exit {}")) as conversation:
            with pytest.raises(HostLost, match=r"exited with status 7, after saying:\ngiving up on \$SERVICE_TOKEN"):
                await lab.follow(conversation)
        with pytest.raises(HostLost):
            await host.ask(LoadRegistry(lab.project), RegistrySnapshot)
        lab.model.release("door")

        assert (await lab.follow(elsewhere)).value == "echo:Calm."


@pytest.mark.parametrize("end", [psutil.Process.kill, psutil.Process.terminate])
async def test_a_killed_host_leaves_no_command_and_its_agent_goes_on_in_the_next(lab, end):
    request = lab.request(LINGER)
    with pytest.raises(HostLost):
        async with lab.converse(request) as conversation:
            await lab.follow(conversation, until=is_started)
            host, command = await lingering(lab)
            end(host)
            await lab.follow(conversation)

    assert is_dead(host) and is_dead(command)
    assert "effects are unknown" in (await lab.run(request)).value


async def test_a_host_that_cannot_answer_an_abort_is_killed(lab, monkeypatch):
    monkeypatch.setattr(host_module, "ABORT_SECONDS", 0.1)
    lab.install("faulty.ts")
    await lab.load_registry()

    async with lab.converse(lab.request("@hold forever")) as neighbour:
        async with lab.converse(lab.request("@tool spin {}")) as stuck:
            await lab.follow(stuck, until=lambda event: isinstance(event, Gate) and event.before == "tools")
            stuck.send(Proceed())
            await lab.until((lab.cwd / "spinning").exists)

        assert stuck.outcome is None
        with pytest.raises(HostLost, match="stopped responding"):
            await lab.follow(neighbour)


async def test_agents_that_are_cancelled_with_their_pool_still_learn_what_they_spent(lab):
    with anyio.CancelScope() as shutdown:
        async with own_pool(lab) as pool, pool.lease(lab.env, str(lab.cwd)) as host:  # noqa: SIM117
            async with host.session(lab.request(LINGER)) as conversation:
                await lab.follow(conversation, until=is_started)
                processes = await lingering(lab)
                shutdown.cancel()
                await anyio.sleep_forever()

    assert (conversation.outcome.failure.code, conversation.outcome.spent.input) == ("CANCELLED", 100)
    assert all(map(is_dead, processes))


async def test_a_host_and_its_commands_end_with_a_killed_daemon(lab):
    stand_in = Path(__file__).with_name("one_agent.py")
    command = [sys.executable, stand_in, lab.root, encode(lab.request(LINGER))]
    async with await anyio.open_process(command, env=lab.env, stderr=None) as daemon:
        try:
            processes = await lingering(lab)
        finally:
            daemon.kill()

    assert await lab.until(lambda: all(map(is_dead, processes)))


async def test_an_idle_host_exits_but_a_leased_one_does_not(lab):
    async with own_pool(lab, idle_seconds=0) as pool:
        async with pool.lease(lab.env, str(lab.cwd)) as host:
            async with pool.lease(lab.env, str(lab.cwd)):
                pass
            async with host.session(lab.request('@tool bash {"command": "echo $PPID"}')) as conversation:
                process = psutil.Process(int((await lab.follow(conversation)).value))

        assert await lab.until(lambda: is_dead(process))


async def test_the_longest_idle_host_makes_room_and_a_folder_made_anew_gets_a_new_one(lab, monkeypatch):
    monkeypatch.setattr(pool_module, "IDLE_HOSTS", 1)
    folder = lab.cwd / "short-lived"
    folder.mkdir()
    async with own_pool(lab) as pool:
        async with pool.lease(lab.env, str(folder)) as first:
            folder.rmdir()
        with pytest.raises(WorkflowError, match=r"CONFIG_ERROR.*short-lived"):
            async with pool.lease(lab.env, str(folder)):
                pass
        folder.mkdir()
        async with pool.lease(lab.env, str(folder)) as second:
            assert first.usable

        await lab.until(lambda: not first.usable)
        assert second.usable


def test_pi_is_looked_for_by_name_then_on_path_then_in_the_runtime(tmp_path):
    env = {"HOME": str(tmp_path), "PATH": "tools"}

    runtime = program(pi_install_folder(env) / "bin" / "pi", "")
    assert find_pi(env, str(tmp_path)) == runtime
    on_path = program(tmp_path / "tools" / "pi", "")
    assert find_pi(env, str(tmp_path)) == on_path
    named = program(tmp_path / "my-pi", "")
    assert find_pi(env | {"PIEWF_PI": "~/my-pi"}, "/") == named


async def test_a_missing_pi_is_refused(bare_lab):
    assert "no `pi` on PATH" in await refusal(bare_lab, PATH="/nowhere")
    assert "PIEWF_PI is /nowhere/pi" in await refusal(bare_lab, PIEWF_PI="/nowhere/pi")


@pytest.mark.parametrize(
    ("pi", "node", "words"),
    [
        ('[ "$1" = --version ] && echo 1.9.3', "echo v24.0.0", "is Pi 1.9.3, and agents need 1.11.0"),
        ('[ "$1" = --version ] && echo 0.75.5 >&2', "echo v24.0.0", "is Pi 0.75.5"),
        (
            "echo SyntaxError >&2; echo Node.js v18.20.4 >&2; exit 1",
            "echo v18.20.4",
            "runs on Node 18.20.4, and needs 22.19.0",
        ),
        ("echo out of order >&2; exit 3", "echo v24.0.0", "exited with status 3, after saying:\nout of order"),
    ],
)
async def test_a_pi_that_cannot_start_is_explained(bare_lab, pi, node, words):
    program(bare_lab.home / "pi", pi)
    program(bare_lab.home / "node", node)

    assert words in await refusal(bare_lab, PATH=str(bare_lab.home))


async def test_a_pi_that_is_killed_as_it_starts_is_started_again_but_not_for_ever(bare_lab, runtime):
    doom = bare_lab.home / "doom"
    script = f'[ "$1" = --mode ] && rm {doom} && kill -9 $$; exec {runtime}/pi "$@"'
    doom.touch()
    async with bare_lab.lease(PIEWF_PI=str(program(bare_lab.home / "unlucky", script))) as host:
        assert host.usable and not doom.exists()

    doomed = program(bare_lab.home / "doomed", "kill -9 $$")
    assert "killed by signal 9" in await refusal(bare_lab, PIEWF_PI=str(doomed))


async def test_an_impossible_environment_harms_only_its_launcher(bare_lab):
    with pytest.raises(WorkflowError, match=r"PI_UNAVAILABLE.*null byte"):
        async with bare_lab.lease(ODD="a\0b"):
            pass


async def test_a_pi_that_hangs_is_given_up_on(bare_lab, monkeypatch):
    monkeypatch.setattr(process_module, "START_SECONDS", 0.05)
    pi = program(bare_lab.home / "pi", '[ "$1" = --version ] && echo 1.11.0 || exec sleep 600')

    assert "was not ready" in await refusal(bare_lab, PIEWF_PI=str(pi))

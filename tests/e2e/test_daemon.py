"""Starting, finding and stopping the daemon, and what it keeps private."""

import json
import shutil
import stat
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from piewf_protocol.methods import Hello
from tests.support.world import PIEWFCTL, alive

pytestmark = pytest.mark.cold


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_ten_clients_that_race_start_one_daemon(world):
    racers = [world.spawn("daemon", "status", "--json") for _ in range(10)]

    assert len({json.loads(world.finish(racer).stdout)["pid"] for racer in racers}) == 1
    assert (world.store / "daemon.log").read_text().count('"ready"') == 1


def test_a_second_daemon_names_the_first(world):
    first = world.daemon.pid
    second = world.ctl(program=PIEWFCTL.with_name("piewfd"))

    assert second.returncode == 1 and f"pid {first}" in second.stderr
    assert world.daemon.pid == first


def test_a_client_with_another_environment_finds_the_daemon(world):
    first = world.daemon.pid
    cron = {name: world.env[name] for name in ("HOME", "PIEWF_HOME")}

    assert json.loads(world.output("daemon", "status", "--json", env=cron))["pid"] == first


def test_stop_returns_when_the_daemon_and_all_its_children_are_gone(world, gate):
    world.launch(f"await Promise.all([shell(`{gate.command}`), agent('@hold forever')])")
    gate.reached()
    world.asked(1)
    info = world.call(Hello())
    family = [info.pid, *(child.pid for child in world.daemon.children(recursive=True))]

    assert world.output("daemon", "stop") == "piewfd has stopped."
    assert not any(map(alive, family))
    assert not Path(info.socket).exists()
    assert world.ctl("daemon", "status", "--no-start").stderr.startswith("DAEMON_UNAVAILABLE: ")
    assert world.output("daemon", "stop") == "piewfd was not running."


def test_a_daemon_that_cannot_start_says_why(world):
    done = world.ctl("list", env={**world.env, "PIEWF_SOCKET": f"{world.root}/{'long' * 40}"})

    assert done.returncode == 1
    assert done.stderr.startswith("DAEMON_UNAVAILABLE: ") and "Set PIEWF_SOCKET to a short" in done.stderr


def test_the_socket_and_the_store_are_private_but_commands_keep_the_usual_umask(world):
    umask = world.value("await agent('x'.repeat(5000)); return (await shell('umask')).stdout")
    address = Path(world.call(Hello()).socket)

    assert (mode(address), mode(address.parent)) == (0o600, 0o700)
    assert {(path.is_dir(), mode(path)) for path in world.store.rglob("*")} == {(True, 0o700), (False, 0o600)}
    assert umask == world.ctl("-c", "umask", program="sh").stdout


def test_the_launchers_environment_reaches_its_commands_and_agents_and_is_stored_nowhere(world):
    first, second = "first-launcher-secret", "second-launcher-secret"
    script = world.write(
        "flow.js",
        """const count = 'printf %s "$MY_TOKEN$EXTRA" | wc -c';
        return [
          (await shell(count, { env: { EXTRA: "OVERRIDE".toLowerCase() + "-secret" } })).stdout.trim(),
          (await agent("@tool bash " + JSON.stringify({ command: count }))).trim(),
        ];""",
    )
    for secret in (first, second):
        counts = json.loads(world.output("run", script, env={**world.env, "MY_TOKEN": secret}))
        assert counts == [str(len(secret + "override-secret")), str(len(secret))]

    assert "MY_TOKEN" not in world.daemon.environ()
    stored = b"".join(path.read_bytes() for path in world.root.rglob("*") if path.is_file())
    assert not any(secret.encode() in stored for secret in (first, second, "override-secret"))


def test_runs_are_recovered_by_a_daemon_that_has_another_runtime_folder(world, gate):
    run = world.launch(f"await shell(`{gate.command}`); return 1")
    gate.reached()
    world.crash()
    (elsewhere := world.root / "run2").mkdir()
    gate.open()

    assert world.output("wait", run, env={**world.env, "XDG_RUNTIME_DIR": str(elsewhere)}) == "1"


def test_a_daemon_whose_runtime_folder_is_removed_makes_it_again(world, gate):
    run = world.launch(f"await shell(`{gate.command}`); return agent('hi')")
    first = world.daemon.pid
    shutil.rmtree(world.root / "run" / "piewf")

    assert json.loads(world.output("daemon", "status", "--json"))["pid"] == first
    world.crash()
    gate.open()
    assert world.result(run) == "echo:hi"


def test_a_daemon_whose_store_is_removed_can_be_stopped(world):
    first = world.daemon.pid
    shutil.rmtree(world.store)

    world.output("daemon", "stop")
    assert not alive(first)


def test_commands_do_not_inherit_the_signals_that_the_daemons_starter_ignored(world):
    world.output(PIEWFCTL, "daemon", "start", program="nohup")

    assert world.value("return (await shell('kill -HUP $$')).exitCode") is None


def test_it_starts_without_loading_a_web_server_or_what_draws_on_a_terminal(world):
    daemon = world.spawn("-X", "importtime", "-m", "piewfd", program=sys.executable)
    imported = "".join(takewhile(lambda line: '"ready"' not in line, daemon.stderr))

    assert "piewfd.server.web.switch" in imported
    assert [name for name in ("uvicorn", "starlette", "rich.console") if name in imported] == []

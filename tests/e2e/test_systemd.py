"""The units, their installer, and the daemon's side of activation and notification.

No service manager runs here. systemd's own tools judge the units and activate the daemon, and a test plays the rest.
"""

import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from piewf_protocol import locations, lock
from piewf_protocol.framing import frame
from piewf_protocol.methods import Hello
from piewfctl import daemon
from piewfctl.systemd import units
from tests.support.world import PATIENCE_SECONDS, PIEWFCTL, REPOSITORY, refusal, until

pytestmark = pytest.mark.cold

PIEWFD = PIEWFCTL.with_name("piewfd")
UNITS = ("piewfd.socket", "piewfd.service")


@pytest.fixture(autouse=True)
def own_buses(world):
    """The user's bus is looked for in the world's runtime directory. Nor may the system's bus be the machine's."""
    world.env["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={world.root}/no-bus"


@pytest.fixture
def listener(world):
    """Plays the socket unit, which stays open while daemons come and go."""
    with socket.socket(socket.AF_UNIX) as listener:
        world.env["PIEWF_SOCKET"] = str(world.root / "held.sock")
        listener.bind(world.env["PIEWF_SOCKET"])
        listener.listen()
        yield listener


def tool(name):
    return shutil.which(name) or pytest.fail(f"{name} is missing: install systemd, as `.ci/run` does.")


def stand_in(world, program, script):
    """Puts a script first on the PATH. Its calls are `world.lines(program)`."""
    path = world.write(world.root / "bin" / program, f'#!/bin/sh\necho "$*" >> {world.project / program}\n{script}\n')
    path.chmod(0o700)
    world.env["PATH"] = f"{path.parent}:{world.env['PATH']}"


def orders(world):
    return [call.removeprefix("--user ") for call in world.lines("systemctl") if " show " not in call]


def await_activation(world, path, *options):
    """`systemd-socket-activate` listens, and becomes the daemon when the first client connects."""
    path.parent.parent.mkdir(mode=0o700, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    passed = [f"--setenv={name}" for name in world.env]
    process = world.spawn(f"--listen={path}", *passed, *options, PIEWFD, program=tool("systemd-socket-activate"))
    assert process.stderr.readline().startswith("Listening on")
    return process


def start_on(world, listener):
    script = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" 3<&0 </dev/null'
    return world.spawn("-c", script, PIEWFD, program="sh", stdin=listener)


def send_hello(path):
    """Gives the file that the answer will come on."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(str(path))
        connection.sendall(frame({"jsonrpc": "2.0", "id": 1, "method": "hello"}))
        return connection.makefile("rb")


def answer(replies):
    with replies:
        return json.loads(replies.readline())["result"]


def verified(world, folder, names=UNITS):
    """The units as systemd understands them, given that it has no complaint."""
    command = ["--user", "verify", *(folder / unit for unit in names)]
    done = world.ctl(*command, program=tool("systemd-analyze"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    dump = world.output(*command, program=tool("systemd-analyze"), env={**world.env, "SYSTEMD_LOG_LEVEL": "debug"})
    return {line.strip() for line in dump.splitlines()}


# Activation


def test_the_first_client_activates_a_daemon_that_names_the_socket_it_was_given(world):
    path = world.root / "elsewhere" / "given.sock"
    activated = await_activation(world, path)

    assert answer(send_hello(path))["socket"] == str(path)
    assert lock.read_holder(locations.lock_file(world.env)) == lock.Holder(
        activated.pid, str(path), str(locations.runtime_folder(world.env))
    )
    assert world.value("return agent('hi')") == "echo:hi"
    assert world.daemon.pid == activated.pid


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_restart_loses_neither_a_run_nor_a_client(world, gate, listener, ending):
    first = start_on(world, listener)
    run = world.launch(f"await shell('echo once >> steps'); return (await shell(`{gate.command}`)).exitCode")
    gate.reached()
    waiter = world.spawn("wait", run)

    first.send_signal(ending)
    assert first.wait() == (0 if ending == signal.SIGTERM else -ending)
    newcomer = send_hello(listener.getsockname())
    second = start_on(world, listener)
    gate.reached(2)
    gate.open()

    assert answer(newcomer)["pid"] == second.pid
    assert world.finish(waiter).stdout == "0\n"
    assert world.lines("steps") == ["once"]
    assert not locations.daemon_log(world.env).exists(), "a client started a daemon of its own"


def test_no_child_inherits_the_socket_or_the_means_to_notify(world, gate, listener):
    world.env |= {"NOTIFY_SOCKET": str(world.root / "notify"), "WATCHDOG_USEC": "60000000", "LISTEN_FDNAMES": "x"}
    start_on(world, listener)
    for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_FDNAMES"):
        del world.env[name]
    world.launch(f"await Promise.all([shell(`{gate.command}`), agent('@hold forever')])")
    command = psutil.Process(gate.reached())
    world.asked(1)

    [host], held = world.hosts(), Path(f"/proc/self/fd/{listener.fileno()}").readlink()
    for child in (command, host, *world.workers()):
        child.suspend()  # so that its descriptors hold still
        descriptors = [path.readlink() for path in Path(f"/proc/{child.pid}/fd").iterdir()]
        child.resume()
        assert held not in descriptors
        assert not [name for name in child.environ() if name.startswith(("LISTEN_", "NOTIFY_", "WATCHDOG_"))]


def test_variables_that_were_meant_for_another_process_are_ignored(world):
    started = world.spawn(program=PIEWFD, env={**world.env, "LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})
    until(locations.socket_path(world.env).exists)

    assert world.daemon.pid == started.pid


def test_a_socket_of_the_wrong_kind_is_refused(world):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        done = world.finish(start_on(world, datagrams))

    assert done.returncode == 1 and done.stderr.startswith("CONFIG_ERROR: ") and "ListenStream=" in done.stderr


def test_a_daemon_that_runs_out_of_descriptors_serves_again_when_clients_leave(world):
    serving, path = world.daemon, locations.socket_path(world.env)
    serving.rlimit(resource.RLIMIT_NOFILE, (serving.num_fds() + 5,) * 2)
    with ExitStack() as crowd:
        for _ in range(10):
            crowd.enter_context(send_hello(path))
        until(lambda: "cannot accept" in locations.daemon_log(world.env).read_text())

    assert answer(send_hello(path))["pid"] == serving.pid


# Meeting a daemon that systemd did not start


@pytest.mark.parametrize("in_a_login", [True, False], ids=["from a login", "from cron"])
def test_an_activated_daemon_takes_over_the_runs_of_an_autostarted_one(world, gate, request, in_a_login):
    starter = {**world.env, "XDG_RUNTIME_DIR": world.env["XDG_RUNTIME_DIR"] if in_a_login else ""}
    request.addfinalizer(lambda: shutil.rmtree(locations.runtime_folder(starter), ignore_errors=True))
    world.output("daemon", "start", env=starter)
    run = world.launch(f"return (await shell(`{gate.command}`)).exitCode")
    gate.reached()

    path = locations.socket_path(world.env)
    activated = await_activation(world, path)
    assert answer(send_hello(path))["pid"] == activated.pid
    gate.reached(2)
    gate.open()

    assert world.result(run) == 0
    assert answer(send_hello(path))["pid"] == activated.pid, "the old daemon removed the new socket"


def test_a_daemon_started_by_hand_leaves_systemds_socket_alone(world, listener):
    done = world.ctl(program=PIEWFD)
    assert done.returncode == 1 and "systemctl --user stop piewfd.socket" in done.stderr

    activated = start_on(world, listener)
    assert world.daemon.pid == activated.pid


# Notification


@pytest.mark.parametrize("abstract", [False, True], ids=["path", "abstract"])
def test_the_daemon_reports_that_it_is_ready_alive_and_stopping(world, abstract):
    path = world.root / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{path}" if abstract else str(path))
        manager.settimeout(PATIENCE_SECONDS)
        news = (state for state in iter(lambda: manager.recv(100), None) if state != b"WATCHDOG=1")
        watched = {"NOTIFY_SOCKET": f"@{path}" if abstract else str(path), "WATCHDOG_USEC": "1000000"}
        started = world.spawn(program=PIEWFD, env=world.env | watched)

        assert next(news) == b"READY=1"
        assert answer(send_hello(locations.socket_path(world.env)))["pid"] == started.pid
        assert [manager.recv(100) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        started.terminate()
        assert next(news) == b"STOPPING=1"
        assert started.wait() == 0


# The units and their installer


def test_the_shipped_units_verify_and_keep_runs_safe(world):
    assert verified(world, REPOSITORY / "systemd") >= {
        "SocketMode: 0600",
        "DirectoryMode: 0700",
        "Type: notify",
        "Restart: on-failure",
        "KillMode: mixed",
        "OOMPolicy: continue",
        "RuntimeDirectoryPreserve: yes",
    }


def test_a_workers_unit_is_a_template_whose_instance_is_the_queue(world):
    instance = ["piewf-worker@builders.service"]
    shipped = "\n".join(verified(world, REPOSITORY / "systemd", instance))
    assert "piewfctl worker --queue=builders" in shipped and "KillMode: mixed" in shipped

    done = world.ctl("worker", "--queue", "builders", "--address", "127.0.0.1:1", "--concurrency", "3", "--install")

    assert "enable --now piewf-worker@builders.service" in done.stderr
    [command] = [line for line in verified(world, units.folder(world.env), instance) if "Command Line:" in line]
    assert command.endswith("-m piewfd.worker --queue=builders --address=127.0.0.1:1 --concurrency=3")


def test_a_wheel_built_from_the_source_archive_carries_the_units(world):
    build = ("-m", "hatchling", "build", "-d", world.root, "-t")
    world.output(*build, "sdist", program=sys.executable, cwd=REPOSITORY)
    world.output("-xf", *world.root.glob("*.tar.gz"), program="tar")
    world.output(*build, "wheel", program=sys.executable, cwd=next(world.project.glob("piewfd-*")))

    with zipfile.ZipFile(*world.root.glob("*.whl")) as wheel:
        for unit in (*UNITS, units.WORKER):
            assert wheel.read(f"piewfctl/systemd/{unit}") == (REPOSITORY / "systemd" / unit).read_bytes()


def test_with_no_manager_install_enables_the_units_and_says_what_is_left(world):
    running = world.daemon.pid
    done = world.ctl("daemon", "install")

    assert done.returncode == 0
    assert "systemctl --user daemon-reload" in done.stderr and "loginctl enable-linger" in done.stderr
    assert f"ListenStream: {locations.socket_path(world.env)}" in verified(world, units.folder(world.env))
    offline = {**world.env, "SYSTEMD_OFFLINE": "1"}
    assert world.output("--user", "is-enabled", *UNITS, program=tool("systemctl"), env=offline) == "enabled\nenabled"
    assert world.daemon.pid == running

    world.stop_daemon()
    assert world.value("return 'autostarted'") == "autostarted"


def test_systemd_reads_awkward_paths_as_they_were_meant(world):
    odd = world.root / "a b %h ${HOME}"
    odd.symlink_to(sys.prefix)
    python, store, address = odd / "bin" / "python", f"""{odd}."l'été"\\n""", f"{odd}.sock"
    env = {**world.env, "PIEWF_HOME": store, "PIEWF_SOCKET": address}
    world.output(PIEWFCTL, "daemon", "install", program=python, env=env)

    understood = verified(world, units.folder(env))  # which includes finding the interpreter
    assert understood >= {f"Environment: PIEWF_HOME={store}", f"ListenStream: {address}"}
    assert any(line.startswith("Command Line: ") and "a b %h" in line for line in understood)
    assert units.installed_for(env) and not units.installed_for(world.env)


@pytest.mark.parametrize(
    ("changes", "python", "cause"),
    [
        ({"PIEWF_HOME": "/two\nlines"}, "/bin/python", "cannot be printed"),
        ({"PIEWF_SOCKET": "/long" * 30}, "/bin/python", "at most 107 bytes"),
        ({"PIEWF_SOCKET": "/continued\\"}, "/bin/python", "no space or backslash"),
        ({}, "/it's/python", "no quote"),
    ],
)
def test_a_path_that_no_unit_can_hold_is_refused(world, changes, python, cause):
    failure = refusal(units.render, world.env | changes, python)

    assert failure.code == "CONFIG_ERROR" and cause in failure.message


def test_an_upgrade_restarts_the_socket_only_if_it_has_changed(world):
    stand_in(world, "systemctl", "echo Version=252")
    stand_in(world, "loginctl", "echo Linger=yes")
    said = [world.ctl("daemon", "install").stderr for _ in range(2)]
    world.output("daemon", "install", env={**world.env, "PIEWF_SOCKET": str(world.root / "moved.sock")})

    both, service = "restart piewfd.socket piewfd.service", "restart piewfd.service"
    assert orders(world) == ["daemon-reload", both, "daemon-reload", service, "daemon-reload", both]
    assert all(text.endswith("piewfd is running under systemd.\n") for text in said)


def test_install_fails_if_the_service_does_not_start(world):
    stand_in(world, "systemctl", 'case "$2" in restart) echo Job failed. >&2; exit 1;; *) echo Version=252;; esac')
    done = world.ctl("daemon", "install")

    assert done.returncode == 1 and "\nDAEMON_UNAVAILABLE: " in done.stderr and "Job failed." in done.stderr


# The command line under the units


def test_stop_is_a_clean_exit_and_looking_does_not_activate_another(world, listener):
    world.output("daemon", "install")
    activated = start_on(world, listener)
    assert world.output("daemon", "start") == f"piewfd is running as pid {activated.pid}."

    assert world.output("daemon", "stop") == "piewfd has stopped."
    assert activated.wait() == 0
    assert world.ctl("daemon", "status", "--no-start").stderr.startswith("DAEMON_UNAVAILABLE: ")
    assert select.select([listener], [], [], 0)[0] == [], "a client is waiting on the socket"


def test_a_client_asks_systemd_to_start_units_that_were_stopped(world, gate):
    world.output("daemon", "install")
    stand_in(world, "systemctl", f'case "$2" in start) {gate.command};; *) echo Version=252;; esac')
    client = world.spawn("daemon", "status")
    gate.reached()
    activated = await_activation(world, locations.socket_path(world.env))
    gate.open()

    shown = world.finish(client).stdout
    assert f" {activated.pid}\n" in shown and "journalctl --user -u piewfd" in shown
    assert orders(world) == ["start piewfd.service"]


@pytest.mark.usefixtures("listener")
def test_a_client_does_not_wait_for_ever_on_a_service_that_cannot_start(world, monkeypatch):
    world.output("daemon", "install")
    monkeypatch.setattr(daemon, "_TIMEOUT_SECONDS", 0.1)
    failure = refusal(world.call, Hello())

    assert failure.code == "DAEMON_UNAVAILABLE" and "journalctl" in failure.message

"""A scratch machine for trying the product from outside. Only the model is scripted."""

import itertools
import json
import os
import pty
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from piewf_protocol import locations, lock
from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import Fork, GetStatus, Hello, Launch, PlanRetry, Respond, Resume, Retry, Wait
from piewfctl import daemon
from piewfctl.client import Client
from piewfctl.demo.model import ScriptedModel
from piewfd.harnesses.pi.process import shared_by_shells

PIEWFCTL = Path(sys.executable).with_name("piewfctl")
REPOSITORY = Path(__file__).parents[2]
PATIENCE_SECONDS = 60
_MEMORY, _MEMORY_BYTES = "/dev/shm", 2 * 1024**3
_A_HOSTS_OWN = ("NODE_PATH", "PWD", "PIEWF_HOST_SOCKET", "PIEWF_OPERATION")


def until(condition, complaint=lambda: "waited in vain"):
    """It looks less often as it waits, since looking takes the processor from what it waits for."""
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE_SECONDS, complaint()
        time.sleep(min(0.01 + waited / 8, 0.1))
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(home):
    """Find the processes with this HOME. It runs after each test, and parsing every environment would be slow."""
    variable, found = b"\0HOME=%b\0" % os.fsencode(home), []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess), open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
            if variable in b"\0" + environment.read():
                found.append(psutil.Process(pid))
    return found


def command_of(process):
    return _seen(process.cmdline) or []


def environment_of(process):
    return _seen(process.environ) or {}


def _seen(look):
    """A process that was listed may have ended since."""
    with suppress(psutil.NoSuchProcess):
        return look()


def refusal(action, *arguments, **keywords):
    with pytest.raises(WorkflowError) as caught:
        action(*arguments, **keywords)
    return caught.value.failure


def run_in(stderr):
    """The run that a command has named."""
    return re.search(r"^Run ID: (\S+)$", stderr, re.MULTILINE)[1]


def bash(command):
    """A directive for the scripted model."""
    return f"@tool bash {json.dumps({'command': command})}"


class Terminal:
    """A pseudo-terminal for a command's stdin and stderr."""

    def __init__(self, world, *arguments):
        self._screen, device = pty.openpty()
        self.process = world.spawn(*arguments, stdin=device, stderr=device, env={**world.env, "TERM": "xterm"})
        self.shown, self._seen = "", 0
        os.close(device)

    def expect(self, text):
        while (found := self.shown.find(text, self._seen)) < 0:
            assert select.select([self._screen], [], [], PATIENCE_SECONDS)[0], self.shown
            self.shown += os.read(self._screen, 65536).decode(errors="replace")
        self._seen = found + len(text)

    def type(self, line):
        os.write(self._screen, f"{line}\n".encode())


class Gate:
    """A shell command that waits until the test lets it through."""

    def __init__(self, folder, name):
        self._arrivals, self._opened = folder / f"{name}.arrivals", folder / f"{name}.open"
        self.command = f"echo $$ >> {self._arrivals}; until [ -e {self._opened} ]; do sleep 0.05; done"

    @property
    def arrivals(self):
        return [int(pid) for pid in self._arrivals.read_text().split()] if self._arrivals.exists() else []

    def reached(self, times=1):
        """Gives the pid of that arrival."""
        until(lambda: len(self.arrivals) >= times)
        return self.arrivals[times - 1]

    def open(self):
        self._opened.touch()


class World:
    def __init__(self, root, runtime, model):
        self.root, self.model = root, model
        self.project, self.store, self.agent_folder = root / "project", root / "store", root / "home" / ".pi" / "agent"
        self.env = {
            "HOME": str(root / "home"),
            "PATH": f"{runtime}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "XDG_RUNTIME_DIR": str(root / "run"),
            "PIEWF_HOME": str(self.store),
            "PI_OFFLINE": "1",
        }
        self.client = Client(self.env)
        self.is_shared = False
        self._spawned = []
        (root / "run").mkdir(mode=0o700)
        self.furnish()

    def furnish(self):
        self.model.configure(self.agent_folder)
        self.write("README.md", "A project.\n")
        self.git("init", "--initial-branch=main")
        self.commit("Begin")

    # Files

    def write(self, path, content):
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def lines(self, path):
        path = self.project / path
        return path.read_text().splitlines() if path.exists() else []

    def settings(self, content):
        return self.write(self.agent_folder / "pi-extensible-workflows" / "settings.json", content)

    def daemon_settings(self, text, may_stay=False):
        assert may_stay or not self.is_shared, "This test needs a daemon of its own: mark it `cold`."
        self.store.mkdir(mode=0o700, exist_ok=True)
        return self.write(self.store / "daemon.toml", text)

    def project_settings(self, content):
        return self.write(".pi/pi-extensible-workflows/settings.json", content)

    def git(self, *arguments, cwd=None):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
        command += ["-c", "maintenance.auto=false", *arguments]
        done = subprocess.run(command, cwd=cwd or self.project, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, subject):
        self.git("add", "--all")
        self.git("commit", "-m", subject)

    def install(self, extension, folder=None):
        source = REPOSITORY / "tests" / "e2e" / "extensions" / extension
        return self.write((folder or self.agent_folder) / "extensions" / source.name, source.read_text())

    def install_example(self, extension, folder=None):
        return self.install(REPOSITORY / "examples" / "extensions" / extension, folder)

    def gate(self, name="gate"):
        return Gate(self.root, name)

    # Through the Python client

    def call(self, request):
        return self.client.call(request)

    def context(self, **changes):
        return self.client.context(changes.pop("cwd", self.project), **changes)

    def launch(self, script, **parameters):
        return self.call(Launch(**{"name": "test", "script": script, "context": self.context(), **parameters})).run_id

    def retry(self, run, **parameters):
        return self.call(Retry(run_id=run, context=self.context(), **parameters)).run_id

    def retried(self, run, **parameters):
        """Gives the retry once it is at rest, and the agents that it paid for."""
        before = len(self.model.requests)
        self.wait(child := self.retry(run, **parameters))
        return child, list(dict.fromkeys(self.tasks[before:]))

    def fork(self, run, at, **parameters):
        return self.call(Fork(run_id=run, at=at, context=self.context(), **parameters)).run_id

    def plan(self, run, **parameters):
        return self.call(PlanRetry(run_id=run, context=self.context(), **parameters))

    def resume(self, run, **parameters):
        return self.call(Resume(run_id=run, context=self.context(), **parameters))

    def respond(self, run, **parameters):
        return self.call(Respond(run_id=run, context=self.context(), **parameters))

    def ended(self, script, **parameters):
        run = self.launch(script, **parameters)
        self.wait(run)
        return run

    def wait(self, run):
        return self.call(Wait(run_id=run))

    def result(self, run):
        result = self.wait(run)
        assert result.state == "completed", result.error
        return result.value

    def value(self, script, **parameters):
        return self.result(self.launch(script, **parameters))

    def failure(self, script, **parameters):
        result = self.wait(self.launch(script, **parameters))
        assert result.state == "failed", result
        return result.error

    def status(self, run):
        return self.call(GetStatus(run_id=run))

    def reaches(self, run, state):
        return until(lambda: (status := self.status(run)).state == state and status)

    def directory(self, run):
        return Path(self.status(run).run_directory)

    def events(self, run, *types):
        every = map(json.loads, self.client.events(run))
        return [event for event in every if not types or event["type"] in types]

    @property
    def tasks(self):
        """The first line of the task of each model request so far."""
        return [request.task.partition("\n")[0] for request in self.model.requests]

    def asked(self, requests):
        until(lambda: len(self.model.requests) >= requests)

    # Through the command line

    def spawn(self, *arguments, program=PIEWFCTL, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.project, "env": self.env, "text": True, **pipes, **options}
        self._spawned.append(subprocess.Popen([program, *map(str, arguments)], **options))
        return self._spawned[-1]

    def ctl(self, *arguments, **options):
        return self.finish(self.spawn(*arguments, **options))

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def output(self, *arguments, **options):
        done = self.ctl(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def obey(self, advice, shell="sh", **options):
        """Types a command into a shell, as a message gave it."""
        return self.output("-c", f"PATH={PIEWFCTL.parent}:$PATH; {advice}", program=shell, **options)

    # The daemon

    @property
    def daemon(self):
        return psutil.Process(self.call(Hello()).pid)

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(self.call(Hello()).socket)
        return connection

    @property
    def host(self):
        """The Pi that has this world's agents. Earlier tests may have left others, for other launchers."""

        def serves_us(host):
            launchers = {name: value for name, value in environment_of(host).items() if name not in _A_HOSTS_OWN}
            return launchers == shared_by_shells(self.env) and _seen(host.cwd) == str(self.project)

        [host] = filter(serves_us, self.hosts())
        return host

    def hosts(self):
        return self._children(lambda command: "piewfd.languages" not in command and command.startswith("pi"))

    def gits(self):
        return self._children(lambda command: command.startswith("git "))

    def workers(self):
        return self._children(lambda command: "piewfd.languages" in command)

    def _children(self, wanted):
        return [child for child in self.daemon.children() if wanted(" ".join(command_of(child)))]

    def crash(self):
        os.kill(self.daemon.pid, signal.SIGKILL)
        until(lambda: not lock.is_held(locations.lock_file(self.env)))

    def stop_daemon(self):
        daemon.stop(self.env)

    def end_clients(self):
        while self._spawned:
            (process := self._spawned.pop()).kill()
            process.wait()
        self.client.close()

    def close(self):
        self.end_clients()
        self.stop_daemon()
        for process in self.processes():  # what a test left running on purpose
            with suppress(psutil.Error):
                process.kill()

    def processes(self):
        """All that were started in this world, and still live."""
        return processes_in(self.env["HOME"])

    @property
    def faults(self):
        log = locations.daemon_log(self.env)
        return [line for line in log.read_text().splitlines() if "Traceback" in line] if log.exists() else []


def folder_in_memory():
    """Find a folder where `fsync` costs nothing and programs can run. None means the usual temporary folder."""
    if not os.access(_MEMORY, os.W_OK):
        return None
    volume = os.statvfs(_MEMORY)
    is_usable = not volume.f_flag & os.ST_NOEXEC and volume.f_bavail * volume.f_frsize > _MEMORY_BYTES
    return _MEMORY if is_usable else None


def _new_root(parent):
    """Create a folder with a short path, since pytest's own are too deep for a socket.

    The lowest free number is used again, because Pi caches what it compiles of an extension by the file's path.
    """
    numbers = itertools.count()
    while True:
        with suppress(FileExistsError):
            (root := Path(parent or tempfile.gettempdir(), f"piewf-t{next(numbers):03}")).mkdir(mode=0o700)
            return root.resolve()


@contextmanager
def scratch_world(runtime, parent=None):
    root = _new_root(parent)
    try:
        with ScriptedModel() as model:
            world = World(root, runtime, model)
            try:
                yield world
            finally:
                world.close()
            assert not world.faults, locations.daemon_log(world.env).read_text()
    finally:
        shutil.rmtree(root, ignore_errors=True)

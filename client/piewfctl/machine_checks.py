"""Checks the daemon, Pi, Node, git and the disk for `piewfctl doctor`. Any of them may be missing, broken or hung."""

import os
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from piewf_protocol import __version__, locations
from piewf_protocol.doctor import Finding, MachineCheck, Severity
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import count
from piewf_protocol.locations import Environment
from piewf_protocol.methods import GetProviders, Hello
from piewf_protocol.versions import GIT_VERSION, NODE_VERSION, PI_VERSION, is_older
from piewfctl.client import Client
from piewfctl.pi.install import Pi
from piewfctl.system import run_program, which
from piewfctl.text import first_line

TIMEOUT_SECONDS = 15

_MEGABYTE = 1000**2
_MIN_FREE, _LOW_FREE = 50 * _MEGABYTE, 1000 * _MEGABYTE
_RESTART_HINT = "Run `piewfctl daemon stop`. The next command starts a new daemon, and runs carry on."
_RUNTIME_HINT = 'or run `piewfctl runtime install` and `export PIEWF_PI="$(piewfctl runtime path)/pi"`'


@dataclass(frozen=True)
class CheckResult:
    """The result of one check: a line of detail, and a finding if something is wrong."""

    name: Literal["daemon", "pi", "node", "git", "disk"]
    detail: str
    finding: Finding | None = None

    @property
    def checkup(self) -> MachineCheck:
        """The result as a row of the doctor's report."""
        return MachineCheck(self.name, self.finding.severity if self.finding else "ok", self.detail)


class _VersionError(Exception):
    """A program failed to report its version."""


def check_daemon(env: Environment) -> CheckResult:
    """Check that the daemon responds, has our version and has valid settings. This starts it if needed."""
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        with Client(env) as client:
            info = client.call(Hello())
            problem = client.call(GetProviders()).problem if info.version == __version__ else None
    except TimeoutError:
        message = f"The daemon has not answered in {TIMEOUT_SECONDS} seconds."
        finding = Finding("error", Code.DAEMON_UNAVAILABLE, message, hint=_RESTART_HINT)
        return CheckResult("daemon", "does not answer", finding)
    except WorkflowError as error:
        return CheckResult("daemon", "cannot be used", Finding("error", error.code, error.failure.message))
    except OSError as error:
        message = f"The daemon cannot be reached: {error}."
        finding = Finding("error", Code.DAEMON_UNAVAILABLE, message, hint="Check PIEWF_HOME and PIEWF_SOCKET.")
        return CheckResult("daemon", "cannot be reached", finding)
    finally:
        socket.setdefaulttimeout(None)
    detail = f"{info.version}, pid {info.pid}, {count(info.active_runs, 'active run')}"
    if problem:
        return CheckResult("daemon", detail, Finding("error", Code.INVALID_SETTINGS, problem))
    if info.version == __version__:
        return CheckResult("daemon", detail)
    message = f"The daemon is piewfd {info.version}, and this command is {__version__}."
    return CheckResult("daemon", detail, Finding("warning", Code.VERSION_MISMATCH, message, hint=_RESTART_HINT))


def check_pi_and_node(env: Environment) -> tuple[CheckResult, CheckResult]:
    try:
        path = Pi(env).path
    except WorkflowError as error:
        pi, private_node = CheckResult("pi", "not found", Finding("error", error.code, error.failure.message)), None
    else:
        pi = _check_pi(path, env)
        is_private = Path(path).parent == locations.pi_runtime(env) / "bin"
        private_node = str(Path(path).with_name("node")) if is_private else None
    # A Pi that works may be one binary, or have a Node of its own.
    return pi, _check_node(private_node or which("node", env), env, needed=pi.finding is not None)


def _check_pi(path: str, env: Environment) -> CheckResult:
    try:
        version = _version_of(path, env)
    except _VersionError as fault:
        finding = Finding("error", Code.PI_UNAVAILABLE, str(fault), path, f"Reinstall it, {_RUNTIME_HINT}.")
        return CheckResult("pi", f"does not start, {path}", finding)
    message = f"Pi is {version}, and agents need {PI_VERSION} or newer."
    finding = Finding("error", Code.PI_UNAVAILABLE, message, path, f"Update it, {_RUNTIME_HINT}.")
    return CheckResult("pi", f"{version}, {path}", finding if is_older(version, PI_VERSION) else None)


def _check_node(path: str | None, env: Environment, *, needed: bool) -> CheckResult:
    if path is None and not needed:
        return CheckResult("node", "Pi needs none on PATH")
    too_old = f"Node is {{}}, and Pi needs {NODE_VERSION} or newer."
    detail, problem = _inspect_program("node", path, env, NODE_VERSION, too_old)
    hint = f"Install Node {NODE_VERSION} or newer, {_RUNTIME_HINT}."
    severity: Severity = "error" if needed else "warning"
    return CheckResult("node", detail, Finding(severity, "NODE_UNAVAILABLE", problem, path, hint) if problem else None)


def check_git(env: Environment) -> CheckResult:
    """Warn if git is missing, broken or too old."""
    path, too_old = which("git", env), "git is {}, which a power cut can leave with damaged files."
    detail, problem = _inspect_program("git", path, env, GIT_VERSION, too_old)
    hint = f"Install git {GIT_VERSION} or newer. Only worktrees need it."
    return CheckResult("git", detail, Finding("warning", "GIT_UNAVAILABLE", problem, path, hint) if problem else None)


def _inspect_program(name: str, path: str | None, env: Environment, minimum: str, too_old: str) -> tuple[str, str]:
    """Return a program's line of detail, and its problem or "". `too_old` is a message with `{}` for the version."""
    if path is None:
        return "not found", f"There is no `{name}` on PATH."
    try:
        version = _version_of(path, env)
    except _VersionError as error:
        return f"does not start, {path}", str(error)
    return f"{version}, {path}", too_old.format(version) if is_older(version, minimum) else ""


def check_disk(env: Environment) -> CheckResult:
    store = locations.store_home(env)
    nearest = next(folder for folder in (store, *store.parents) if os.path.exists(folder))  # noqa: PTH110 - never raises
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        message, hint = f"{nearest} is not a folder that you can write to.", "Fix that, or set PIEWF_HOME."
        finding = Finding("error", Code.STORAGE_FAILED, message, hint=hint)
        return CheckResult("disk", f"cannot write to {store}", finding)
    return check_free_space(shutil.disk_usage(nearest).free, store)


def check_free_space(free: int, store: Path) -> CheckResult:
    """Report a warning or an error if the store's disk has too few bytes free."""
    amount = f"{free / _LOW_FREE:,.1f} GB" if free >= _LOW_FREE else f"{free // _MEGABYTE} MB"
    message = f"Only {amount} is free. When the disk is full, runs wait until there is room."
    hint = "Free some space. `piewfctl doctor cleanup` lists this folder's old runs."
    finding = Finding("error" if free < _MIN_FREE else "warning", "DISK_SPACE_LOW", message, str(store), hint)
    return CheckResult("disk", f"{amount} free for {store}", finding if free < _LOW_FREE else None)


def _version_of(program: str, env: Environment) -> str:
    command = f"`{Path(program).name} --version`"
    try:
        done = run_program([program, "--version"], env, merge_stderr=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise _VersionError(f"{command} has not answered in {TIMEOUT_SECONDS} seconds.") from None
    except OSError as error:
        raise _VersionError(f"{command} cannot be run: {error.strerror}.") from None
    found = re.search(r"^(?:v|git version )?(\d+\.\d+\.\d+)", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        error_line = re.search(r"^\w*Error\b.*", done.stdout, re.MULTILINE)  # Node prints source code before the error.
        output = error_line[0] if error_line else first_line(done.stdout)
        raise _VersionError(f"{command} exited with status {done.returncode}. It said: {output[:300] or 'nothing'}")
    return found[1]

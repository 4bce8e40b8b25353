"""The `doctor` and `doctor cleanup` commands. Whatever the doctor checks may be missing, broken or hung."""

import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from piewf_protocol import __version__, locations
from piewf_protocol.base import Json
from piewf_protocol.doctor import AgentInspection, Finding, MachineCheck, Report, ResourcePolicy, Severity
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import count
from piewf_protocol.locations import SETTINGS_FILE, Environment, pi_agent_folder
from piewf_protocol.methods import Cleanup, Doctor, GetProviders, Hello
from piewf_protocol.versions import GIT_VERSION, NODE_VERSION, PI_VERSION, is_older
from piewfctl.client import Client
from piewfctl.parameters import read_json
from piewfctl.pi.install import Pi
from piewfctl.system import run_program, which
from piewfctl.text import first_line, print_json, print_table, printable

_MARKS = {"ok": "✓", "warning": "!", "error": "✗"}
_NAMES = {"daemon": "Daemon", "pi": "Pi", "node": "Node", "git": "git", "disk": "Disk"}
_MARGIN = 14


def doctor(client: Client, options: Namespace) -> None:
    """Check this machine and, if the daemon works, the project. Print the report, and fail if it has an error."""
    agent = _agent_options(options)
    with ThreadPoolExecutor() as pool:
        programs = pool.submit(check_pi_and_node, os.environ)
        git = pool.submit(check_git, os.environ)
        daemon = check_daemon(os.environ)
        checks = [daemon, *programs.result(), git.result(), check_disk(os.environ)]
    findings = [each.finding for each in checks if each.finding]

    report = None
    if daemon.checkup.status != "error":
        try:
            context = client.context(trusted=options.approve)
            report = client.call(Doctor(agent_options=agent, prompt=options.prompt, context=context))
        except WorkflowError as error:
            findings.append(Finding("error", error.code, error.failure.message))
    has_project, report = report is not None, report or _blank_report()
    report = replace(report, checks=[each.checkup for each in checks], diagnostics=[*findings, *report.diagnostics])

    if options.json:
        print_json(report)
    else:
        print_report(report, has_project=has_project)
    errors = [each for each in report.diagnostics if each.severity == "error"]
    warnings = count(len(report.diagnostics) - len(errors), "warning")
    if errors:
        raise WorkflowError(errors[0].code, f"The doctor found {count(len(errors), 'error')} and {warnings}.")
    if not options.json:
        print(f"No errors, and {warnings}." if report.diagnostics else "No problems found.")


def _agent_options(options: Namespace) -> dict[str, Json] | None:
    if options.agent_options is None:
        return None if options.prompt is None else {}
    if not isinstance(given := read_json("--agent-options", options.agent_options), dict):
        raise WorkflowError(Code.INVALID_METADATA, """--agent-options is a JSON object, such as '{"role": "scout"}'.""")
    return given


def _blank_report() -> Report:
    """Build an empty report, for when the daemon could not examine the project."""
    cwd, agent_folder = Path.cwd(), pi_agent_folder(os.environ)
    policy = ResourcePolicy(str(agent_folder / SETTINGS_FILE), str(cwd / ".pi" / SETTINGS_FILE))
    return Report(str(cwd), str(agent_folder), policy.global_settings_path, policy)


def cleanup(client: Client, options: Namespace) -> None:
    """Delete the old runs that were launched in this folder or, without `--yes`, only list them."""
    days = options.older_than_days
    runs = client.call(Cleanup(older_than_days=days, dry_run=not options.yes, context=client.context()))
    if options.json:
        return print_json(runs)
    verb, deleted = "deleted" if options.yes else "would delete", sum(run.deleted for run in runs)
    rows = [(verb if run.deleted else "kept", run.run_id[:8], run.workflow_name, run.reason or "") for run in runs]
    print_table(rows)
    if not runs:
        return print(f"No run of this folder ended over {count(days, 'day')} ago.")
    advice = " Add --yes to do it." if deleted and not options.yes else ""
    return print(f"{verb.capitalize()} {count(deleted, 'run')}.{advice}")


def print_report(report: Report, *, has_project: bool) -> None:
    """Print the report with its problems last. `has_project` says whether the daemon examined the project."""
    print("Machine")
    print_table([(f"{_MARKS[each.status]} {_NAMES[each.name]}", each.detail) for each in report.checks], indent="  ")
    if has_project:
        _print_project(report)
    if report.agent_inspection:
        _print_agent(report.agent_inspection)
    for finding in sorted(report.diagnostics, key=lambda each: each.severity == "error"):
        _print_finding(finding)
    print(flush=True)


def _print_project(report: Report) -> None:
    policy, settings = report.resource_policy, report.settings
    print("\nProject")
    _print_fact("Folder", _shortened(report.cwd))
    _print_fact("Trust", f"{'trusted' if report.trust.trusted else 'not trusted'}: {report.trust.source}")
    sources = [_shortened(each) for each in dict.fromkeys(report.settings_sources.values())]
    _print_fact("Settings", *sources or ["the defaults"])
    _print_fact("Concurrency", str(settings.concurrency))
    if not (report.active_tools or report.functions):  # Pi could not be queried.
        return
    _print_fact("Model", report.default_model or "none")
    targets = report.alias_targets
    aliases = [f"{each.name} → {targets.get(each.name, _shortened(each.provenance))}" for each in report.model_aliases]
    _print_fact("Aliases", *aliases)
    _print_fact("Tools", _join(_mark_unselected(report.active_tools, policy.selected_tools)))
    _print_fact("Skills", _join(_mark_unselected(report.pi_skills, policy.selected_skills)))
    _print_fact("Extensions", *_extension_lines(_mark_unselected(report.pi_extensions, policy.selected_extensions)))
    _print_fact("Functions", _join(each.name + ("" if each.valid else " (invalid)") for each in report.functions))


def _print_agent(agent: AgentInspection) -> None:
    print("\nAgent")
    _print_fact("Model", f"{agent.model.provider}/{agent.model.model}:{agent.model.thinking}")
    _print_fact("Tools", _join(agent.tools))
    _print_fact("Skills", _join(agent.resources.skills))
    _print_fact("Extensions", *_extension_lines(agent.resources.extensions))
    _print_fact("Context", _join(agent.resources.context_files))
    _print_fact("Setup hooks", _join(agent.setup.hooks))
    for heading, text in ("System prompt", agent.system_prompt.text), ("Task", agent.system_prompt.expanded_probe):
        print(f"\n{heading}")
        print(textwrap.indent(printable(text.strip(), keep="\n\t"), "  │ ", lambda _: True))


def _print_finding(finding: Finding) -> None:
    print()
    print(printable(f"{_MARKS[finding.severity]} {finding.code}  {_shortened(finding.source or '')}".rstrip()))
    for text in filter(None, [finding.message, finding.hint]):
        for line in text.splitlines():
            print(_wrap(line, "  ", "  "))


def _mark_unselected(offered: list[str], selected: list[str]) -> list[str]:
    return [name if name in selected else f"{name} (off)" for name in offered]


def _extension_lines(names: list[str]) -> list[str]:
    builtins = [name for name in names if name.startswith("builtin:")]
    files = [_shortened(name) for name in names if name not in builtins]
    return [*files, _join(builtins)] if builtins else files


def _shortened(path: str) -> str:
    home = f"{Path.home()}/"
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path


def _join(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _print_fact(name: str, *lines: str) -> None:
    for index, line in enumerate(lines or ["none"]):
        print(_wrap(line, f"  {'' if index else name}".ljust(_MARGIN + 1), " " * (_MARGIN + 1)))


def _wrap(text: str, first: str, rest: str) -> str:
    """Indent a line, wrapping it only on a terminal so that piped output can be searched."""
    width = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))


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
        is_private = Path(path).parent == locations.pi_install_folder(env) / "bin"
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
        return CheckResult("node", "not on PATH, and Pi does not need it")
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

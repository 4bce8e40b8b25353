"""The `doctor` and `doctor cleanup` commands, and the doctor's printed report."""

import os
import shutil
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.doctor import AgentInspection, Finding, Report, ResourcePolicy
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import count
from piewf_protocol.locations import SETTINGS_FILE, pi_agent_folder
from piewf_protocol.methods import Cleanup, Doctor
from piewfctl import machine_checks
from piewfctl.client import Client
from piewfctl.parameters import read_json
from piewfctl.text import print_json, print_table, printable

_MARKS = {"ok": "✓", "warning": "!", "error": "✗"}
_NAMES = {"daemon": "Daemon", "pi": "Pi", "node": "Node", "git": "git", "disk": "Disk"}
_MARGIN = 14


def doctor(client: Client, options: Namespace) -> None:
    """Check this machine and, if the daemon works, the project. Print the report, and fail if it has an error."""
    agent = _agent_options(options)
    with ThreadPoolExecutor() as pool:
        programs = pool.submit(machine_checks.check_pi_and_node, os.environ)
        git = pool.submit(machine_checks.check_git, os.environ)
        daemon = machine_checks.check_daemon(os.environ)
        checks = [daemon, *programs.result(), git.result(), machine_checks.check_disk(os.environ)]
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

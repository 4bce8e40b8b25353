"""The report for a person. What is wrong comes last, where the eye rests."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from piewf_protocol.doctor import AgentInspection, Finding, Report
from piewfctl.text import print_table, printable

_MARKS = {"ok": "✓", "warning": "!", "error": "✗"}
_NAMES = {"daemon": "Daemon", "pi": "Pi", "node": "Node", "git": "git", "disk": "Disk"}
_MARGIN = 14


def print_report(report: Report, *, examined: bool) -> None:
    """`examined` says whether the daemon had a look at the project."""
    print("Machine")
    print_table([(f"{_MARKS[each.status]} {_NAMES[each.name]}", each.detail) for each in report.checks], indent="  ")
    if examined:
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
    _print_fact(
        "Settings", *[_shortened(each) for each in dict.fromkeys(report.settings_sources.values())] or ["the defaults"]
    )
    _print_fact("Concurrency", str(settings.concurrency))
    if not (report.active_tools or report.functions):  # Pi could not say
        return
    _print_fact("Model", report.default_model or "none")
    targets = report.alias_targets
    _print_fact(
        "Aliases",
        *(f"{each.name} → {targets.get(each.name, _shortened(each.provenance))}" for each in report.model_aliases),
    )
    _print_fact("Tools", _listed(_marked(report.active_tools, policy.selected_tools)))
    _print_fact("Skills", _listed(_marked(report.pi_skills, policy.selected_skills)))
    _print_fact("Extensions", *_extensions(_marked(report.pi_extensions, policy.selected_extensions)))
    _print_fact("Functions", _listed(each.name + ("" if each.valid else " (invalid)") for each in report.functions))


def _print_agent(agent: AgentInspection) -> None:
    print("\nAgent")
    _print_fact("Model", f"{agent.model.provider}/{agent.model.model}:{agent.model.thinking}")
    _print_fact("Tools", _listed(agent.tools))
    _print_fact("Skills", _listed(agent.resources.skills))
    _print_fact("Extensions", *_extensions(agent.resources.extensions))
    _print_fact("Context", _listed(agent.resources.context_files))
    _print_fact("Setup hooks", _listed(agent.setup.hooks))
    for heading, text in ("System prompt", agent.system_prompt.text), ("Task", agent.system_prompt.expanded_probe):
        print(f"\n{heading}")
        print(textwrap.indent(printable(text.strip(), keep="\n\t"), "  │ ", lambda _: True))


def _print_finding(finding: Finding) -> None:
    print()
    print(printable(f"{_MARKS[finding.severity]} {finding.code}  {_shortened(finding.source or '')}".rstrip()))
    for text in filter(None, [finding.message, finding.hint]):
        for line in text.splitlines():
            print(_filled(line, "  ", "  "))


def _marked(offered: list[str], selected: list[str]) -> list[str]:
    return [name if name in selected else f"{name} (off)" for name in offered]


def _extensions(names: list[str]) -> list[str]:
    builtins = [name for name in names if name.startswith("builtin:")]
    return [_shortened(name) for name in names if name not in builtins] + [_listed(builtins)] * bool(builtins)


def _shortened(path: str) -> str:
    home = f"{Path.home()}/"
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _print_fact(name: str, *lines: str) -> None:
    for index, line in enumerate(lines or ["none"]):
        print(_filled(line, f"  {'' if index else name}".ljust(_MARGIN + 1), " " * (_MARGIN + 1)))


def _filled(text: str, first: str, rest: str) -> str:
    """Only a terminal's lines are wrapped, so that a pipe's can be searched."""
    width = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))

"""`doctor`. It checks the machine itself, and asks the daemon about the project if there is one to ask."""

import os
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.doctor import Finding, Report, ResourcePolicy
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import SETTINGS_FILE, pi_agent_folder
from piewf_protocol.methods import Doctor
from piewfctl.client import Client
from piewfctl.doctor import machine
from piewfctl.doctor.display import print_report
from piewfctl.parameters import read_json
from piewfctl.text import count, print_json


def doctor(options: Namespace) -> None:
    agent = _agent_options(options)
    with ThreadPoolExecutor() as pool:
        programs, git = pool.submit(machine.check_pi_and_node, os.environ), pool.submit(machine.check_git, os.environ)
        daemon = machine.check_daemon(os.environ)
        verdicts = [daemon, *programs.result(), git.result(), machine.check_disk(os.environ)]
    findings = [each.finding for each in verdicts if each.finding]

    report = None
    if daemon.checkup.status != "error":
        try:
            with Client() as client:
                context = client.context(trusted=options.approve)
                report = client.call(Doctor(agent_options=agent, prompt=options.prompt, context=context))
        except WorkflowError as error:
            findings.append(Finding("error", error.code, error.failure.message))
    examined, report = report is not None, report or _blank_report()
    report = replace(report, checks=[each.checkup for each in verdicts], diagnostics=[*findings, *report.diagnostics])

    if options.json:
        print_json(report)
    else:
        print_report(report, examined=examined)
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
    cwd, agent_folder = Path.cwd(), pi_agent_folder(os.environ)
    policy = ResourcePolicy(str(agent_folder / SETTINGS_FILE), str(cwd / ".pi" / SETTINGS_FILE))
    return Report(str(cwd), str(agent_folder), policy.global_settings_path, policy)

"""All that can be found wrong with a workflow before anything is paid for. `check` reports it; a launch obeys it."""

from dataclasses import dataclass, field
from functools import partial

import anyio

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.settings import Settings
from piewfd.operations.agent.catalog import Catalog
from piewfd.operations.agent.options import agent_options, likely_typos
from piewfd.operations.agent.outfit import Outfitter
from piewfd.operations.shell import shell_options
from piewfd.programs.program import LiteralCall, Outline
from piewfd.runs.launcher import Launcher
from piewfd.runs.services import Services
from piewfd.settings import files
from piewfd.system.secrets import conceal


@dataclass
class Findings:
    outline: Outline
    catalog: Catalog
    trusted: bool | None
    model: str | None
    settings: Settings = field(default_factory=Settings)
    errors: list[Failure] = field(default_factory=list)
    warnings: dict[str, int | None] = field(default_factory=dict)
    """Each with its line, if it has one."""

    def warn(self, message: str, line: int | None = None) -> None:
        self.warnings.setdefault(message, line)


async def preflight(source: str, launcher: Launcher, services: Services) -> Findings:
    outline = await services.workers.outline(source)
    catalog = Catalog(services.hosts, launcher.cwd, launcher.env, launcher.trusted)
    findings = Findings(outline, catalog, launcher.trusted, launcher.model, errors=list(outline.problems))
    if not findings.errors:
        try:
            await _examine(findings, launcher)
        except WorkflowError as error:
            findings.errors.append(conceal(error.failure, launcher.env))
    return findings


async def _examine(findings: Findings, launcher: Launcher) -> None:
    has_agents = "agent" in findings.outline.kinds
    if launcher.trusted is None:
        await _decide_trust(findings, has_agents)
    load = partial(files.load, launcher.cwd, launcher.env, trusted=bool(findings.trusted))
    findings.settings = await anyio.to_thread.run_sync(load)
    outfitter = Outfitter(findings.catalog, findings.settings, launcher.model, findings.warn)
    if has_agents:
        survey = await outfitter.survey()
        findings.model = launcher.model or survey.default_model
    for call in findings.outline.calls:
        try:
            await _examine_call(call, outfitter, findings)
        except WorkflowError as error:
            findings.errors.append(Failure(error.code, error.failure.message, call.line))


async def _decide_trust(findings: Findings, has_agents: bool) -> None:
    """Pi decides, and is asked only if it matters: a workflow of shell commands must run without it."""
    project_file = files.project_file(findings.catalog.cwd)
    has_settings = await anyio.Path(project_file).exists()
    if not has_agents and not has_settings:
        return
    try:
        findings.trusted = (await findings.catalog.discover()).trusted
    except WorkflowError as error:
        if has_agents or error.code != Code.PI_UNAVAILABLE:
            raise
        findings.trusted = False
    if has_settings and not findings.trusted:
        findings.warn(f"{project_file} is ignored, since Pi does not trust the project. `--approve` trusts it.")


async def _examine_call(call: LiteralCall, outfitter: Outfitter, findings: Findings) -> None:
    if call.kind == "shell":
        shell_options(call.options)
    elif call.kind == "agent":
        options = agent_options(call.options)
        for typo in likely_typos(call.options):
            findings.warn(typo, call.line)
        if options.model or call.complete:
            await outfitter.model(options)
        # A computed option could turn on an extension that the settings turn off, and its tools with it.
        if call.complete or "extensions" in call.options or not await outfitter.holds_back_extensions():
            await outfitter.equipment(options)

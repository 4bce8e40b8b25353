"""Runs the checks of a launch one by one. Where a launch would stop, this records a finding and continues."""

import dataclasses
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol import doctor
from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry, RoleEntry
from piewf_protocol.doctor import Finding, Report, ResourcePolicy, Selectors, Severity
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.host import Discovered, RegistrySnapshot
from piewf_protocol.locations import pi_agent_folder
from piewf_protocol.methods import Doctor
from piewf_protocol.settings import Settings
from piewfd.engine.launch.context import Caller, LaunchContext, alias_entries, resolve_settings
from piewfd.engine.launch.preflight import call_of, examine
from piewfd.engine.services import Services
from piewfd.harnesses.harness import HookFailed
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.pi.harness import inspect_setup
from piewfd.harnesses.preparation.hooks import BUNDLED_EXTENSIONS
from piewfd.settings import files, models, selectors
from piewfd.settings.models import HOW_TO_GET_A_MODEL
from piewfd.settings.schema import validator
from piewfd.system.secrets import redact

_RETIRED_KEY = "disabledAgentResources"
_PROBE = "Describe your task."


class Examination:
    """Collects the findings for one `doctor` request."""

    def __init__(self, caller: Caller, services: Services) -> None:
        self._caller, self._harness = caller, services.harness
        self._catalog = self._harness.catalog(caller.cwd, caller.env, caller.trusted, caller.extensions)
        self._files = str(Path(caller.cwd, files.global_file(caller.env))), str(files.project_file(caller.cwd))
        self._findings: list[Finding] = []

    async def report(self, request: Doctor) -> Report:
        """Run all the checks, and return the report with secrets redacted."""
        found = await self._discover()
        trusted = found.trusted if found else bool(self._caller.trusted)
        settings = await self._settings(trusted)
        report = Report(
            cwd=self._caller.cwd,
            agent_dir=str(pi_agent_folder(self._caller.env)),
            settings_path=self._files[0],
            resource_policy=_written_policy(settings, *self._files, trusted=trusted),
            settings=replace(settings, layers=[]),
            settings_sources=settings.sources,
            model_aliases=alias_entries(settings, [], self._caller.cwd),
            alias_targets=settings.model_aliases,
        )
        if found:
            trust = doctor.Trust(found.trust_required, found.trusted, found.trust_source)
            config = RunConfig(settings, self._caller.choices(), trusted, self._caller.model)
            context = LaunchContext(config, self._harness, self._catalog)
            report = replace(report, trust=trust, pi_extensions=found.extensions)
            report = await self._examine_registry(report, context, request)
        redacted = [replace(each, message=redact(each.message, self._caller.env)) for each in self._findings]
        return replace(report, diagnostics=redacted)

    async def _discover(self) -> Discovered | None:
        try:
            found = await self._catalog.discover()
        except WorkflowError as error:
            self._add("error", "PI_DISCOVERY", f"Pi could not be asked what it offers. {error.failure.message}")
            return None
        if not found.trusted and (found.trust_required or await anyio.Path(self._files[1]).exists()):
            message = "The project is not trusted, so its settings, extensions, skills and roles are left out."
            self._add("warning", "PROJECT_UNTRUSTED", message, self._caller.cwd, "Trust it in Pi, or add --approve.")
        return found

    async def _settings(self, trusted: bool) -> Settings:
        """Load the settings files up to the first invalid one."""
        settings = Settings()
        for file, with_project in zip(self._files, [False, True] if trusted else [False], strict=False):
            load = partial(files.load, self._caller.cwd, self._caller.env, trusted=with_project)
            try:
                settings = await anyio.to_thread.run_sync(load)
            except WorkflowError as error:
                self._add_settings_findings(error.failure.message.removeprefix(f"{file}: "), file)
                break
        return settings

    def _add_settings_findings(self, error: str, file: str) -> None:
        self._add("error", "SETTINGS_INVALID", error[0].upper() + error[1:], file)
        if _RETIRED_KEY in error:
            message = f"In {_RETIRED_KEY} a pattern turned things off. In a selector it turns them on, and `!` off."
            hint = "Move each pattern to `skills`, `extensions` or `tools`, and add or drop its `!`."
            self._add("error", "AGENT_RESOURCE_SELECTOR_MIGRATION", message, f"{file}.{_RETIRED_KEY}", hint)

    async def _examine_registry(self, report: Report, context: LaunchContext, request: Doctor) -> Report:
        try:
            snapshot = await context.resolver.snapshot()
        except WorkflowError as error:
            self._add("error", "PI_DISCOVERY", error.failure.message)
            return report
        self._add_problems(snapshot)
        context.config = replace(context.config, model=context.config.model or snapshot.default_model)
        try:
            context.config = replace(context.config, dynamic_aliases=await resolve_settings(context.resolver))
        except WorkflowError as error:
            code = "SETTINGS_INVALID" if error.code == Code.INVALID_SETTINGS else "MODEL_INVALID"
            self._add("error", code, error.failure.message)
        for role in snapshot.registered.roles:
            if not role.bundled:
                await self._check_role(role.entry, context)

        settings = context.config.settings
        applied = _apply_policy(report.resource_policy, snapshot, report.pi_extensions)
        self._findings += [*_selector_findings(applied, snapshot), *_alias_findings(settings, snapshot.models)]
        report = replace(
            report,
            resource_policy=applied,
            default_model=context.config.model,
            active_tools=snapshot.tools,
            pi_skills=[skill.name for skill in snapshot.skills],
            functions=[await self._health_of(each) for each in snapshot.registered.functions],
            model_aliases=alias_entries(settings, snapshot.registered.aliases, self._caller.cwd),
            alias_targets=context.config.dynamic_aliases | settings.model_aliases,
        )
        if request.agent_options is None:
            return report
        inspection, findings = await _inspect_agent(request.agent_options, request.prompt, context, applied)
        self._findings += findings
        return report if inspection is None else replace(report, agent_inspection=inspection)

    def _add_problems(self, snapshot: RegistrySnapshot) -> None:
        for problem in dict.fromkeys(snapshot.problems):
            match problem.kind:
                case "roles":
                    self._add("error", "ROLE_INVALID", problem.message, hint="No role can be used until that is fixed.")
                case "extension":
                    hint = "Fix the extension, or turn it off in Pi."
                    self._add("error", "EXTENSION_LOAD", problem.message, problem.source, hint)
                case "settings":
                    self._add("error", "PI_DISCOVERY", problem.message, problem.source)
                case "prompt":
                    self._add("error", "SYSTEM_PROMPT_INVALID", problem.message)
                case "model":
                    self._add("warning", "MODEL_UNAVAILABLE", problem.message, hint="Use /login or /model in Pi.")
                case "other":
                    self._add("warning", "PI_DISCOVERY", str(problem))
        if not snapshot.models:
            self._add("warning", "MODEL_UNAVAILABLE", "Pi has no model with credentials.", hint=HOW_TO_GET_A_MODEL)

    async def _check_role(self, role: RoleEntry, context: LaunchContext) -> None:
        """Validate a role as a launch would. Errors that would stop every agent are reported elsewhere."""
        trial = dataclasses.replace(context, warnings=dict(context.warnings), has_agents=True)
        try:
            await examine(call_of(role.name), trial)
        except WorkflowError as error:
            if error.code == Code.UNKNOWN_MODEL and role.model:
                self._add("warning", "MODEL_UNAVAILABLE", error.failure.message, role.file)
            elif error.code == Code.INVALID_METADATA:
                self._add("error", "ROLE_INVALID", error.failure.message, role.file)
        for warning in trial.warnings:
            if warning not in context.warnings:
                self._add("warning", "ROLE_INEFFECTIVE", warning, role.file)

    async def _health_of(self, function: FunctionEntry) -> doctor.FunctionHealth:
        before = len(self._findings)
        for side, schema in ("input", function.input), ("output", function.output):
            try:
                await anyio.to_thread.run_sync(validator, schema, f"The {side} of {function.name}")
            except WorkflowError as error:
                self._add("error", "FUNCTION_INVALID", error.failure.message, function.file)
        return doctor.FunctionHealth(function.name, function.description, valid=len(self._findings) == before)

    def _add(
        self, severity: Severity, code: str, message: str, source: str | None = None, hint: str | None = None
    ) -> None:
        self._findings.append(Finding(severity, code, message, source, hint))


async def _inspect_agent(
    written: dict[str, Json], prompt: str | None, context: LaunchContext, policy: ResourcePolicy
) -> tuple[doctor.AgentInspection | None, list[Finding]]:
    """Return the agent that these options make, or None if they make none, and the findings about it."""
    resolver, known, probe = context.resolver, set(context.warnings), prompt or _PROBE
    try:
        config = await resolver.resolve(written, mode="inspection")
        request = (await resolver.session_request(config.resources))(
            cwd=context.catalog.cwd,
            env=dict(context.catalog.env),
            session_file=os.devnull,
            prompt=probe,
            notes=[],
            model=config.model,
            thinking=config.thinking,
            output_schema=agent_options(written).schema,
        )
        seen = await inspect_setup(request, written, config.resources, resolver)
    except WorkflowError as error:
        code = "AGENT_SETUP_HOOK" if isinstance(error, HookFailed) else "AGENT_INSPECTION"
        return None, [Finding("error", code, str(error))]

    warnings = [*(each for each in context.warnings if each not in known), *seen.warnings]
    findings = [Finding("warning", "AGENT_INSPECTION", each) for each in warnings]
    options, (provider, _, model) = agent_options(written), seen.model.partition("/")
    resources = doctor.ResourceSummary(
        skills=[skill.name for skill in seen.skills],
        extensions=seen.extensions,
        tools=seen.tools,
        context_files=list(config.resources.context_files),
        selector_sources=policy.selector_sources
        | {"call": Selectors(options.skills, options.extensions, options.tools)},
    )
    inspection = doctor.AgentInspection(
        model=doctor.AgentModel(provider, model, seen.thinking),
        tools=seen.tools,
        resources=resources,
        system_prompt=doctor.AgentPrompt(probe, seen.prompt, seen.system_prompt),
        setup=doctor.AgentSetup(seen.hooks, findings),
        settings=config.resources.settings,
    )
    return inspection, findings


def _written_policy(settings: Settings, global_file: str, project_file: str, *, trusted: bool) -> ResourcePolicy:
    """Return the selectors of each settings file, and their combination."""
    layers = {"global": Selectors(), "project": Selectors()}
    layers |= {each.source: Selectors(each.skills, each.extensions, each.tools) for each in settings.layers}
    effective = Selectors(settings.skills, settings.extensions, settings.tools)
    return ResourcePolicy(global_file, project_file, trusted, effective, layers)


def _apply_policy(policy: ResourcePolicy, snapshot: RegistrySnapshot, extensions: list[str]) -> ResourcePolicy:
    """Add what the selectors select, and which of them match nothing."""
    wanted, skills = policy.effective, [skill.name for skill in snapshot.skills]
    return replace(
        policy,
        selected_skills=selectors.select(skills, wanted.skills),
        selected_extensions=selectors.select(extensions, wanted.extensions),
        selected_tools=selectors.select(snapshot.tools, wanted.tools, snapshot.optional_tools),
        unmatched_skills=_unmatched(wanted.skills, skills),
        unmatched_extensions=_unmatched(wanted.extensions, [*extensions, *BUNDLED_EXTENSIONS]),
        unmatched_tools=_unmatched(wanted.tools, [*snapshot.tools, *snapshot.optional_tools]),
    )


def _unmatched(written: list[str], candidates: list[str]) -> list[str]:
    """Return the selectors that match nothing. A lone `*` is never a mistake."""
    patterns = {selector: selector.removeprefix("!") for selector in written}
    return [each for each, it in patterns.items() if it != "*" and not selectors.select(candidates, ["!*", it])]


def _selector_findings(policy: ResourcePolicy, snapshot: RegistrySnapshot) -> Iterator[Finding]:
    paths = {"global": policy.global_settings_path, "project": policy.project_settings_path}
    earlier: list[str] = []
    for layer, written in policy.selector_sources.items():
        for kind in ("skills", "extensions", "tools"):
            for selector in getattr(written, kind):
                if selector in getattr(policy, f"unmatched_{kind}"):
                    message = f"The selector {selector!r} matches none of Pi's {kind}."
                    yield Finding("warning", "AGENT_RESOURCE_UNMATCHED", message, f"{paths[layer]}.{kind}")
        already_on = selectors.select(snapshot.tools, earlier, snapshot.optional_tools)
        if selectors.is_ineffective_allow_list(written.tools, already_on):
            message = "A `tools` list that only names tools restricts nothing, since each starts out on."
            hint = 'To allow only those, begin it with "!*".'
            yield Finding("warning", "AGENT_RESOURCE_TOOL_SELECTOR_ALLOWLIST", message, f"{paths[layer]}.tools", hint)
        earlier += written.tools


def _alias_findings(settings: Settings, available: Collection[str]) -> Iterator[Finding]:
    """Yield a finding for each alias that leads to no usable model."""
    source = f"{settings.sources.get('modelAliases')}.modelAliases"
    for alias in settings.model_aliases:
        name = models.follow_aliases(alias, settings.model_aliases).name
        if name in available:
            continue
        if name.rpartition(":")[0] in available:
            message, hint = f"The alias {alias!r} leads to {name!r}.", f"The levels are {', '.join(models.LEVELS)}."
            yield Finding("error", "MODEL_INVALID", f"{message} Its suffix is not a thinking level.", source, hint)
        else:
            message = f"The alias {alias!r} leads to {name!r}, which is unknown or has no credentials."
            yield Finding("warning", "MODEL_UNAVAILABLE", message, source, "`pi --list-models` shows those that work.")

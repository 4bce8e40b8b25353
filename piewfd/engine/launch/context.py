"""What a run will work under: the project's trust, the settings and the default model, as they are now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio
import msgspec

from piewf_protocol.catalog import AliasEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Choices, RunConfig
from piewf_protocol.host import Consult, Done
from piewf_protocol.methods import Start
from piewf_protocol.settings import Settings
from piewfd.engine.launch.caller import Caller
from piewfd.engine.program import Outline
from piewfd.engine.services import Services
from piewfd.harnesses.pi.catalog import Catalog
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.settings import files, models
from piewfd.system.secrets import redact

WOULD_REFUSE = "A real run would be refused. "

_NEED_TRUST = (".pi", ".agents", ".claude")


@dataclass
class LaunchContext:
    """A footing with what was learnt on the way to it, and the environment, which is never stored with it."""

    config: RunConfig
    catalog: Catalog
    warnings: dict[str, int | None] = field(default_factory=dict)
    """Each with its line, if it has one."""
    has_agents: bool = False
    functions: list[str] = field(default_factory=list)
    """The registered ones that the program names. They count as having agents."""
    is_dry: bool = False
    names_queues: bool = False
    """Whether a call says `on`."""

    def warn(self, message: str, line: int | None = None) -> None:
        self.warnings.setdefault(redact(message, self.catalog.env), line)

    @contextmanager
    def excusing_models(self, line: int | None = None) -> Iterator[None]:
        """A dry run needs no model, so the lack of one is only a warning."""
        try:
            yield
        except WorkflowError as error:
            if not self.is_dry or error.code != Code.UNKNOWN_MODEL:
                raise
            self.warn(f"{WOULD_REFUSE}{error.failure.message}", line)

    @property
    def resolver(self) -> AgentConfigResolver:
        return AgentConfigResolver(self.catalog, self.config, self.warn)

    def for_start(self, request: Start, earlier: RunConfig | None = None) -> RunConfig:
        was_foreground = earlier is not None and earlier.launch_mode == "foreground"
        foreground = was_foreground if request.foreground is None else request.foreground
        mode = "foreground" if foreground else "background"
        return msgspec.structs.replace(self.config, launch_mode=mode, auto_approve=request.auto_approve)

    async def require(self, resources: bytes, path: str) -> None:
        """An agent that was prepared earlier keeps its tools and extensions, so they must still be there."""
        if lost := await self.resolver.lost(msgspec.json.decode(resources, type=AgentResources)):
            raise WorkflowError(
                Code.RESUME_INCOMPATIBLE,
                f"The agent {path} had {', '.join(lost)}, which Pi no longer offers. "
                "Restore that, or retry the run with --rerun for this agent.",
            )


async def launch_context(
    caller: Caller, choices: Choices, services: Services, *, has_agents: bool, is_dry: bool = False
) -> LaunchContext:
    """A dry run asks Pi if there is one, so that it finds the mistakes and the models that a real run would."""
    try:
        context = await read_context(caller, choices, services, has_agents=has_agents)
    except WorkflowError as error:
        if not is_dry or error.code != Code.PI_UNAVAILABLE:
            raise
        context = await read_context(caller, choices, services, has_agents=False)
        context.warn(f"{WOULD_REFUSE}{error.failure.message}")
    context.is_dry = is_dry
    if context.has_agents:
        with context.excusing_models():
            context.config = msgspec.structs.replace(context.config, dynamic_aliases=await consult(context.resolver))
    return context


async def read_context(caller: Caller, choices: Choices, services: Services, *, has_agents: bool) -> LaunchContext:
    """Short of running any validator or resolver."""
    catalog = Catalog(services.hosts, caller.cwd, caller.env, choices.trusted, choices.extensions)
    project_file = files.project_file(caller.cwd)
    has_settings = await anyio.Path(project_file).exists()
    trusted, is_moot = choices.trusted, False
    # Pi decides, and is asked only if it matters: a workflow of shell commands must run without it.
    is_for_workers = choices.on and any([await anyio.Path(caller.cwd, each).exists() for each in _NEED_TRUST])
    if trusted is None and (has_agents or has_settings or is_for_workers):
        try:
            found = await catalog.discover()
            trusted, is_moot = found.trusted, not found.trust_required
        except WorkflowError as error:
            if has_agents or error.code != Code.PI_UNAVAILABLE:
                raise
            trusted = False

    settings = await anyio.to_thread.run_sync(partial(files.load, caller.cwd, caller.env, trusted=bool(trusted)))
    settings = msgspec.structs.replace(settings, concurrency=choices.concurrency or settings.concurrency)
    if brought := [path for path in choices.extensions if not path.startswith("!")]:  # whatever the files select
        settings = msgspec.structs.replace(settings, extensions=[*settings.extensions, *brought])
    config = RunConfig(settings, choices, trusted, choices.model, trust_is_moot=is_moot)
    context = LaunchContext(config, catalog, has_agents=has_agents)
    if has_settings and not trusted and choices.trusted is None:
        context.warn(f"{project_file} is ignored, since Pi does not trust the project. `--approve` trusts it.")
    if has_agents:
        survey = await context.resolver.survey()
        model = choices.model or survey.default_model
        context.config = msgspec.structs.replace(
            context.config, model=model, pi_version=survey.pi_version, extended=survey.registered.custom
        )
    return context


async def consult(resolver: AgentConfigResolver) -> dict[str, str]:
    """Has extensions judge the settings, and gives their aliases. Each must lead to a model, even if it is unused."""
    settings, default, survey = resolver.settings, resolver.config.model, await resolver.survey()
    due = {each.name: each.provenance for each in survey.registered.aliases if each.name not in settings.model_aliases}
    if not due and not survey.registered.validates_settings:
        return {}
    order = Consult(await resolver.project(), settings.layers, settings.extension_settings, list(due), default)
    aliases: dict[str, str] = (await resolver.catalog.ask(order, Done)).value
    for name, file in due.items():
        try:
            models.resolve(name, settings, default, survey.models, aliases)
        except WorkflowError as error:
            message = f"The alias {name!r}, of {file}, gave {aliases[name]!r}. {error.failure.message}"
            raise WorkflowError(error.code, message) from None
    return aliases


def alias_entries(settings: Settings, dynamic: list[AliasEntry], cwd: str) -> list[AliasEntry]:
    """An alias in the settings hides an extension's of the same name."""
    is_projects = settings.sources.get("modelAliases") == str(files.project_file(cwd))
    provenance = "trusted project settings" if is_projects else "global settings"
    entries = {each.name: each for each in dynamic}
    entries |= {name: AliasEntry(name, "static", provenance) for name in settings.model_aliases}
    return [entries[name] for name in sorted(entries)]


async def script_context(
    outline: Outline, caller: Caller, choices: Choices, services: Services, *, is_dry: bool
) -> LaunchContext:
    """Only Pi can tell whether a name that the script does not define is a function's."""
    has_agents = "agent" in outline.kinds and not choices.on
    agents = [call for call in outline.calls if call.kind == "agent"]
    all_are_remote = bool(agents) and all(call.names_queue for call in agents)
    try:
        needs_pi = has_agents or bool(outline.undefined_names)
        context = await launch_context(caller, choices, services, has_agents=needs_pi, is_dry=is_dry)
    except WorkflowError as error:
        if (has_agents and not all_are_remote) or error.code != Code.PI_UNAVAILABLE:
            raise
        context = await launch_context(caller, choices, services, has_agents=False)
    registered = (await context.resolver.survey()).registered.functions if context.has_agents else []
    context.functions = [each.name for each in registered if each.name in outline.undefined_names]
    context.has_agents &= has_agents or bool(context.functions)
    for name, line in outline.undefined_names.items():
        if line and name not in context.functions:
            context.warn(f"{name} is not defined, and no extension registers a function of that name.", line)
    return context


def compare(earlier: RunConfig, context: LaunchContext) -> None:
    """For a retry or a resume."""
    if earlier.relies_on_trust and context.config.trusted is False:
        raise WorkflowError(
            Code.RESUME_INCOMPATIBLE,
            "The run was launched in a trusted project, which is not trusted now. `--approve` trusts it.",
        )
    was, now = (each.dynamic_aliases | each.settings.model_aliases for each in (earlier, context.config))
    if was != now:
        context.warn(
            "The model aliases have changed. An agent that had already started keeps its model, "
            "unless a retry names it with --rerun."
        )

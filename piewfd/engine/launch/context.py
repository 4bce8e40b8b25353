"""Who launches a run, and what it will work under: the project's trust, the settings and the default model.

A recovered run is trusted only if it was before, and its project still is.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.catalog import AliasEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Choices, RunConfig
from piewf_protocol.host import Discovered, Done, ResolveSettings
from piewf_protocol.locations import Environment
from piewf_protocol.methods import Start
from piewf_protocol.settings import SessionTools, Settings
from piewfd.engine.services import Services
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.harness import Harness
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.state import RunState
from piewfd.operations.context import Interrupted
from piewfd.settings import files, models
from piewfd.system.secrets import redact


@dataclass(frozen=True)
class Caller:
    """Who launches, retries or resumes a run. A run uses its caller's folder and environment, never the daemon's."""

    cwd: str
    env: Mapping[str, str] = field(repr=False)
    session_id: str | None = None
    trusted: bool | None = None
    model: str | None = None
    tools: SessionTools | None = None
    extensions: list[str] = field(default_factory=list)

    def choices(self, earlier: Choices = Choices()) -> Choices:  # noqa: B008 - it is immutable
        """Return the earlier choices, with those that this caller makes in their place."""
        trusted = earlier.trusted if self.trusted is None else self.trusted
        model, tools = self.model or earlier.model, self.tools or earlier.tools
        extensions = self.extensions or earlier.extensions
        return replace(earlier, trusted=trusted, model=model, tools=tools, extensions=extensions)


WOULD_REFUSE = "A real run would be refused. "

_NEED_TRUST = (".pi", ".agents", ".claude")


@dataclass
class LaunchContext:
    """A run's configuration, with the catalog that it came from and the warnings so far. Only `config` is stored."""

    config: RunConfig
    harness: Harness
    catalog: Catalog
    warnings: dict[str, int | None] = field(default_factory=dict)
    """The line of each warning, if it has one."""
    has_agents: bool = False
    functions: list[str] = field(default_factory=list)
    """The registered functions that the program names. A program with any counts as having agents."""
    is_dry: bool = False
    names_queues: bool = False
    """Whether any call has the option `on`."""

    def warn(self, message: str, line: int | None = None) -> None:
        self.warnings.setdefault(redact(message, self.catalog.env), line)

    @contextmanager
    def allowing_missing_models(self, line: int | None = None) -> Iterator[None]:
        """In a dry run, turn UNKNOWN_MODEL into a warning, since no model is asked."""
        try:
            yield
        except WorkflowError as error:
            if not self.is_dry or error.code != Code.UNKNOWN_MODEL:
                raise
            self.warn(f"{WOULD_REFUSE}{error.failure.message}", line)

    @property
    def resolver(self) -> AgentConfigResolver:
        return AgentConfigResolver(self.catalog, self.config, self.warn)

    def config_for_start(self, request: Start, earlier: RunConfig | None = None) -> RunConfig:
        """Return the configuration with the request's launch mode and its choice about approvals."""
        was_foreground = earlier is not None and earlier.launch_mode == "foreground"
        foreground = was_foreground if request.foreground is None else request.foreground
        mode = "foreground" if foreground else "background"
        return replace(self.config, launch_mode=mode, auto_approve=request.auto_approve)

    async def require_resources(self, resources: bytes, path: str) -> None:
        """Refuse to continue an agent whose logged tools or extensions are no longer offered."""
        if lost := await self.resolver.missing_resources(msgspec.json.decode(resources, type=AgentResources)):
            raise WorkflowError(
                Code.RESUME_INCOMPATIBLE,
                f"The agent {path} had {', '.join(lost)}, which Pi no longer offers. "
                "Restore that, or retry the run with --rerun for this agent.",
            )


async def launch_context(
    caller: Caller, choices: Choices, services: Services, *, has_agents: bool, is_dry: bool = False
) -> LaunchContext:
    """Read the context, and run the extensions' validators and aliases. A dry run only warns if Pi is missing."""
    try:
        context = await read_context(caller, choices, services, has_agents=has_agents)
    except WorkflowError as error:
        if not is_dry or error.code != Code.PI_UNAVAILABLE:
            raise
        context = await read_context(caller, choices, services, has_agents=False)
        context.warn(f"{WOULD_REFUSE}{error.failure.message}")
    context.is_dry = is_dry
    if context.has_agents:
        with context.allowing_missing_models():
            context.config = replace(context.config, dynamic_aliases=await resolve_settings(context.resolver))
    return context


async def read_context(caller: Caller, choices: Choices, services: Services, *, has_agents: bool) -> LaunchContext:
    """Read the trust, settings and default model, without running the extensions' validators or aliases."""
    catalog = services.harness.catalog(caller.cwd, caller.env, choices.trusted, choices.extensions)
    project_file = files.project_file(caller.cwd)
    has_settings = await anyio.Path(project_file).exists()
    trusted, is_moot = choices.trusted, False
    # The harness is asked only if trust matters, because a workflow of shell commands must run without Pi.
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
    settings = replace(settings, concurrency=choices.concurrency or settings.concurrency)
    if extra := [path for path in choices.extensions if not path.startswith("!")]:  # No selector removes these.
        settings = replace(settings, extensions=[*settings.extensions, *extra])
    config = RunConfig(settings, choices, trusted, choices.model, trust_is_moot=is_moot)
    context = LaunchContext(config, services.harness, catalog, has_agents=has_agents)
    if has_settings and not trusted and choices.trusted is None:
        context.warn(f"{project_file} is ignored, since Pi does not trust the project. `--approve` trusts it.")
    if has_agents:
        snapshot = await context.resolver.snapshot()
        model = choices.model or snapshot.default_model
        context.config = replace(
            context.config, model=model, pi_version=snapshot.pi_version, extended=snapshot.registered.custom
        )
    return context


async def resolve_settings(resolver: AgentConfigResolver) -> dict[str, str]:
    """Have the extensions validate the settings, and return their aliases. Even an unused one must lead to a model."""
    settings, default, snapshot = resolver.settings, resolver.config.model, await resolver.snapshot()
    dynamic = {
        each.name: each.provenance for each in snapshot.registered.aliases if each.name not in settings.model_aliases
    }
    if not dynamic and not snapshot.registered.validates_settings:
        return {}
    request = ResolveSettings(
        await resolver.project(), settings.layers, settings.extension_settings, list(dynamic), default
    )
    aliases: dict[str, str] = (await resolver.catalog.ask(request, Done)).value
    for name, file in dynamic.items():
        try:
            models.resolve(name, settings, default, snapshot.models, aliases)
        except WorkflowError as error:
            message = f"The alias {name!r}, of {file}, gave {aliases[name]!r}. {error.failure.message}"
            raise WorkflowError(error.code, message) from None
    return aliases


def alias_entries(settings: Settings, dynamic: list[AliasEntry], cwd: str) -> list[AliasEntry]:
    """List the model aliases. One in the settings hides an extension's of the same name."""
    is_projects = settings.sources.get("modelAliases") == str(files.project_file(cwd))
    provenance = "trusted project settings" if is_projects else "global settings"
    entries = {each.name: each for each in dynamic}
    entries |= {name: AliasEntry(name, "static", provenance) for name in settings.model_aliases}
    return [entries[name] for name in sorted(entries)]


def check_config_changes(earlier: RunConfig, context: LaunchContext) -> None:
    """Refuse a retry or a resume that has lost the run's trust, and warn if the model aliases have changed."""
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


def catalog_for(run: RunState, harness: Harness, env: Environment) -> Catalog:
    """Return a fresh catalog for a stored run, with no more trust than the run had."""
    choices = run.config.choices
    return harness.catalog(run.created.cwd, env, choices.trusted if run.config.trusted else False, choices.extensions)


async def rediscover(config: RunConfig, catalog: Catalog) -> Discovered | None:
    """Ask again whether the project is trusted. Return None unless the run relies on the harness's earlier answer."""
    return await catalog.discover() if config.relies_on_trust and config.choices.trusted is None else None


async def require_trust(config: RunConfig, catalog: Catalog) -> None:
    """Interrupt a run whose project is no longer trusted."""
    with suppress(WorkflowError):  # The first operation that needs the harness reports its failure.
        if (found := await rediscover(config, catalog)) and not found.trusted:
            raise Interrupted("its project is not trusted any more, and resuming with `--approve` trusts it")

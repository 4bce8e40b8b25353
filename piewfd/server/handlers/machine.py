"""Handlers of the methods that describe the daemon, its governor, and what a launch would find."""

import os
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import PROTOCOL, __version__, openrpc
from piewf_protocol.base import Json
from piewf_protocol.catalog import Aliases, Catalog
from piewf_protocol.doctor import Report
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.governor import Providers, UsageReport
from piewf_protocol.methods import Discover, Doctor, EditAliases, GetCatalog, GetProviders, GetUsage, Hello
from piewf_protocol.results import DaemonInfo
from piewfd.engine.doctor import Examination
from piewfd.engine.launch.context import alias_entries, read_context
from piewfd.engine.supervisor import Supervisor
from piewfd.server.instance import Instance
from piewfd.server.peer import Peer
from piewfd.settings import files
from piewfd.system.secrets import redact

_UNTRUSTED = "The project is not trusted, so its extensions and scripts are left out. `--approve` trusts it."


async def hello(instance: Instance, started_at: int, request: Hello, peer: Peer, supervisor: Supervisor) -> DaemonInfo:
    """Describe the daemon, after checking that the client speaks the same protocol version."""
    if request.protocol not in (None, PROTOCOL):
        raise WorkflowError(
            Code.VERSION_MISMATCH,
            f"The daemon is piewfd {__version__} and speaks protocol {PROTOCOL}; this client "
            f"({request.version or 'of unknown version'}) speaks {request.protocol}. Upgrade the older one, "
            "then run `piewfctl daemon stop`. The next command starts the new daemon, and runs carry on.",
        )
    paths = str(instance.address), str(instance.home)
    return DaemonInfo(__version__, PROTOCOL, os.getpid(), *paths, started_at, len(supervisor.live))


async def discover(request: Discover, peer: Peer, supervisor: Supervisor) -> dict[str, Json]:
    return openrpc.document()


async def catalog(request: GetCatalog, peer: Peer, supervisor: Supervisor) -> Catalog:
    """List the functions, aliases, roles, scripts and settings that a launch from the caller's folder would have."""
    caller = await peer.caller(request.context)
    context = await read_context(caller, caller.choices(), supervisor.services, has_agents=True)
    config, registry, found = context.config, await context.resolver.snapshot(), await context.catalog.discover()
    settings, project_file = config.settings, str(files.project_file(caller.cwd))
    shown = {
        key: value for key, value in msgspec.to_builtins(settings).items() if key not in ("modelAliases", "layers")
    }
    paths = {"globalSettingsPath": str(files.global_file(caller.env)), "projectSettingsPath": project_file}
    return Catalog(
        functions=registry.registered.functions,
        model_alias_entries=alias_entries(settings, registry.registered.aliases, caller.cwd),
        roles=[role.entry for role in registry.registered.roles],
        settings={**shown, **paths, "projectTrusted": bool(config.trusted)},
        warnings=[*context.warnings, *([_UNTRUSTED] if found.trust_required and not found.trusted else [])],
        problems=[replace(each, message=redact(each.message, caller.env)) for each in registry.problems],
        scripts=await supervisor.languages.saved_workflows(context),
    )


async def doctor(request: Doctor, peer: Peer, supervisor: Supervisor) -> Report:
    """Diagnose the configuration that a launch from the caller's folder would use."""
    return await Examination(await peer.caller(request.context), supervisor.services).report(request)


async def edit_aliases(request: EditAliases, peer: Peer, supervisor: Supervisor) -> Aliases:
    """Apply any requested changes to the model aliases, and return the aliases in force."""
    caller = await peer.caller(request.context)
    async with supervisor.locks.on("settings files"):
        context = await read_context(caller, caller.choices(), supervisor.services, has_agents=False)
        settings = context.config.settings
        path = Path(caller.cwd, settings.sources.get("modelAliases") or files.global_file(caller.env))
        current = settings.model_aliases
        if request.changes:
            current = await anyio.to_thread.run_sync(files.edit_aliases, path, current, request.changes)
    return Aliases(str(path), current)


async def providers(request: GetProviders, peer: Peer, supervisor: Supervisor) -> Providers:
    """Report the governor's view of each provider, with the machine's limits and today's spending."""
    governor, governor_io = supervisor.services.governor, supervisor.services.governor_io
    await governor_io.reload()
    return Providers(
        providers=governor.providers(),
        agents=governor.agents.active,
        max_agents=governor.agents.capacity,
        commands=governor.commands.active,
        max_commands=governor.commands.capacity,
        ceilings=governor.settings.ceilings,
        today_usd=governor.daily_spend.today_usd,
        settings_file=str(governor_io.file),
        daily_cost_usd=governor.settings.daily_cost_usd,
        problem=governor_io.problem or supervisor.services.notifier.problem,
    )


async def usage(request: GetUsage, peer: Peer, supervisor: Supervisor) -> UsageReport:
    """Report what all runs have spent in the last `request.days` days."""
    governor = supervisor.services.governor
    return await governor.daily_spend.report(request.days, governor.settings.daily_cost_usd)

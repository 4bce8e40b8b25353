"""`catalog`, `doctor` and `aliases`: what a launch from the caller's folder would work under."""

from pathlib import Path

import anyio
import msgspec

from piewf_protocol.catalog import Aliases, Catalog
from piewf_protocol.doctor import Report
from piewf_protocol.host import Discovered
from piewf_protocol.methods import Doctor, EditAliases, GetCatalog
from piewfd.engine.doctor.examination import Examination
from piewfd.engine.launch.context import alias_entries, read_context
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.settings import aliases, files
from piewfd.system.secrets import redact


async def catalog(request: GetCatalog, peer: Peer, supervisor: Supervisor) -> Catalog:
    caller = await peer.caller(request.context)
    context = await read_context(caller, caller.choices(), supervisor.services, has_agents=True)
    config, survey = context.config, await context.resolver.survey()
    settings, project_file = config.settings, str(files.project_file(caller.cwd))
    told = {key: value for key, value in msgspec.to_builtins(settings).items() if key not in ("modelAliases", "layers")}
    paths = {"globalSettingsPath": str(files.global_file(caller.env)), "projectSettingsPath": project_file}
    return Catalog(
        functions=survey.registered.functions,
        model_alias_entries=alias_entries(settings, survey.registered.aliases, caller.cwd),
        roles=[role.entry for role in survey.registered.roles],
        settings={**told, **paths, "projectTrusted": bool(config.trusted)},
        warnings=[*context.warnings, *_distrust(await context.catalog.discover())],
        problems=[msgspec.structs.replace(each, message=redact(each.message, caller.env)) for each in survey.problems],
        scripts=await supervisor.services.saved.listed(context.resolver),
    )


def _distrust(found: Discovered) -> list[str]:
    ignored = found.trust_required and not found.trusted
    return ["The project is not trusted, so its extensions and scripts are left out. `--approve` trusts it."] * ignored


async def doctor(request: Doctor, peer: Peer, supervisor: Supervisor) -> Report:
    return await Examination(await peer.caller(request.context), supervisor.services).report(request)


async def edit_aliases(request: EditAliases, peer: Peer, supervisor: Supervisor) -> Aliases:
    caller = await peer.caller(request.context)
    async with supervisor.locks.on("settings files"):
        context = await read_context(caller, caller.choices(), supervisor.services, has_agents=False)
        settings = context.config.settings
        path = Path(caller.cwd, settings.sources.get("modelAliases") or files.global_file(caller.env))
        current = settings.model_aliases
        if request.changes:
            current = await anyio.to_thread.run_sync(aliases.edit, path, current, request.changes)
    return Aliases(str(path), current)

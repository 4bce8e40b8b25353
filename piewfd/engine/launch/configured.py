"""What a graph's configuration decides about its run, be that a launch, a retry or a fork."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from piewf_protocol.events import RunCreated
from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.languages.graph.launch.workspace import with_settled_mode
from piewfd.sandbox.confinement import DaemonPaths, SandboxPolicy


async def configured(
    created: RunCreated, spec: ProgramSpec, env: Mapping[str, str], daemon_paths: DaemonPaths
) -> tuple[ProgramSpec, RunCreated, dict[str, bytes]]:
    """The program as it will run, the first event and its blobs. A sandbox that cannot be had refuses the run here."""
    confinement, blobs = SandboxPolicy.of(created, env, daemon_paths), dict[str, bytes]()
    await confinement.require()
    if compiled := spec.compiled:
        configuration = await with_settled_mode(compiled.configuration, confinement)
        spec = dataclasses.replace(spec, compiled=replace(compiled, configuration=configuration))
        created = replace(
            created,
            config=replace(created.config, auto_approve=created.config.auto_approve or configuration.auto_approve),
            sandbox=replace(created.sandbox, env=configuration.env, withholds_secrets=True),
            retro=created.retro or configuration.retro,
        )
    return spec, spec.stored_in(created, blobs), blobs

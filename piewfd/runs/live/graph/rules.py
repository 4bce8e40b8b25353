"""Puts a graph's tool hooks, prepare steps and stall timeout in force."""

from collections.abc import Awaitable, Callable
from functools import partial

from piewfd.operations.job import Site
from piewfd.programs.program import Returned, Threw
from piewfd.runs.archive.program_spec import ProgramSpec
from piewfd.runs.live.graph.tool_hooks import GraphToolHooks
from piewfd.runs.live.graph.watchdog import stall
from piewfd.system.race import first_of


async def under_rules_of(
    spec: ProgramSpec, site: Site, play: Callable[[], Awaitable[Returned | Threw | None]]
) -> Returned | Threw | None:
    if (blueprint := spec.blueprint) is None:
        return await play()
    site.tool_hooks = GraphToolHooks.of(blueprint, site.state.created)
    site.preparation = blueprint.configuration.prepare
    if stall_ms := blueprint.graph.stall_timeout_ms:
        return await first_of(play, partial(stall, site, stall_ms))
    return await play()

"""Puts a graph's tool hooks, prepare steps and stall timeout in force."""

from collections.abc import Awaitable, Callable
from functools import partial

from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.engine.live.watchdog import stall
from piewfd.engine.program import Returned, Threw
from piewfd.languages.graph.operations.tool_hooks import GraphToolHooks
from piewfd.operations.job import Site
from piewfd.system.race import first_of


async def under_rules_of(
    spec: ProgramSpec, site: Site, play: Callable[[], Awaitable[Returned | Threw | None]]
) -> Returned | Threw | None:
    if (compiled := spec.compiled) is None:
        return await play()
    site.tool_hooks = GraphToolHooks.of(compiled, site.state.created)
    site.preparation = compiled.configuration.prepare
    if stall_ms := compiled.graph.stall_timeout_ms:
        return await first_of(play, partial(stall, site, stall_ms))
    return await play()

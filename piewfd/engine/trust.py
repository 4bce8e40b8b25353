"""Checks a recovered run's trust. It keeps that only if it had it before, and its project is still trusted."""

from contextlib import suppress

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.host import Discovered
from piewf_protocol.locations import Environment
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.harness import Harness
from piewfd.model.state import RunState
from piewfd.operations.context import Interrupted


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
            raise Interrupted("its project is not trusted any more, unless you resume it with `--approve`")

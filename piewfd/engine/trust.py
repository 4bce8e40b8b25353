"""A run that is taken up again has its project's trust only if it had it before, and would be given it now."""

from contextlib import suppress

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.host import Discovered
from piewf_protocol.locations import Environment
from piewfd.harnesses.pi.catalog import Catalog
from piewfd.harnesses.pi.pool import HostPool
from piewfd.model.state import RunState
from piewfd.operations.context import Interrupted


def catalog_anew(run: RunState, hosts: HostPool, env: Environment) -> Catalog:
    choices = run.config.choices
    return Catalog(hosts, run.created.cwd, env, choices.trusted if run.config.trusted else False, choices.extensions)


async def second_opinion(config: RunConfig, catalog: Catalog) -> Discovered | None:
    """None unless the run relies on a decision of Pi's, which may have changed."""
    return await catalog.discover() if config.relies_on_trust and config.choices.trusted is None else None


async def require_trust(config: RunConfig, catalog: Catalog) -> None:
    with suppress(WorkflowError):  # whatever needs Pi will ask again, and report it
        if (found := await second_opinion(config, catalog)) and not found.trusted:
            raise Interrupted("its project is not trusted any more, unless you resume it with `--approve`")

"""A run that is taken up again has its project's trust only if it had it before, and would be given it now."""

from contextlib import suppress

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Footing
from piewf_protocol.host import Discovered
from piewf_protocol.locations import Environment
from piewfd.operations.agent.host.pool import HostPool
from piewfd.operations.agent.preparation.catalog import Catalog
from piewfd.operations.job import Interrupted
from piewfd.views.state import State


def catalog_anew(run: State, hosts: HostPool, env: Environment) -> Catalog:
    choices = run.footing.choices
    return Catalog(hosts, run.created.cwd, env, choices.trusted if run.footing.trusted else False, choices.extensions)


async def second_opinion(footing: Footing, catalog: Catalog) -> Discovered | None:
    """None unless the run relies on a decision of Pi's, which may have changed."""
    return await catalog.discover() if footing.relies_on_trust and footing.choices.trusted is None else None


async def require_trust(footing: Footing, catalog: Catalog) -> None:
    with suppress(WorkflowError):  # whatever needs Pi will ask again, and report it
        if (found := await second_opinion(footing, catalog)) and not found.trusted:
            raise Interrupted("its project is not trusted any more, unless you resume it with `--approve`")

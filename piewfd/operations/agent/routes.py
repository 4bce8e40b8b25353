"""An agent's model and its fallbacks, each with the account that it is asked on."""

from msgspec.structs import replace

from piewf_protocol.events import AgentPrepared
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.operations.agent.access import Route
from piewfd.settings import models


async def routes_of(prepared: AgentPrepared, options: AgentOptions, resolver: AgentConfigResolver) -> tuple[Route, ...]:
    """Fallbacks are not fixed with the model, so a resume or a retry can add some."""
    wanted = options.fallbacks
    if wanted is None:
        wanted = models.fallbacks_of([prepared.named, prepared.model], resolver.settings)
    chain = {prepared.model: prepared.thinking}
    for reference in wanted:
        chain.setdefault(*await resolver.fallback(reference, prepared.thinking))
    routes: list[Route] = []
    for model, thinking in chain.items():
        account = await resolver.catalog.account(await resolver.project(), model)
        is_shared = any(each.account == account for each in routes)
        routes.append(Route(model, thinking, replace(account, model=model) if is_shared else account, bool(routes)))
    return tuple(routes)

"""The part of an order to converse that an agent's equipment decides."""

from functools import partial

from piewf_protocol.host import Converse
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources, child_tools


async def equipped_order(resources: AgentResources, resolver: AgentConfigResolver) -> "partial[Converse]":
    return partial(
        Converse,
        tools=resources.tools,
        extensions=resources.extensions,
        skills=resources.skills,
        context_files=resources.context_files,
        child_tools=child_tools(resources),
        system_prompt=resources.system_prompt,
        base_prompt=await resolver.base_prompt(resources.system_prompt),
        system_prompt_append=resources.system_prompt_append,
        settings=resources.settings,
    )

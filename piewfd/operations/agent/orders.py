"""The part of an order to converse that an agent's equipment decides."""

from functools import partial

from piewf_protocol.host import Converse
from piewfd.operations.agent.preparation.equipment import Equipment, child_tools
from piewfd.operations.agent.preparation.outfitter import Outfitter


async def equipped_order(equipment: Equipment, outfitter: Outfitter) -> "partial[Converse]":
    return partial(
        Converse,
        tools=equipment.tools,
        extensions=equipment.extensions,
        skills=equipment.skills,
        context_files=equipment.context_files,
        child_tools=child_tools(equipment),
        system_prompt=equipment.system_prompt,
        base_prompt=await outfitter.base_prompt(equipment.system_prompt),
        system_prompt_append=equipment.system_prompt_append,
        settings=equipment.settings,
    )

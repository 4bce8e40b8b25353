"""Prepares an agent and sets it up, hooks and all, and stops short of its first request."""

import os

from piewf_protocol.base import Json
from piewf_protocol.doctor import (
    AgentInspection,
    AgentModel,
    AgentPrompt,
    AgentResources,
    AgentSetup,
    Finding,
    ResourcePolicy,
    Selectors,
)
from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import Converse, Inspect, Inspected
from piewfd.operations.agent.call import call_to_inspect
from piewfd.operations.agent.host.exchange import HookFailed
from piewfd.operations.agent.options import agent_options
from piewfd.operations.agent.orders import equipped_order
from piewfd.operations.agent.preparation.outfitter import Outfit, Outfitter
from piewfd.runs.launch.context import LaunchContext

_PROBE = "Describe your task."


async def inspect_agent(
    written: dict[str, Json], prompt: str | None, context: LaunchContext, policy: ResourcePolicy
) -> tuple[AgentInspection | None, list[Finding]]:
    outfitter, known, probe = context.outfitter, set(context.warnings), prompt or _PROBE
    try:
        outfit = await outfitter.outfit(written, mode="inspection")
        seen = await context.catalog.ask(Inspect(await _order(written, probe, outfit, outfitter)), Inspected)
    except WorkflowError as error:
        code = "AGENT_SETUP_HOOK" if isinstance(error, HookFailed) else "AGENT_INSPECTION"
        return None, [Finding("error", code, str(error))]

    warnings = [*(each for each in context.warnings if each not in known), *seen.warnings]
    findings = [Finding("warning", "AGENT_INSPECTION", each) for each in warnings]
    options, (provider, _, model) = agent_options(written), seen.model.partition("/")
    resources = AgentResources(
        skills=[skill.name for skill in seen.skills],
        extensions=seen.extensions,
        tools=seen.tools,
        context_files=list(outfit.equipment.context_files),
        selector_sources=policy.selector_sources
        | {"call": Selectors(options.skills, options.extensions, options.tools)},
    )
    inspection = AgentInspection(
        model=AgentModel(provider, model, seen.thinking),
        tools=seen.tools,
        resources=resources,
        system_prompt=AgentPrompt(probe, seen.prompt, seen.system_prompt),
        setup=AgentSetup(seen.hooks, findings),
        settings=outfit.equipment.settings,
    )
    return inspection, findings


async def _order(written: dict[str, Json], prompt: str, outfit: Outfit, outfitter: Outfitter) -> Converse:
    equipment = outfit.equipment
    order = await equipped_order(equipment, outfitter)
    return order(
        project=await outfitter.project(),
        cwd=outfitter.catalog.cwd,
        env=dict(outfitter.catalog.env),
        session_file=os.devnull,
        prompt=prompt,
        notes=[],
        model=outfit.model,
        thinking=outfit.thinking,
        output_schema=agent_options(written).schema,
        call=call_to_inspect(written, equipment, outfitter),
    )

"""Prepares an agent and sets it up, hooks and all, and stops short of its first request."""

import os

from piewf_protocol.base import Json
from piewf_protocol.doctor import (
    AgentInspection,
    AgentModel,
    AgentPrompt,
    AgentSetup,
    Finding,
    ResourcePolicy,
    ResourceSummary,
    Selectors,
)
from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import Converse, Inspect, Inspected
from piewfd.engine.launch.context import LaunchContext
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.pi.exchange import HookFailed
from piewfd.harnesses.preparation.resolver import AgentConfig, AgentConfigResolver
from piewfd.operations.agent.call import call_to_inspect
from piewfd.operations.agent.orders import equipped_order

_PROBE = "Describe your task."


async def inspect_agent(
    written: dict[str, Json], prompt: str | None, context: LaunchContext, policy: ResourcePolicy
) -> tuple[AgentInspection | None, list[Finding]]:
    resolver, known, probe = context.resolver, set(context.warnings), prompt or _PROBE
    try:
        outfit = await resolver.outfit(written, mode="inspection")
        seen = await context.catalog.ask(Inspect(await _order(written, probe, outfit, resolver)), Inspected)
    except WorkflowError as error:
        code = "AGENT_SETUP_HOOK" if isinstance(error, HookFailed) else "AGENT_INSPECTION"
        return None, [Finding("error", code, str(error))]

    warnings = [*(each for each in context.warnings if each not in known), *seen.warnings]
    findings = [Finding("warning", "AGENT_INSPECTION", each) for each in warnings]
    options, (provider, _, model) = agent_options(written), seen.model.partition("/")
    resources = ResourceSummary(
        skills=[skill.name for skill in seen.skills],
        extensions=seen.extensions,
        tools=seen.tools,
        context_files=list(outfit.resources.context_files),
        selector_sources=policy.selector_sources
        | {"call": Selectors(options.skills, options.extensions, options.tools)},
    )
    inspection = AgentInspection(
        model=AgentModel(provider, model, seen.thinking),
        tools=seen.tools,
        resources=resources,
        system_prompt=AgentPrompt(probe, seen.prompt, seen.system_prompt),
        setup=AgentSetup(seen.hooks, findings),
        settings=outfit.resources.settings,
    )
    return inspection, findings


async def _order(written: dict[str, Json], prompt: str, outfit: AgentConfig, resolver: AgentConfigResolver) -> Converse:
    resources = outfit.resources
    order = await equipped_order(resources, resolver)
    return order(
        project=await resolver.project(),
        cwd=resolver.catalog.cwd,
        env=dict(resolver.catalog.env),
        session_file=os.devnull,
        prompt=prompt,
        notes=[],
        model=outfit.model,
        thinking=outfit.thinking,
        output_schema=agent_options(written).schema,
        call=call_to_inspect(written, resources, resolver),
    )

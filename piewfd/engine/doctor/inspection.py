"""Shows the configuration that an agent would have after all its hooks, without asking a model."""

import os

from piewf_protocol import doctor
from piewf_protocol.base import Json
from piewf_protocol.doctor import AgentInspection, Finding, ResourcePolicy
from piewf_protocol.errors import WorkflowError
from piewfd.engine.launch.context import LaunchContext
from piewfd.harnesses.harness import HookFailed
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.pi.harness import inspect_setup

_PROBE = "Describe your task."


async def inspect_agent(
    written: dict[str, Json], prompt: str | None, context: LaunchContext, policy: ResourcePolicy
) -> tuple[AgentInspection | None, list[Finding]]:
    """Return the agent that these options make, or None if they make none, and the findings about it."""
    resolver, known, probe = context.resolver, set(context.warnings), prompt or _PROBE
    try:
        config = await resolver.resolve(written, mode="inspection")
        request = (await resolver.session_request(config.resources))(
            cwd=context.catalog.cwd,
            env=dict(context.catalog.env),
            session_file=os.devnull,
            prompt=probe,
            notes=[],
            model=config.model,
            thinking=config.thinking,
            output_schema=agent_options(written).schema,
        )
        seen = await inspect_setup(request, written, config.resources, resolver)
    except WorkflowError as error:
        code = "AGENT_SETUP_HOOK" if isinstance(error, HookFailed) else "AGENT_INSPECTION"
        return None, [Finding("error", code, str(error))]

    warnings = [*(each for each in context.warnings if each not in known), *seen.warnings]
    findings = [Finding("warning", "AGENT_INSPECTION", each) for each in warnings]
    options, (provider, _, model) = agent_options(written), seen.model.partition("/")
    resources = doctor.ResourceSummary(
        skills=[skill.name for skill in seen.skills],
        extensions=seen.extensions,
        tools=seen.tools,
        context_files=list(config.resources.context_files),
        selector_sources=policy.selector_sources
        | {"call": doctor.Selectors(options.skills, options.extensions, options.tools)},
    )
    inspection = AgentInspection(
        model=doctor.AgentModel(provider, model, seen.thinking),
        tools=seen.tools,
        resources=resources,
        system_prompt=doctor.AgentPrompt(probe, seen.prompt, seen.system_prompt),
        setup=doctor.AgentSetup(seen.hooks, findings),
        settings=config.resources.settings,
    )
    return inspection, findings

"""What setup hooks and transports are told of an `agent()` call."""

import re

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.host import AgentCall, AgentIdentity, Guards, Project
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.operations.agent.request import AgentRequest
from piewfd.operations.context import OperationContext
from piewfd.settings import models

_NUMBERED = re.compile(r"(.*agent:\w+):(\d+)")


async def call_of(
    request: AgentRequest,
    context: OperationContext,
    project: Project,
    resources: AgentResources,
    resolver: AgentConfigResolver,
) -> AgentCall | None:
    """None unless an extension has a use for it, and the agent then takes the plain way through the host."""
    if not project.keeper:
        return None
    registered = (await resolver.survey()).registered
    if not registered.setup_hooks and not registered.attempt_actions:
        return None
    agent = context.operation
    attempt = agent.agent.attempts[-1]
    return AgentCall(
        path=agent.path,
        label=f"{context.run_name}:{agent.display_label}:attempt-{len(agent.agent.attempts)}",
        options=request.written,
        identity=_identity_of(agent, next(iter(context.ancestors), None)),
        attempt=len(agent.agent.attempts),
        excluded_tools=resources.excluded_tools,
        aliases=_aliases(resolver),
        spent=attempt.in_session,
        interrupted=attempt.session,
        guards=await _guards(context) if context.parent_agent else None,
    )


async def _guards(context: OperationContext) -> Guards:
    """The outermost ancestor's options win, since a model wrote all the others."""
    hooks, stand_ins, options = set[str](), set[str](), dict[str, Json]()
    for ancestor in context.ancestors:
        setup = next((attempt.set_up for attempt in reversed(ancestor.agent.attempts) if attempt.set_up), None)
        if setup and setup.guards:
            hooks.update(setup.guards)
            stand_ins.update(setup.stand_ins)
            options |= msgspec.json.decode(await context.unpack(ancestor.request.request))["options"]
    theirs = {name: value for name, value in options.items() if name not in AgentOptions.__struct_encode_fields__}
    return Guards(sorted(hooks), theirs, sorted(stand_ins))


def call_to_inspect(options: dict[str, Json], resources: AgentResources, resolver: AgentConfigResolver) -> AgentCall:
    aliases, name = _aliases(resolver), "inspection"
    return AgentCall(name, name, options, AgentIdentity([], name, 1), 1, resources.excluded_tools, aliases)


def _identity_of(agent: Operation, parent: Operation | None) -> AgentIdentity:
    numbered = _NUMBERED.fullmatch(agent.path)
    return AgentIdentity(
        structural_path=agent.structural_path,
        call_site=numbered[1] if numbered else agent.path,
        occurrence=int(numbered[2]) if numbered else 1,
        parent_breadcrumb=parent.caption if parent else None,
        worktree_owner=agent.worktree,
    )


def _aliases(resolver: AgentConfigResolver) -> dict[str, str]:
    aliases = resolver.config.dynamic_aliases | resolver.settings.model_aliases
    return {alias: ":".join(filter(None, models.follow(alias, aliases))) for alias in aliases}

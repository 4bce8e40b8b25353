"""What setup hooks and transports are told of an `agent()` call."""

import re

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.host import AgentCall, AgentIdentity, Guards, Project
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.job import Job
from piewfd.settings import models

_NUMBERED = re.compile(r"(.*agent:\w+):(\d+)")


async def call_of(
    job: Job, project: Project, resources: AgentResources, resolver: AgentConfigResolver
) -> AgentCall | None:
    """None unless an extension has a use for it, and the agent then takes the plain way through the host."""
    if not project.keeper:
        return None
    registered = (await resolver.survey()).registered
    if not registered.setup_hooks and not registered.attempt_actions:
        return None
    run, agent = job.site.state, job.operation
    attempt = agent.agent.attempts[-1]
    return AgentCall(
        path=agent.path,
        label=f"{run.created.name}:{agent.display_label}:attempt-{len(agent.agent.attempts)}",
        options=job.options,
        identity=identity_of(agent, run),
        attempt=len(agent.agent.attempts),
        excluded_tools=resources.excluded_tools,
        aliases=_aliases(resolver),
        spent=attempt.in_session,
        interrupted=attempt.session,
        guards=await _guards(job) if run.parent_agent(agent.request) else None,
    )


async def _guards(job: Job) -> Guards:
    """The outermost ancestor's options win, since a model wrote all the others."""
    hooks, stand_ins, options = set[str](), set[str](), dict[str, Json]()
    for ancestor in job.site.state.ancestors(job.operation):
        setup = next((attempt.set_up for attempt in reversed(ancestor.agent.attempts) if attempt.set_up), None)
        if setup and setup.guards:
            hooks.update(setup.guards)
            stand_ins.update(setup.stand_ins)
            options |= msgspec.json.decode(await job.site.journal.unpack(ancestor.request.request))["options"]
    theirs = {name: value for name, value in options.items() if name not in AgentOptions.__struct_encode_fields__}
    return Guards(sorted(hooks), theirs, sorted(stand_ins))


def call_to_inspect(options: dict[str, Json], resources: AgentResources, resolver: AgentConfigResolver) -> AgentCall:
    aliases, name = _aliases(resolver), "inspection"
    return AgentCall(name, name, options, AgentIdentity([], name, 1), 1, resources.excluded_tools, aliases)


def identity_of(agent: Operation, run: RunState) -> AgentIdentity:
    numbered, parent = _NUMBERED.fullmatch(agent.path), run.operations.get(agent.request.parent or "")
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

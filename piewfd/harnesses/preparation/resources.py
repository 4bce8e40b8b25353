"""An agent's tools, extensions and skills, and the rules that narrow them. No rule adds to what is offered."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial

import msgspec

from piewf_protocol.agents import CHILD_TOOLS, RESULT_TOOL, SPAWN_TOOL, ContextScope, Skill
from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import AgentSetUp
from piewf_protocol.host import RegistrySnapshot
from piewf_protocol.settings import SessionTools
from piewfd.harnesses.options import AgentOptions
from piewfd.settings import selectors


class AgentResources(Message, frozen=True):
    """What an agent may use. It is logged, so that a recovered agent has the same."""

    tools: list[str]
    extensions: list[str]
    skills: list[Skill]
    context_files: list[ContextScope]
    excluded_tools: list[str] = []
    """The exclusions of the agent and its ancestors, which no hook can undo."""
    system_prompt: str | None = None
    system_prompt_append: str = ""
    settings: dict[str, Json] = {}
    """The effective `extensionSettings`."""


def under_session(snapshot: RegistrySnapshot, ceiling: SessionTools | None) -> RegistrySnapshot:
    """Keep only the tools that the launching Pi has, and add the daemon's optional tool for starting children."""
    tools, optional = snapshot.tools, snapshot.optional_tools
    if ceiling is not None:  # A default tool that the launching Pi has turned off counts as missing.
        tools = [name for name in (*tools, *optional) if name in ceiling.active]
        optional = [name for name in optional if name in ceiling.known and name not in ceiling.active]
    if SPAWN_TOOL not in (*tools, *optional):
        optional = [*optional, SPAWN_TOOL]
    return msgspec.structs.replace(snapshot, tools=tools, optional_tools=optional)


def under_parent(snapshot: RegistrySnapshot, parent: AgentResources | None) -> RegistrySnapshot:
    """Keep only the tools and skills that a child's parent has."""
    if parent is None:
        return snapshot
    return msgspec.structs.replace(
        snapshot,
        tools=[name for name in (*snapshot.tools, *snapshot.optional_tools) if name in parent.tools],
        optional_tools=[],
        skills=[skill for skill in snapshot.skills if skill in parent.skills],
    )


def after_setup(setup: AgentSetUp, resources: AgentResources) -> AgentResources:
    """Return the resources without what the setup hooks removed."""
    return msgspec.structs.replace(
        resources,
        tools=[name for name in resources.tools if name in setup.tools],
        extensions=[name for name in resources.extensions if name not in setup.removed_extensions],
        skills=[skill for skill in resources.skills if skill.name not in setup.removed_skills],
    )


def is_within(child: AgentResources, parent: AgentResources) -> bool:
    """Tell whether a child has no more than its parent, and keeps the extensions that may guard it."""
    return (
        {*child.tools} <= {*parent.tools}
        and {*child.extensions} == {*parent.extensions}
        and {*child.skills} <= {*parent.skills}
        and {*child.excluded_tools} >= {*parent.excluded_tools}
    )


def check_tools(
    snapshot: RegistrySnapshot, owner: str, options: AgentOptions, settings: list[str], prepared: list[str]
) -> Iterator[str]:
    """Raise UNKNOWN_TOOL if a call names a tool that `owner` lacks, and yield warnings about its other selectors."""
    names = [*snapshot.tools, *snapshot.optional_tools]
    for name in options.tools:
        if _is_name(name) and name not in (*names, RESULT_TOOL):
            near = get_close_matches(name.lower(), names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Its tools are {', '.join(sorted(names))}."
            raise WorkflowError(Code.UNKNOWN_TOOL, f"{owner} has no tool {name!r} for this agent. {hint}")
    for name in prepared:
        if _is_name(name) and name not in (*names, RESULT_TOOL, *settings):
            yield f"A role or a preparation hook asks for the tool {name!r}. {owner} does not have it."
    for name in options.exclude_tools:
        if name not in (*names, *CHILD_TOOLS):
            yield f"`excludeTools` names {name!r}, which is not one of Pi's tools."
    select = partial(selectors.select, snapshot.tools, optional=snapshot.optional_tools)
    if options.tools and all(map(_is_name, options.tools)) and select(prepared) == select(settings):
        yield 'A `tools` list that only names tools restricts nothing. To allow only those, begin it with "!*".'


def _is_name(selector: str) -> bool:
    return not selector.startswith("!") and not selectors.is_pattern(selector)

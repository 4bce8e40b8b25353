"""An agent's tools, extensions and skills, and the rules that narrow them. No rule adds to what is offered."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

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
    """Keep only the tools that the launching Pi has. A default tool that it has turned off counts as missing."""
    if ceiling is None:
        return snapshot
    return msgspec.structs.replace(
        snapshot,
        tools=[name for name in (*snapshot.tools, *snapshot.optional_tools) if name in ceiling.active],
        optional_tools=[
            name for name in snapshot.optional_tools if name in ceiling.known and name not in ceiling.active
        ],
    )


def with_children(snapshot: RegistrySnapshot) -> RegistrySnapshot:
    """Add the daemon's own tool for starting children, as an optional one."""
    if SPAWN_TOOL in (*snapshot.tools, *snapshot.optional_tools):
        return snapshot
    return msgspec.structs.replace(snapshot, optional_tools=[*snapshot.optional_tools, SPAWN_TOOL])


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
    return (
        {*child.tools} <= {*parent.tools}
        and {*child.extensions} == {*parent.extensions}
        and {*child.skills} <= {*parent.skills}
        and {*child.excluded_tools} >= {*parent.excluded_tools}
    )


@dataclass(frozen=True)
class ToolChoice:
    """Applies and validates selectors against the tools that one agent is offered."""

    offer: RegistrySnapshot
    owner: str
    """Who offers the tools, as messages name it."""

    @property
    def names(self) -> list[str]:
        return [*self.offer.tools, *self.offer.optional_tools]

    def select(self, written: list[str]) -> list[str]:
        return selectors.select(self.offer.tools, written, self.offer.optional_tools)

    def require(self, written: list[str]) -> None:
        """Raise UNKNOWN_TOOL if a selector names a tool that is not offered."""
        for name in self._missing(written):
            near = get_close_matches(name.lower(), self.names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Its tools are {', '.join(sorted(self.names))}."
            raise WorkflowError(Code.UNKNOWN_TOOL, f"{self.owner} has no tool {name!r} for this agent. {hint}")

    def warnings(self, options: AgentOptions, settings: list[str], prepared: list[str]) -> Iterator[str]:
        for name in self._missing([each for each in prepared if each not in settings]):
            yield f"A role or a preparation hook asks for the tool {name!r}. {self.owner} has none to give."
        for name in options.exclude_tools:
            if name not in (*self.names, *CHILD_TOOLS):
                yield f"`excludeTools` names {name!r}, which is not one of Pi's tools."
        if options.tools and all(map(_is_name, options.tools)) and self.select(prepared) == self.select(settings):
            yield 'A `tools` list that only names tools restricts nothing. To allow only those, begin it with "!*".'

    def _missing(self, written: list[str]) -> list[str]:
        return [name for name in written if _is_name(name) and name not in (*self.names, RESULT_TOOL)]


def _is_name(selector: str) -> bool:
    return not selector.startswith("!") and not selectors.is_pattern(selector)

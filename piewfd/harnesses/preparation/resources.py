"""What an agent is given, and how selectors pick it from what there is. Nothing here can add to what there is."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import AgentSetUp
from piewf_protocol.host import CHILD_TOOLS, RESULT_TOOL, SPAWN_TOOL, ContextScope, Skill, Surveyed
from piewf_protocol.settings import SessionTools
from piewfd.harnesses.options import AgentOptions
from piewfd.settings import selectors


class AgentResources(Message, frozen=True):
    tools: list[str]
    extensions: list[str]
    skills: list[Skill]
    context_files: list[ContextScope]
    excluded_tools: list[str] = []
    """Its own and its ancestors'. Nothing may give it one of these."""
    system_prompt: str | None = None
    """In place of Pi's."""
    system_prompt_append: str = ""
    settings: dict[str, Json] = {}
    """The effective `extensionSettings`."""


def under_session(survey: Surveyed, ceiling: SessionTools | None) -> Surveyed:
    """A tool that is on by default, and that the launching Pi has turned off, is barred like one that it lacks."""
    if ceiling is None:
        return survey
    return msgspec.structs.replace(
        survey,
        tools=[name for name in (*survey.tools, *survey.optional_tools) if name in ceiling.active],
        optional_tools=[name for name in survey.optional_tools if name in ceiling.known and name not in ceiling.active],
    )


def with_children(survey: Surveyed) -> Surveyed:
    """The tool that starts children is ours and not Pi's. Like `grep`, it is turned on only by its name."""
    if SPAWN_TOOL in (*survey.tools, *survey.optional_tools):
        return survey
    return msgspec.structs.replace(survey, optional_tools=[*survey.optional_tools, SPAWN_TOOL])


def under_parent(survey: Surveyed, parent: AgentResources | None) -> Surveyed:
    if parent is None:
        return survey
    return msgspec.structs.replace(
        survey,
        tools=[name for name in (*survey.tools, *survey.optional_tools) if name in parent.tools],
        optional_tools=[],
        skills=[skill for skill in survey.skills if skill in parent.skills],
    )


def child_tools(resources: AgentResources) -> list[str]:
    has_them = SPAWN_TOOL in resources.tools
    return [name for name in CHILD_TOOLS if has_them and name not in resources.excluded_tools]


def left_by(setup: AgentSetUp, resources: AgentResources) -> AgentResources:
    """What setup hooks take from a parent, its children lack too."""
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
class Toolbox:
    offer: Surveyed
    owner: str
    """Whose tools these are, for messages."""

    @property
    def names(self) -> list[str]:
        return [*self.offer.tools, *self.offer.optional_tools]

    def select(self, written: list[str]) -> list[str]:
        return selectors.select(self.offer.tools, written, self.offer.optional_tools)

    def require(self, written: list[str]) -> None:
        for name in self._lacking(written):
            near = get_close_matches(name.lower(), self.names, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Its tools are {', '.join(sorted(self.names))}."
            raise WorkflowError(Code.UNKNOWN_TOOL, f"{self.owner} has no tool {name!r} for this agent. {hint}")

    def doubts(self, options: AgentOptions, settings: list[str], prepared: list[str]) -> Iterator[str]:
        for name in self._lacking([each for each in prepared if each not in settings]):
            yield f"A role or a preparation hook asks for the tool {name!r}. {self.owner} has none to give."
        for name in options.exclude_tools:
            if name not in (*self.names, *CHILD_TOOLS):
                yield f"`excludeTools` names {name!r}, which is not one of Pi's tools."
        if options.tools and all(map(_is_name, options.tools)) and self.select(prepared) == self.select(settings):
            yield 'A `tools` list that only names tools restricts nothing. To allow only those, begin it with "!*".'

    def _lacking(self, written: list[str]) -> list[str]:
        return [name for name in written if _is_name(name) and name not in (*self.names, RESULT_TOOL)]


def _is_name(selector: str) -> bool:
    return not selector.startswith("!") and not selectors.is_pattern(selector)

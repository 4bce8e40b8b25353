"""Turns an agent's options, the settings and the catalog into the model and capabilities that it gets."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

import anyio
import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Footing
from piewf_protocol.host import RESULT_TOOL, ContextScope, Project, Skill, Surveyed
from piewf_protocol.settings import SessionTools, Settings
from piewfd.operations.agent.catalog import Catalog
from piewfd.operations.agent.options import AgentOptions, agent_options, likely_mistakes
from piewfd.settings import models, selectors


class Equipment(Message, frozen=True):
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


@dataclass(frozen=True)
class Outfit:
    model: str
    thinking: str
    equipment: Equipment
    label: str | None = None
    """One that a hook gave, for want of the call's own."""
    role: str | None = None


@dataclass(frozen=True)
class Outfitter:
    catalog: Catalog
    footing: Footing
    warn: Callable[[str], None]

    @property
    def settings(self) -> Settings:
        return self.footing.settings

    async def project(self) -> Project:
        """The extensions that the settings leave on. Their models serve every agent, whatever it selects."""
        return await self.catalog.project(await self._extensions([]))

    async def survey(self) -> Surveyed:
        return await self._survey(await self._extensions([]))

    async def holds_back_extensions(self) -> bool:
        return await self._extensions([]) != (await self.catalog.discover()).extensions

    async def function(self, name: str) -> FunctionEntry:
        functions = {each.name: each for each in (await self.survey()).registered.functions}
        if name not in functions:
            message = f"No extension registers the function {name}. `piewfctl catalog` lists those that are registered."
            raise WorkflowError(Code.MISSING_WORKFLOW, message)
        return functions[name]

    async def model(self, options: AgentOptions) -> tuple[str, str]:
        survey = await self.survey()
        return models.resolve(options.model, self.settings, self.footing.model or survey.default_model, survey.models)

    async def outfit(
        self,
        written: dict[str, Json],
        *,
        within: Outfit | None = None,
        mode: Literal["execution", "inspection"] = "execution",
    ) -> Outfit:
        """`within` is the outfit of a parent, which bounds its child's."""
        options = agent_options(written)
        for warning in likely_mistakes(written):
            self.warn(warning)
        model = (within.model, within.thinking) if within and not options.model else await self.model(options)
        return Outfit(*model, await self.equipment(options, within.equipment if within else None))

    async def equipment(self, options: AgentOptions, parent: Equipment | None = None) -> Equipment:
        extensions = await self._extensions(options.extensions)
        if parent:
            extensions = [name for name in extensions if name in parent.extensions]
        survey = await self._survey(extensions)
        if parent:
            tools = [name for name in (*survey.tools, *survey.optional_tools) if name in parent.tools]
            held = [skill for skill in survey.skills if skill in parent.skills]
            survey = msgspec.structs.replace(survey, tools=tools, optional_tools=[], skills=held)
        skills = selectors.select((skill.name for skill in survey.skills), self.settings.skills + options.skills)
        return Equipment(
            tools=self._tools(options, survey),
            extensions=extensions,
            skills=[skill for skill in survey.skills if skill.name in skills],
            context_files=["global", "project", "cwd"] if options.context_files is None else options.context_files,
            excluded_tools=sorted({*options.exclude_tools, *(parent.excluded_tools if parent else [])}),
            settings=self.settings.extension_settings,
        )

    async def lost(self, equipment: Equipment) -> list[str]:
        """The extensions and tools of an earlier day's equipment that are not to be had any more."""
        discovered = (await self.catalog.discover()).extensions
        if gone := [name for name in equipment.extensions if name not in discovered]:
            return gone
        survey = await self._survey(equipment.extensions)
        return [name for name in equipment.tools if name not in (*survey.tools, *survey.optional_tools)]

    async def _extensions(self, written: list[str]) -> list[str]:
        if written:
            cwd = self.catalog.cwd
            written = await anyio.to_thread.run_sync(lambda: [selectors.from_call(each, cwd) for each in written])
        return selectors.select((await self.catalog.discover()).extensions, self.settings.extensions + written)

    async def _survey(self, extensions: list[str]) -> Surveyed:
        survey = await self.catalog.survey(extensions)
        for problem in survey.problems:
            self.warn(problem)
        return _within(self.footing.choices.tools, survey)

    def _tools(self, options: AgentOptions, survey: Surveyed) -> list[str]:
        known = [*survey.tools, *survey.optional_tools]
        for name in options.tools:
            if name not in (*known, RESULT_TOOL) and not name.startswith("!") and not selectors.is_pattern(name):
                near = get_close_matches(name.lower(), known, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"Its tools are {', '.join(sorted(known))}."
                pi = "The launching Pi" if self.footing.choices.tools else "Pi"
                raise WorkflowError(Code.UNKNOWN_TOOL, f"{pi} has no tool {name!r} for this agent. {hint}")
        for name in options.exclude_tools:
            if name not in known:
                self.warn(f"`excludeTools` names {name!r}, which is not one of Pi's tools.")
        chosen = selectors.select(survey.tools, self.settings.tools + options.tools, survey.optional_tools)
        only_names = options.tools and not any(
            each.startswith("!") or selectors.is_pattern(each) for each in options.tools
        )
        if only_names and chosen == selectors.select(survey.tools, self.settings.tools, survey.optional_tools):
            self.warn(
                'A `tools` list that only names tools restricts nothing. To allow only those, begin it with "!*".'
            )
        return [name for name in chosen if name not in options.exclude_tools]


def _within(ceiling: SessionTools | None, survey: Surveyed) -> Surveyed:
    """A tool that is on by default, and that the launching Pi has turned off, is barred like one that it lacks."""
    if ceiling is None:
        return survey
    return msgspec.structs.replace(
        survey,
        tools=[name for name in (*survey.tools, *survey.optional_tools) if name in ceiling.active],
        optional_tools=[name for name in survey.optional_tools if name in ceiling.known and name not in ceiling.active],
    )

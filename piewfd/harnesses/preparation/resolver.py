"""Turns an agent's options, the settings and the catalog into the model and capabilities that it gets.

The settings and the call make a configuration, which preparation hooks may rewrite at will. Only then is it resolved,
against what the launching session and a parent have, so no hook can widen either.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.host import Capabilities, Configuration, Done, Prepare, Preparer, Project, Surveyed
from piewf_protocol.settings import Settings
from piewfd.harnesses.options import AgentOptions, agent_options, effort_in, likely_mistakes
from piewfd.harnesses.pi.catalog import Catalog
from piewfd.harnesses.preparation import preparers, roles
from piewfd.harnesses.preparation.resources import AgentResources, Toolbox, under_parent, under_session, with_children
from piewfd.settings import models, selectors

Mode = Literal["execution", "inspection"]


@dataclass(frozen=True)
class AgentConfig:
    model: str
    thinking: str
    resources: AgentResources
    label: str | None = None
    """One that a hook gave, for want of the call's own."""
    role: str | None = None
    named: str | None = None


@dataclass(frozen=True)
class AgentConfigResolver:
    catalog: Catalog
    config: RunConfig
    warn: Callable[[str], None]
    _surveys: dict[tuple[str, ...] | None, Surveyed] = field(default_factory=dict)
    """By the extensions that are loaded, or None for the project's own. Every agent asks several times."""

    @property
    def settings(self) -> Settings:
        return self.config.settings

    async def project(self) -> Project:
        """Its models and registrations serve every agent, whatever that selects."""
        return await self.catalog.project(await self._project_extensions())

    async def survey(self) -> Surveyed:
        if None not in self._surveys:
            self._surveys[None] = await self._survey(await self._project_extensions())
        return self._surveys[None]

    async def holds_back_extensions(self) -> bool:
        discovered = (await self.catalog.discover()).extensions
        return selectors.select(discovered, self.settings.extensions) != discovered

    async def function(self, name: str) -> FunctionEntry:
        functions = {each.name: each for each in (await self.survey()).registered.functions}
        if name not in functions:
            message = f"No extension registers the function {name}. `piewfctl catalog` lists those that are registered."
            raise WorkflowError(Code.MISSING_WORKFLOW, message)
        return functions[name]

    async def outfit(
        self,
        written: dict[str, Json],
        *,
        within: AgentConfig | None = None,
        mode: Mode = "execution",
        cwd: str | None = None,
    ) -> AgentConfig:
        """`within` is the outfit of a parent, which bounds its child's. `cwd` is where the agent will work."""
        options, registered = agent_options(written), (await self.survey()).registered
        preparers.require_owners(registered, written)
        for warning in likely_mistakes(written, preparers.declared(registered.preparers)):
            self.warn(warning)
        hooks = preparers.due(registered, written)
        for hook in hooks:
            await preparers.require_fit(hook, written)
        configuration = await self.configure(written, options, hooks, within=within, mode=mode, cwd=cwd)
        role = roles.role_named(written) if any(hook.name == "roles" for hook in hooks) else None
        return AgentConfig(
            *await self.model(written, configuration, within),
            await self.resources(options, configuration, within.resources if within else None),
            label=None if options.label else configuration.label,
            role=role if isinstance(role, str) else None,
            named=configuration.model,
        )

    async def configure(
        self,
        written: dict[str, Json],
        options: AgentOptions,
        hooks: list[Preparer],
        *,
        within: AgentConfig | None = None,
        mode: Mode = "inspection",
        cwd: str | None = None,
    ) -> Configuration:
        settings, parent = self.settings, within.resources if within else None
        configuration = Configuration(
            tools=settings.tools + options.tools,
            skills=settings.skills + options.skills,
            extensions=settings.extensions + await self._anchored(options.extensions),
            system_prompt_append="",
            settings=parent.settings if parent else settings.extension_settings,
            label=options.label,
            model=options.model,
            context_files=options.context_files,
        )
        if not hooks:
            return configuration
        offer = under_parent(await self.survey(), parent)
        order = Prepare(
            project=await self.project(),
            hooks=[hook.name for hook in hooks],
            custom=offer.registered.custom,
            configuration=configuration,
            options=written,
            cwd=cwd or self.catalog.cwd,
            model=await self._default_model(within),
            aliases=settings.model_aliases,
            dynamic_aliases=self.config.dynamic_aliases,
            layers=settings.layers,
            capabilities=Capabilities(
                tools=[*offer.tools, *offer.optional_tools],
                skills=[skill.name for skill in offer.skills],
                extensions=parent.extensions if parent else (await self.catalog.discover()).extensions,
            ),
            mode=mode,
        )
        prepared = msgspec.convert((await self.catalog.ask(order, Done)).value, Configuration)
        if role := roles.role_in(written, survey := await self.survey()):
            for doubt in roles.doubts(role, options, prepared, survey, order.capabilities.extensions):
                self.warn(doubt)
        return await anyio.to_thread.run_sync(self._vetted, prepared, configuration, hooks)

    async def model(
        self, written: dict[str, Json], configuration: Configuration, within: AgentConfig | None = None
    ) -> tuple[str, str]:
        survey, default, wanted = await self.survey(), await self._default_model(within), configuration.model
        called_for = written.get("model")
        if (effort := effort_in(written)) and (named := wanted or default):
            wanted = f"{models.parse(named).name}:{effort}"
        elif wanted and wanted != called_for and wanted in survey.models:  # only a call must name a thinking level
            wanted += f":{models.parse(default or '').thinking or 'off'}"
        names = ["inherit", *(f"{role.entry.name}-model" for role in survey.registered.roles)]
        unset = dict.fromkeys(names, default) if default else {}
        try:
            return models.resolve(wanted, self.settings, default, survey.models, unset | self.config.dynamic_aliases)
        except WorkflowError as error:
            role = None if called_for else roles.role_in(written, survey)
            if not role or not role.entry.model:
                raise
            message = f"The role file {role.entry.file} asks for {role.entry.model!r}. {error.failure.message}"
            raise WorkflowError(error.code, message) from None

    async def base_prompt(self, replacement: str | None) -> str | None:
        """As the run first read it. A bad file is no matter to an agent that has a `replacement`."""
        survey = await self.survey()
        for problem in survey.problems:
            if problem.kind == "prompt" and replacement is None:
                raise WorkflowError(Code.CONFIG_ERROR, problem.message)
        return survey.base_prompt

    async def fallback(self, reference: str, thinking: str) -> tuple[str, str]:
        """Unless it names a thinking level, it has that of the model which it stands in for."""
        survey, dynamic = await self.survey(), self.config.dynamic_aliases
        if models.follow(reference, dynamic | self.settings.model_aliases).thinking is None:
            reference += f":{thinking}"
        return models.resolve(reference, self.settings, None, survey.models, dynamic)

    async def resources(
        self, options: AgentOptions, configuration: Configuration, parent: AgentResources | None = None
    ) -> AgentResources:
        await self.base_prompt(configuration.system_prompt)
        candidates = parent.extensions if parent else (await self.catalog.discover()).extensions
        selected = selectors.select(candidates, configuration.extensions)
        offer = under_parent(await self._survey(selected), parent)
        owner = "Its parent" if parent else "The launching Pi" if self.config.choices.tools else "Pi"
        toolbox = Toolbox(offer, owner)
        toolbox.require(options.tools)
        for doubt in toolbox.doubts(options, self.settings.tools, configuration.tools):
            self.warn(doubt)
        excluded = sorted({*options.exclude_tools, *(parent.excluded_tools if parent else [])})
        skills = selectors.select((skill.name for skill in offer.skills), configuration.skills)
        scopes = configuration.context_files
        return AgentResources(
            tools=[name for name in toolbox.select(configuration.tools) if name not in excluded],
            extensions=parent.extensions if parent else selected,  # one may be a guard, which a model must not shed
            skills=[skill for skill in offer.skills if skill.name in skills],
            context_files=["global", "project", "cwd"] if scopes is None else scopes,
            excluded_tools=excluded,
            system_prompt=configuration.system_prompt,
            system_prompt_append=configuration.system_prompt_append,
            settings=configuration.settings,
        )

    async def lost(self, resources: AgentResources) -> list[str]:
        """The extensions and tools of an earlier day's equipment that are not to be had any more."""
        if gone := await self.lost_extensions(resources):
            return gone
        survey = await self._survey(resources.extensions)
        return [name for name in resources.tools if name not in (*survey.tools, *survey.optional_tools)]

    async def lost_extensions(self, resources: AgentResources) -> list[str]:
        discovered = (await self.catalog.discover()).extensions
        return [name for name in resources.extensions if name not in discovered]

    async def _default_model(self, within: AgentConfig | None) -> str | None:
        if within:
            return f"{within.model}:{within.thinking}"
        return self.config.model or (await self.survey()).default_model

    async def _project_extensions(self) -> list[str]:
        """Selectors choose what agents' sessions load. They take away no function, and lift no hook's policy."""
        found = await self.catalog.discover()
        selected = selectors.select(found.extensions, self.settings.extensions)
        return [name for name in found.extensions if name in selected or name in found.registrants]

    async def _anchored(self, written: list[str]) -> list[str]:
        if not written:
            return []
        return await anyio.to_thread.run_sync(lambda: [selectors.from_call(each, self.catalog.cwd) for each in written])

    def _vetted(self, prepared: Configuration, before: Configuration, hooks: list[Preparer]) -> Configuration:
        """The selectors that hooks have added are read as if they were in a settings file. Blocks."""
        for fault in filter(None, map(selectors.fault_in, [*prepared.tools, *prepared.skills, *prepared.extensions])):
            files = ", ".join(dict.fromkeys(hook.file for hook in hooks))
            raise WorkflowError(Code.INVALID_METADATA, f"After the preparation hooks of {files}, {fault}.")
        folder, env = Path(self.catalog.cwd), self.catalog.env
        extensions = [
            each if each in before.extensions else selectors.from_settings(each, folder, env)
            for each in prepared.extensions
        ]
        return msgspec.structs.replace(prepared, extensions=extensions)

    async def _survey(self, extensions: list[str]) -> Surveyed:
        if (key := tuple(extensions)) not in self._surveys:
            survey = preparers.without_bundled(await self.catalog.survey(extensions), self.settings.extensions)
            for problem in survey.problems:
                self.warn(str(problem))
            self._surveys[key] = with_children(under_session(survey, self.config.choices.tools))
        return self._surveys[key]

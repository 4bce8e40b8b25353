"""Resolves an agent's options, the settings and a harness's catalog into its model and resources.

The settings and the call make a configuration, which preparation hooks may rewrite freely. It is then resolved against
what the launching session and the parent have, so no hook can give an agent more than they do.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import anyio
import msgspec

from piewf_protocol.agents import CHILD_TOOLS, SPAWN_TOOL, SessionRequest
from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunConfig
from piewf_protocol.host import Candidates, Configuration, Done, PreparationHook, Prepare, Project, RegistrySnapshot
from piewf_protocol.settings import Settings
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.options import AgentOptions, agent_options, effort_in, likely_mistakes
from piewfd.harnesses.preparation import hooks
from piewfd.harnesses.preparation.resources import AgentResources, check_tools, under_parent, under_session
from piewfd.settings import models, selectors

Mode = Literal["execution", "inspection"]


@dataclass(frozen=True)
class AgentConfig:
    """An agent's resolved model and resources."""

    model: str
    thinking: str
    resources: AgentResources
    label: str | None = None
    """A label from a hook, if the call has none."""
    role: str | None = None
    named: str | None = None
    """The model as the call or a hook named it, which may be an alias."""
    max_turns: int | None = None
    """A limit from a hook, for a call that has none."""


@dataclass(frozen=True)
class AgentConfigResolver:
    """Resolves the agents of one run. In its methods, `written` is a call's options as they were written."""

    catalog: Catalog
    config: RunConfig
    warn: Callable[[str], None]
    _snapshots: dict[tuple[str, ...] | None, RegistrySnapshot] = field(default_factory=dict)
    """A cache by list of extensions, where None stands for the project's own."""

    @property
    def settings(self) -> Settings:
        return self.config.settings

    async def project(self) -> Project:
        """Return the folder, trust and extensions that a host loads for the run, whatever one agent selects."""
        return await self.catalog.project(await self._project_extensions())

    async def snapshot(self) -> RegistrySnapshot:
        """Return the models, tools and registrations that the run's extensions offer."""
        if None not in self._snapshots:
            self._snapshots[None] = await self._snapshot_with(await self._project_extensions())
        return self._snapshots[None]

    async def turns_off_extensions(self) -> bool:
        """Tell whether the settings turn off any of the discovered extensions."""
        discovered = (await self.catalog.discover()).extensions
        return selectors.select(discovered, self.settings.extensions) != discovered

    async def require_function(self, name: str) -> FunctionEntry:
        functions = {each.name: each for each in (await self.snapshot()).registered.functions}
        if name not in functions:
            message = f"No extension registers the function {name}. `piewfctl catalog` lists those that are registered."
            raise WorkflowError(Code.MISSING_WORKFLOW, message)
        return functions[name]

    async def resolve(
        self,
        written: dict[str, Json],
        *,
        parent: AgentConfig | None = None,
        mode: Mode = "execution",
        cwd: str | None = None,
    ) -> AgentConfig:
        """Validate a call, run its hooks, and resolve the result. `parent` limits a child, and `cwd` is its folder."""
        options, registered = agent_options(written), (await self.snapshot()).registered
        hooks.refuse_undeclared(registered, written)
        for warning in likely_mistakes(written, hooks.declared_options(registered.preparation_hooks)):
            self.warn(warning)
        selected = hooks.hooks_for(registered, written)
        for hook in selected:
            await hooks.validate_options(hook, written)
        configuration = await self.configure(written, options, selected, parent=parent, mode=mode, cwd=cwd)
        role = hooks.role_named(written) if any(hook.name == "roles" for hook in selected) else None
        return AgentConfig(
            *await self.model(written, configuration, parent),
            await self.resources(options, configuration, parent.resources if parent else None),
            label=None if options.label else configuration.label,
            role=role if isinstance(role, str) else None,
            named=configuration.model,
            max_turns=configuration.max_turns,
        )

    async def configure(
        self,
        written: dict[str, Json],
        options: AgentOptions,
        selected: list[PreparationHook],
        *,
        parent: AgentConfig | None = None,
        mode: Mode = "inspection",
        cwd: str | None = None,
    ) -> Configuration:
        """Combine the settings with the call's options, and run these preparation hooks on the result."""
        settings, inherited = self.settings, parent.resources if parent else None
        configuration = Configuration(
            tools=settings.tools + options.tools,
            skills=settings.skills + options.skills,
            extensions=settings.extensions + await self._absolute(options.extensions),
            system_prompt_append="",
            settings=inherited.settings if inherited else settings.extension_settings,
            label=options.label,
            model=options.model,
            context_files=options.context_files,
        )
        if not selected:
            return configuration
        available = under_parent(await self.snapshot(), inherited)
        request = Prepare(
            project=await self.project(),
            hooks=[hook.name for hook in selected],
            custom=available.registered.custom,
            configuration=configuration,
            options=written,
            cwd=cwd or self.catalog.cwd,
            model=await self._default_model(parent),
            aliases=settings.model_aliases,
            dynamic_aliases=self.config.dynamic_aliases,
            layers=settings.layers,
            capabilities=Candidates(
                tools=[*available.tools, *available.optional_tools],
                skills=[skill.name for skill in available.skills],
                extensions=inherited.extensions if inherited else (await self.catalog.discover()).extensions,
            ),
            mode=mode,
        )
        prepared = msgspec.convert((await self.catalog.ask(request, Done)).value, Configuration)
        if role := hooks.user_role(written, snapshot := await self.snapshot()):
            for warning in hooks.role_warnings(role, options, prepared, snapshot, request.capabilities.extensions):
                self.warn(warning)
        return await anyio.to_thread.run_sync(self._validated, prepared, configuration, selected)

    async def model(
        self, written: dict[str, Json], configuration: Configuration, parent: AgentConfig | None = None
    ) -> tuple[str, str]:
        """Return the `provider/id` and thinking level for a configuration."""
        snapshot, default, wanted = await self.snapshot(), await self._default_model(parent), configuration.model
        called_for = written.get("model")
        if (effort := effort_in(written)) and (named := wanted or default):
            wanted = f"{models.parse(named).name}:{effort}"
        elif wanted and wanted != called_for and wanted in snapshot.models:  # It gets the default thinking level.
            wanted += f":{models.parse(default or '').thinking or 'off'}"
        names = ["inherit", *(f"{role.entry.name}-model" for role in snapshot.registered.roles)]
        unset = dict.fromkeys(names, default) if default else {}
        try:
            return models.resolve(wanted, self.settings, default, snapshot.models, unset | self.config.dynamic_aliases)
        except WorkflowError as error:
            role = None if called_for else hooks.user_role(written, snapshot)
            if not role or not role.entry.model:
                raise
            message = f"The role file {role.entry.file} asks for {role.entry.model!r}. {error.failure.message}"
            raise WorkflowError(error.code, message) from None

    async def likely_model(self, written: dict[str, Json]) -> tuple[str, str]:
        """Return the model after only the bundled hooks, for a dry run. An unavailable one is returned as named."""
        selected = list(filter(hooks.is_bundled, hooks.hooks_for((await self.snapshot()).registered, written)))
        configuration = await self.configure(written, agent_options(written), selected)
        try:
            return await self.model(written, configuration)
        except WorkflowError as error:
            if error.code != Code.UNKNOWN_MODEL:
                raise
        return self.model_as_named(configuration.model)

    def model_as_named(self, name: str | None) -> tuple[str, str]:
        """Follow the aliases of a model, or of the default one, without checking that it exists."""
        model, thinking = models.follow_aliases(name or self.config.model or "default", self.settings.model_aliases)
        return model, thinking or "off"

    async def session_request(self, resources: AgentResources) -> "partial[SessionRequest]":
        """Return a constructor of session requests, with the fields that an agent's resources decide filled in."""
        child_tools = CHILD_TOOLS if SPAWN_TOOL in resources.tools else ()
        return partial(
            SessionRequest,
            tools=resources.tools,
            extensions=resources.extensions,
            skills=resources.skills,
            context_files=resources.context_files,
            child_tools=[name for name in child_tools if name not in resources.excluded_tools],
            system_prompt=resources.system_prompt,
            base_prompt=await self._base_prompt(resources.system_prompt),
            system_prompt_append=resources.system_prompt_append,
            settings=resources.settings,
        )

    async def _base_prompt(self, replacement: str | None) -> str | None:
        """Return the agents' SYSTEM.md as the run first read it. A bad file is an error unless it is replaced."""
        snapshot = await self.snapshot()
        for problem in snapshot.problems:
            if problem.kind == "prompt" and replacement is None:
                raise WorkflowError(Code.CONFIG_ERROR, problem.message)
        return snapshot.base_prompt

    async def fallback(self, reference: str, thinking: str) -> tuple[str, str]:
        """Resolve a fallback model. `thinking` is its level unless the reference names one."""
        snapshot, dynamic = await self.snapshot(), self.config.dynamic_aliases
        if models.follow_aliases(reference, dynamic | self.settings.model_aliases).thinking is None:
            reference += f":{thinking}"
        return models.resolve(reference, self.settings, None, snapshot.models, dynamic)

    async def resources(
        self, options: AgentOptions, configuration: Configuration, parent: AgentResources | None = None
    ) -> AgentResources:
        """Apply a configuration's selectors to what the harness, or the parent, offers."""
        await self._base_prompt(configuration.system_prompt)
        candidates = parent.extensions if parent else (await self.catalog.discover()).extensions
        selected = selectors.select(candidates, configuration.extensions)
        available = under_parent(await self._snapshot_with(selected), parent)
        owner = "Its parent" if parent else "The launching Pi" if self.config.choices.tools else "Pi"
        for warning in check_tools(available, owner, options, self.settings.tools, configuration.tools):
            self.warn(warning)
        tools = selectors.select(available.tools, configuration.tools, available.optional_tools)
        excluded = sorted({*options.exclude_tools, *(parent.excluded_tools if parent else [])})
        skills = selectors.select((skill.name for skill in available.skills), configuration.skills)
        scopes = configuration.context_files
        return AgentResources(
            tools=[name for name in tools if name not in excluded],
            extensions=parent.extensions if parent else selected,  # A child cannot shed a guard.
            skills=[skill for skill in available.skills if skill.name in skills],
            context_files=["global", "project", "cwd"] if scopes is None else scopes,
            excluded_tools=excluded,
            system_prompt=configuration.system_prompt,
            system_prompt_append=configuration.system_prompt_append,
            settings=configuration.settings,
        )

    async def missing_resources(self, resources: AgentResources) -> list[str]:
        """Return the extensions or tools of an earlier agent that are no longer offered."""
        if gone := await self.missing_extensions(resources):
            return gone
        snapshot = await self._snapshot_with(resources.extensions)
        return [name for name in resources.tools if name not in (*snapshot.tools, *snapshot.optional_tools)]

    async def missing_extensions(self, resources: AgentResources) -> list[str]:
        discovered = (await self.catalog.discover()).extensions
        return [name for name in resources.extensions if name not in discovered]

    async def _default_model(self, parent: AgentConfig | None) -> str | None:
        if parent:
            return f"{parent.model}:{parent.thinking}"
        return self.config.model or (await self.snapshot()).default_model

    async def _project_extensions(self) -> list[str]:
        """Return the selected extensions and all those for workflows, since selectors remove no function or hook."""
        found = await self.catalog.discover()
        selected = selectors.select(found.extensions, self.settings.extensions)
        return [name for name in found.extensions if name in selected or name in found.workflow_extensions]

    async def _absolute(self, written: list[str]) -> list[str]:
        if not written:
            return []
        return await anyio.to_thread.run_sync(lambda: [selectors.from_call(each, self.catalog.cwd) for each in written])

    def _validated(self, prepared: Configuration, before: Configuration, ran: list[PreparationHook]) -> Configuration:
        """Validate the hooks' selectors, and resolve their paths as in a settings file. This blocks on the disk."""
        if error := selectors.first_error([*prepared.tools, *prepared.skills, *prepared.extensions]):
            files = ", ".join(dict.fromkeys(hook.file for hook in ran))
            raise WorkflowError(Code.INVALID_METADATA, f"After the preparation hooks of {files}, {error}.")
        folder, env = Path(self.catalog.cwd), self.catalog.env
        extensions = [
            each if each in before.extensions else selectors.from_settings(each, folder, env)
            for each in prepared.extensions
        ]
        return msgspec.structs.replace(prepared, extensions=extensions)

    async def _snapshot_with(self, extensions: list[str]) -> RegistrySnapshot:
        if (key := tuple(extensions)) not in self._snapshots:
            snapshot = hooks.without_bundled(await self.catalog.snapshot(extensions), self.settings.extensions)
            for problem in snapshot.problems:
                self.warn(str(problem))
            self._snapshots[key] = under_session(snapshot, self.config.choices.tools)
        return self._snapshots[key]

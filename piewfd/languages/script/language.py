"""JavaScript as a workflow language: finds a script, checks it before anything is paid for, and opens it."""

import re
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from piewf_protocol.base import Dialect
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.catalog import ScriptEntry
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import RunCreated
from piewf_protocol.results import Checked, Diagnostic
from piewfd.engine.landing.handler import LANDING_HANDLERS, LandHandler
from piewfd.engine.launch.context import LaunchContext, launch_context, read_context
from piewfd.engine.launch.draft import warn_of_sandbox
from piewfd.engine.launch.language import Language, Submission, ValidatedLaunch, Validation
from piewfd.engine.launch.preflight import call_of, examine
from piewfd.engine.launch.source import read_source
from piewfd.engine.program import LiteralCall, Program
from piewfd.engine.services import Services
from piewfd.languages.script.analysis.outline import REPLACEABLE
from piewfd.languages.script.functions import FunctionHandler
from piewfd.languages.script.messages import Outline
from piewfd.languages.script.nested import SpecWithScripts
from piewfd.languages.script.saved import SavedScripts
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.operations.shell.handler import ShellHandler, require_fit_for_sandbox

_NAME = re.compile(r"[\w:-]{1,200}")
_OFTEN_CAUGHT = (Code.MISSING_WORKFLOW, Code.UNKNOWN_AGENT_TYPE)
"""These errors only cause a warning, because scripts catch them to see whether a plugin is installed."""


@dataclass(frozen=True)
class ScriptSpec(SpecWithScripts):
    """A script with its arguments."""

    language = "javascript"
    own_handlers = {"function": FunctionHandler, **LANDING_HANDLERS}

    def open(self, created: RunCreated) -> AbstractAsyncContextManager[Program]:
        budget = BudgetSnapshot(created.token_limit, 0)
        return self.scripts.workers.open(self.source, self.args, created.functions, created.dialect, budget)


class ScriptLanguage(Language):
    """Takes every submission that no other language has, and reads it as a script."""

    spec_type = ScriptSpec

    def __init__(self, tasks: TaskGroup, services: Services) -> None:
        super().__init__(tasks, services)
        primitives = [kind for kind, handler in ScriptSpec.handlers().items() if handler.is_primitive]
        self._scripts = SavedScripts(ScriptWorkers(tasks, primitives=primitives))

    def load(self, source: str, args: bytes, compiled: bytes | None) -> ScriptSpec:
        return ScriptSpec(source, args, self._scripts)

    async def saved_workflows(self, context: LaunchContext) -> list[ScriptEntry]:
        return await self._scripts.listed(context.resolver)

    async def validate(self, submission: Submission, *, thoroughly: bool) -> Validation:
        """Check a script's syntax and literal calls. Stop before consulting Pi at an error, unless `thoroughly`."""
        errors: list[Failure] = []
        warnings: dict[str, int | None] = {}
        dialect: Dialect | None = None
        try:
            source = await read_source(submission.script, await self._path_of(submission), submission.found_in)
            outline = await self._scripts.outline(source, submission.choices.dialect)
            dialect = outline.dialect
            if (errors := outline.problems) and not thoroughly:
                return Validation(_report(errors, warnings, dialect), WorkflowError.of(errors[0]))
            context = await _context_for(outline, submission, self.services)
            warn_of_sandbox(submission, context)
            errors, warnings = await self._errors_in(outline, context, submission.sandbox), context.warnings
        except WorkflowError as error:
            return Validation(_report([*errors, error.failure], warnings, dialect), error)
        if errors:
            return Validation(_report(errors, warnings, dialect), _refusal(errors[0], context))
        # A function, or an agent's `isolation` option, can open a worktree too.
        may_open = outline.kinds & {"worktree", "function"} or context.functions or "isolation" in source.text
        spec, header = self.load(source.text, b"", None), outline.header
        launch = ValidatedLaunch(
            spec, source.path, context, header.name, header.description, outline.phases, dialect or "pi", bool(may_open)
        )
        return Validation(_report([], warnings, dialect), launch)

    async def _path_of(self, submission: Submission) -> str | None:
        """Return the submitted path or, for a word that names no file, that of the saved script with this name."""
        given = submission.script_path
        if given and _NAME.fullmatch(given) and not await anyio.Path(submission.found_in, given).exists():
            with suppress(WorkflowError):  # The missing file is reported instead.
                context = await read_context(submission.caller, submission.choices, self.services, has_agents=True)
                return await self._scripts.file_of(given, context.resolver)
        return given

    async def _errors_in(self, outline: Outline, context: LaunchContext, sandbox: str | None) -> list[Failure]:
        """Return the script's errors in the order of their lines, and add its warnings to the context."""
        found = list(outline.problems)
        for warning in outline.warnings:
            context.warn(warning.message, warning.line)
        for call in [*outline.calls, *await _calls_of_functions(context)]:
            try:
                if call.kind == "function":
                    await self._scripts.file_of(call.options["name"], context.resolver)
                elif call.kind == "land" and "land" not in context.functions:
                    LandHandler.parse("", call.options)
                elif call.kind == "shell":
                    require_fit_for_sandbox(ShellHandler.parse("", call.options).options, sandbox)
                await examine(call, context)
            except WorkflowError as error:
                if error.code in _OFTEN_CAUGHT:
                    context.warn(error.failure.message, call.line)
                else:
                    found.append(replace(error.failure, line=call.line or None))
        return sorted(found, key=lambda failure: failure.line or 0)


async def _context_for(outline: Outline, submission: Submission, services: Services) -> LaunchContext:
    """Return a script's launch context. This consults Pi only if the script has agents, or may call functions."""
    caller, choices = submission.caller, submission.choices
    has_agents = "agent" in outline.kinds and not choices.on
    agents = [call for call in outline.calls if call.kind == "agent"]
    all_are_remote = bool(agents) and all(call.names_queue for call in agents)
    try:
        needs_pi = has_agents or bool(outline.undefined_names)
        context = await launch_context(caller, choices, services, has_agents=needs_pi, is_dry=submission.is_dry)
    except WorkflowError as error:
        if (has_agents and not all_are_remote) or error.code != Code.PI_UNAVAILABLE:
            raise
        context = await launch_context(caller, choices, services, has_agents=False)
    registered = (await context.resolver.snapshot()).registered.functions if context.has_agents else []
    context.functions = [each.name for each in registered if each.name in outline.undefined_names]
    context.has_agents &= has_agents or bool(context.functions)
    for name, line in outline.undefined_names.items():
        if line and name not in (*context.functions, *REPLACEABLE):
            context.warn(f"{name} is not defined, and no extension registers a function of that name.", line)
    return context


async def _calls_of_functions(context: LaunchContext) -> list[LiteralCall]:
    """List the calls that the script's registered functions are known to make."""
    roles = (await context.resolver.snapshot()).registered.required_roles if context.functions else {}
    return [call_of(role) for name in context.functions for role in roles.get(name, [])]


def _refusal(error: Failure, context: LaunchContext) -> WorkflowError:
    """Return the error with the launch's general warnings, since one may be its cause, such as a broken models.json."""
    notes = [warning for warning, line in context.warnings.items() if line is None]
    lines = [f"Note: {note}" for note in notes if not note.endswith(error.message)]
    return WorkflowError(error.code, "\n".join([error.message, *lines]), error.line)


def _report(errors: list[Failure], warnings: dict[str, int | None], dialect: Dialect | None) -> Checked:
    diagnostics = [Diagnostic(error.code, "error", error.message, error.line) for error in errors]
    diagnostics += [Diagnostic("WARNING", "warning", text, line) for text, line in warnings.items()]
    return Checked(not errors, sorted(diagnostics, key=lambda each: each.line or 0), dialect=dialect)

"""Tells a graph from a script, and vets a script."""

import re
from contextlib import suppress

import anyio

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Failure, WorkflowError
from piewf_protocol.results import Checked, Diagnostic
from piewfd.engine.launch.context import read_context, script_context
from piewfd.engine.launch.preflight import mistakes, refusal
from piewfd.engine.launch.sandbox import warn_of_sandbox
from piewfd.engine.launch.submission import Submission, ValidatedLaunch, Validation
from piewfd.engine.scripts.source import read_source
from piewfd.engine.services import Services
from piewfd.languages.graph.launch.reading import graph_in
from piewfd.languages.graph.launch.vetting import validate_graph

_NAME = re.compile(r"[\w:-]{1,200}")


async def validate(submission: Submission, services: Services, *, thoroughly: bool = False) -> Validation:
    """Unless `thoroughly`, Pi is not asked about a script that has mistakes of its own."""
    errors: list[Failure] = []
    warnings: dict[str, int | None] = {}
    dialect: Dialect | None = None
    try:
        if graph := await anyio.to_thread.run_sync(graph_in, submission):
            return await validate_graph(graph, submission, services)
        source = await read_source(submission.script, await _path_of(submission, services), submission.found_in)
        outline = await services.workers.outline(
            source.text, submission.choices.dialect, lives_with_claude=source.lives_with_claude
        )
        dialect = outline.dialect
        if (errors := outline.problems) and not thoroughly:
            return Validation(_report(errors, warnings, dialect), WorkflowError.of(errors[0]))
        context = await script_context(
            outline, submission.caller, submission.choices, services, is_dry=submission.is_dry
        )
        warn_of_sandbox(submission, None, context)
        errors, warnings = await mistakes(outline, context, services.saved, submission.sandbox), context.warnings
    except WorkflowError as error:
        return Validation(_report([*errors, error.failure], warnings, dialect), error)
    # A function, or an agent's `isolation` option, can open one too.
    has_worktrees = bool(outline.kinds & {"worktree", "function"} or context.functions or "isolation" in source.text)
    result = (
        refusal(errors[0], context)
        if errors
        else ValidatedLaunch(source, context, outline.phases, None, dialect or "pi", outline.header, has_worktrees)
    )
    return Validation(_report(errors, warnings, dialect), result)


async def _path_of(submission: Submission, services: Services) -> str | None:
    """A word that names no file may name a saved script."""
    given = submission.script_path
    if given and _NAME.fullmatch(given) and not await anyio.Path(submission.found_in, given).exists():
        with suppress(WorkflowError):  # the missing file is then the fault to tell
            context = await read_context(submission.caller, submission.choices, services, has_agents=True)
            return await services.saved.file_of(given, context.resolver)
    return given


def _report(errors: list[Failure], warnings: dict[str, int | None], dialect: Dialect | None) -> Checked:
    diagnostics = [Diagnostic(error.code, "error", error.message, error.line) for error in errors]
    diagnostics += [Diagnostic("WARNING", "warning", text, line) for text, line in warnings.items()]
    return Checked(not errors, sorted(diagnostics, key=lambda each: each.line or 0), dialect=dialect)

"""Vets a graph: its own lint, and then what only the machine can tell, such as its models and its repository."""

from pathlib import Path

from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.graph import TOOL_EVENTS, CompiledGraph
from piewf_protocol.results import Checked, Diagnostic
from piewfd.engine.launch.context import WOULD_REFUSE, LaunchContext, launch_context
from piewfd.engine.launch.sandbox import warn_of_sandbox
from piewfd.engine.launch.submission import Submission, ValidatedLaunch, Validation
from piewfd.engine.scripts.source import Source
from piewfd.engine.services import Services
from piewfd.languages.graph.launch.models import assign_models, command_line_nodes, needs_pi
from piewfd.languages.graph.launch.reading import GraphFile
from piewfd.languages.graph.launch.revision import in_same_workspace, read_revision
from piewfd.languages.graph.launch.workspace import in_working_dir, with_possible_mode
from piewfd.operations.remote.wire import not_remote

_TOLD = 10


async def validate_graph(file: GraphFile, submission: Submission, services: Services) -> Validation:
    reading = await read_revision(file, submission, services)
    report = Checked(reading.compiled is not None, reading.diagnostics, reading.nodes, reading.edges)
    if reading.compiled is None:
        return Validation(report, graph_refusal(reading.diagnostics))

    # The graph itself is valid, so `check` only warns of what would refuse it here and now.
    try:
        compiled, context, unknown = await _in_context(reading.compiled, submission, services)
    except WorkflowError as error:
        return Validation(_with(report, [Diagnostic(error.code, "warning", error.failure.message, None)]), error)
    report = _with(report, [*unknown, *(Diagnostic("WARNING", "warning", *each) for each in context.warnings.items())])
    if unknown and not context.is_dry:
        return Validation(report, WorkflowError(Code.UNKNOWN_MODEL, unknown[0].message, unknown[0].line))
    for each in unknown:
        context.warn(f"{WOULD_REFUSE}{each.message}", each.line)
    for each in reading.diagnostics:
        context.warn(_line(each))
    return Validation(report, ValidatedLaunch(Source(reading.source, reading.source_path), context, compiled=compiled))


async def _in_context(
    compiled: CompiledGraph, submission: Submission, services: Services
) -> tuple[CompiledGraph, LaunchContext, list[Diagnostic]]:
    caller = await in_working_dir(
        submission.caller, None if submission.is_retry else compiled.configuration.working_dir
    )
    is_dry, is_remote = submission.is_dry or compiled.configuration.dry_run, bool(submission.choices.on)
    has_agents = needs_pi(compiled.graph) and not is_remote
    if submission.is_retry and is_dry != submission.is_dry:
        message = "A real run's retry is real. Take `dry_run` out of `run.execution.mode`, or launch a new run."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    context = await launch_context(caller, submission.choices, services, has_agents=has_agents, is_dry=is_dry)
    compiled, unknown = await assign_models(compiled, context if context.has_agents else None, is_remote=is_remote)
    if any(hook.event in TOOL_EVENTS for hook in compiled.configuration.hooks):
        if is_remote:
            raise not_remote("A hook on tool calls", "Take the hook out")
        for name in command_line_nodes(compiled.graph):
            context.warn(f"No hook sees or can refuse the tool calls of {name}, which has `backend=cli`.")
    warn_of_sandbox(submission, compiled, context)
    if earlier := submission.earlier_graph:
        configuration = in_same_workspace(compiled.configuration, earlier.configuration, context)
    else:
        configuration = await with_possible_mode(compiled.configuration, context)
    return replace(compiled, configuration=configuration), context, unknown


def _with(report: Checked, more: list[Diagnostic]) -> Checked:
    return replace(report, diagnostics=[*report.diagnostics, *more])


def graph_refusal(diagnostics: list[Diagnostic]) -> WorkflowError:
    errors = [_line(each) for each in diagnostics if each.severity == "error"]
    rest = [f"And {len(errors) - _TOLD} more, which `piewfctl check` lists."] if len(errors) > _TOLD else []
    return WorkflowError(Code.INVALID_GRAPH, "\n".join([*errors[:_TOLD], *rest]))


def _line(found: Diagnostic) -> str:
    name = Path(found.file).name if found.file else ""
    place = (f"{name}:{found.line}" if name else f"Line {found.line}") if found.line else name
    return f"{place}{': ' if place else ''}{found.message} {found.fix or ''}".rstrip() + f" [{found.rule}]"

"""DOT graphs as a workflow language: lints a graph, checks it against this machine, and opens it."""

from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.graph import TOOL_EVENTS, CompiledGraph
from piewf_protocol.results import Checked, Diagnostic
from piewfd.engine.launch.context import WOULD_REFUSE, LaunchContext, launch_context
from piewfd.engine.launch.draft import warn_of_sandbox
from piewfd.engine.launch.language import Language, Submission, ValidatedLaunch, Validation
from piewfd.engine.services import Services
from piewfd.languages.graph.launch.models import assign_models, assign_models_on_worker, nodes_using
from piewfd.languages.graph.launch.reading import GraphFile, graph_in
from piewfd.languages.graph.launch.revision import in_same_workspace, read_revision
from piewfd.languages.graph.launch.workspace import in_working_dir, with_possible_mode
from piewfd.languages.graph.spec import GraphSpec
from piewfd.operations.remote.wire import not_remote

_GOAL_LENGTH = 500
_ERRORS_SHOWN = 10


class GraphLanguage(Language):
    """Takes the submissions that are DOT graphs, or TOML files and names that lead to one."""

    spec_type = GraphSpec

    async def validate(self, submission: Submission, *, thoroughly: bool) -> Validation | None:
        file = await anyio.to_thread.run_sync(graph_in, submission)
        return await _validate(file, submission, self.services) if file else None

    def load(self, source: str, args: bytes, compiled: bytes | None) -> GraphSpec:
        assert compiled
        return GraphSpec(source, args, msgspec.json.decode(compiled, type=CompiledGraph))

    @staticmethod
    async def options_on_worker(kind: str, options: dict[str, Json], context: LaunchContext) -> dict[str, Json]:
        return await assign_models_on_worker(options, context) if kind == "agent" else options


async def _validate(file: GraphFile, submission: Submission, services: Services) -> Validation:
    loaded = await read_revision(file, submission, services)
    report = Checked(loaded.compiled is not None, loaded.diagnostics, loaded.nodes, loaded.edges)
    if loaded.compiled is None:
        return Validation(report, graph_refusal(loaded.diagnostics))

    # The graph itself is valid, so `check` only warns of what would refuse it here and now.
    try:
        compiled, context, unknown = await _in_context(loaded.compiled, submission, services)
    except WorkflowError as error:
        return Validation(
            _with_diagnostics(report, [Diagnostic(error.code, "warning", error.failure.message, None)]), error
        )
    report = _with_diagnostics(
        report, [*unknown, *(Diagnostic("WARNING", "warning", *each) for each in context.warnings.items())]
    )
    if unknown and not context.is_dry:
        return Validation(report, WorkflowError(Code.UNKNOWN_MODEL, unknown[0].message, unknown[0].line))
    for each in unknown:
        context.warn(f"{WOULD_REFUSE}{each.message}", each.line)
    for each in loaded.diagnostics:
        context.warn(_format_diagnostic(each))
    launch = ValidatedLaunch(
        GraphSpec(loaded.source, b"", compiled),
        loaded.source_path,
        context,
        description=compiled.graph.goal[:_GOAL_LENGTH] or None,
        sandbox=compiled.configuration.sandbox,
        network=compiled.configuration.network,
    )
    return Validation(report, launch)


async def _in_context(
    compiled: CompiledGraph, submission: Submission, services: Services
) -> tuple[CompiledGraph, LaunchContext, list[Diagnostic]]:
    """Fit the graph to this machine: its models and where it works. Also return a warning for each unknown model."""
    caller = await in_working_dir(submission.caller, None if submission.earlier else compiled.configuration.working_dir)
    is_dry, is_remote = submission.is_dry or compiled.configuration.dry_run, bool(submission.choices.on)
    has_agents = any(nodes_using(compiled.graph, "agent", "prompt")) and not is_remote
    if submission.earlier and is_dry != submission.is_dry:
        message = "A real run's retry is real. Take `dry_run` out of `run.execution.mode`, or launch a new run."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    context = await launch_context(caller, submission.choices, services, has_agents=has_agents, is_dry=is_dry)
    compiled, unknown = await assign_models(compiled, context if context.has_agents else None, is_remote=is_remote)
    if any(hook.event in TOOL_EVENTS for hook in compiled.configuration.hooks):
        if is_remote:
            raise not_remote("A hook on tool calls", "Take the hook out")
        for name in nodes_using(compiled.graph, "cli"):
            context.warn(f"No hook sees or can refuse the tool calls of {name}, which has `backend=cli`.")
    warn_of_sandbox(submission, context, compiled.configuration.sandbox, compiled.configuration.network)
    if isinstance(submission.earlier, GraphSpec):
        configuration = in_same_workspace(compiled.configuration, submission.earlier.compiled.configuration, context)
    else:
        configuration = await with_possible_mode(compiled.configuration, context)
    return replace(compiled, configuration=configuration), context, unknown


def _with_diagnostics(report: Checked, more: list[Diagnostic]) -> Checked:
    return replace(report, diagnostics=[*report.diagnostics, *more])


def graph_refusal(diagnostics: list[Diagnostic]) -> WorkflowError:
    """Return the error that refuses a graph, with its first few errors."""
    errors = [_format_diagnostic(each) for each in diagnostics if each.severity == "error"]
    if len(errors) > _ERRORS_SHOWN:
        errors[_ERRORS_SHOWN:] = [f"And {len(errors) - _ERRORS_SHOWN} more, which `piewfctl check` lists."]
    return WorkflowError(Code.INVALID_GRAPH, "\n".join(errors))


def _format_diagnostic(found: Diagnostic) -> str:
    name = Path(found.file).name if found.file else ""
    place = (f"{name}:{found.line}" if name else f"Line {found.line}") if found.line else name
    return f"{place}{': ' if place else ''}{found.message} {found.fix or ''}".rstrip() + f" [{found.rule}]"

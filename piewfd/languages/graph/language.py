"""DOT graphs as a workflow language: find and compile a submitted graph, and fit it to this machine for a launch."""

import dataclasses
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunCreated
from piewf_protocol.graph import TOOL_EVENTS, CompiledGraph, Configuration
from piewf_protocol.landing import PullRequestPolicy
from piewf_protocol.results import Checked, Diagnostic
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.engine.landing.handler import LANDING_HANDLERS
from piewfd.engine.launch.context import WOULD_REFUSE, LaunchContext, launch_context
from piewfd.engine.launch.draft import warn_of_sandbox
from piewfd.engine.launch.language import Language, ProgramSpec, Submission, ValidatedLaunch, Validation
from piewfd.engine.program import Program
from piewfd.engine.services import Services
from piewfd.languages.graph.compiler.load import CompileResult, find_named_graph, is_graph, load
from piewfd.languages.graph.interpreter.program import graph_program
from piewfd.languages.graph.models import assign_models, assign_models_on_worker, nodes_using
from piewfd.languages.graph.operations import GRAPH_HANDLERS, GraphToolHooks
from piewfd.operations.remote.wire import not_remote
from piewfd.operations.run_context import RunPolicy, StallLimit
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.store.consent import consent_file
from piewfd.workspaces.git import Git

_GOAL_LENGTH = 500
_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class GraphSpec(ProgramSpec):
    """A graph's source and its compiled form, which is stored so that no file is read again."""

    language = "dot"
    own_handlers = {**LANDING_HANDLERS, **GRAPH_HANDLERS}

    compiled: CompiledGraph

    def open(self, created: RunCreated) -> AbstractAsyncContextManager[Program]:
        run_id, is_dry = created.origin or created.run_id, created.dry_run
        program = graph_program(self.compiled, run_id, created.cwd, is_dry=is_dry, pull_request=created.pull_request)
        return nullcontext(program)

    def policy(self, created: RunCreated) -> RunPolicy:
        configuration, graph = self.compiled.configuration, self.compiled.graph
        hooks = [each for each in configuration.hooks if each.event in TOOL_EVENTS]
        stall_ms = graph.stall_timeout_ms
        return RunPolicy(
            tool_hooks=GraphToolHooks(hooks, created.origin or created.run_id, graph.name) if hooks else None,
            prepare_steps=configuration.prepare,
            prepared_worktree=GRAPH_WORKTREE,
            stall_limit=StallLimit(stall_ms, Code.GRAPH_FAILED, "the graph's `stall_timeout`") if stall_ms else None,
            auto_approve=configuration.auto_approve,
            retro=configuration.retro,
            commit_subject=lambda request: f"{request.scope[-1].name}: {request.title}",
        )

    def compiled_form(self) -> CompiledGraph:
        return self.compiled

    async def configure(self, created: RunCreated, sandbox: SandboxPolicy) -> tuple[ProgramSpec, RunCreated]:
        configuration = await _with_settled_mode(self.compiled.configuration, sandbox)
        spec = dataclasses.replace(self, compiled=replace(self.compiled, configuration=configuration))
        created = replace(created, pull_request=await _pull_request_policy(configuration, sandbox))
        return spec, replace(created, sandbox=replace(created.sandbox, env=configuration.env, withholds_secrets=True))

    def warn_of_edit(self, created: RunCreated, context: LaunchContext, method: str) -> None:
        kept, asked = created.sandbox, self.compiled.configuration
        if asked.env != kept.env:
            context.warn("The new `run.sandbox.env` applies only to nodes that run again. To force one, use --rerun.")
        lacks_sandbox = kept.provider == "local" and asked.sandbox not in (None, "local")
        if (lacks_sandbox or (kept.network and not asked.network)) and not created.dry_run:
            context.warn(
                f"A {method} keeps its run's sandbox, which is looser than `run.sandbox`. Start a new run to apply it."
            )


async def _with_settled_mode(configuration: Configuration, sandbox: SandboxPolicy) -> Configuration:
    """Resolve the modes `clean` and `dirty`. This uses the sandbox, as a repository can make git run programs."""
    if configuration.worktree_mode in ("always", "never"):
        return configuration
    git = Git(sandbox.launch_folder, sandbox.env)
    bwrap = await sandbox.of_reading(await git("rev-parse", "--path-format=absolute", "--git-common-dir"))
    found = "dirty" if await git.in_sandbox(bwrap)("status", "--porcelain") else "clean"
    return replace(configuration, worktree_mode="always" if configuration.worktree_mode == found else "never")


async def _pull_request_policy(configuration: Configuration, sandbox: SandboxPolicy) -> PullRequestPolicy | None:
    """Settle whether the run opens the pull request that it asks for. A dry run has no worktree, and so none."""
    if not configuration.pull_request or configuration.worktree_mode == "never" or sandbox.checkout is None:
        return None
    if sandbox.is_on:
        return PullRequestPolicy(configuration.pull_request_is_draft, automatic=False)
    has_consent = await anyio.Path(consent_file(sandbox.daemon_paths.store, sandbox.checkout)).exists()
    return PullRequestPolicy(configuration.pull_request_is_draft, automatic=has_consent, awaits_consent=not has_consent)


class GraphFile(NamedTuple):
    """A graph, by either its path or its text."""

    path: Path | None
    text: str | None


class GraphLanguage(Language):
    """The language of DOT graphs, which can be given directly, through a TOML file, or by name."""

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
    loaded = await _read_revision(file, submission, services)
    report = Checked(loaded.compiled is not None, loaded.diagnostics, loaded.nodes, loaded.edges)
    if loaded.compiled is None:
        return Validation(report, graph_refusal(loaded.diagnostics))

    # The graph itself is valid, so `check` only warns of what would refuse it here and now.
    try:
        compiled, context, unknown = await _in_context(loaded.compiled, submission, services)
    except WorkflowError as error:
        warning = Diagnostic(error.code, "warning", error.failure.message, None)
        return Validation(replace(report, diagnostics=[*loaded.diagnostics, warning]), error)
    warnings = [Diagnostic("WARNING", "warning", *each) for each in context.warnings.items()]
    report = replace(report, diagnostics=[*loaded.diagnostics, *unknown, *warnings])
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
    caller, folder = submission.caller, compiled.configuration.working_dir
    if folder is not None and not submission.earlier:
        if not await (path := anyio.Path(caller.cwd, folder)).is_dir():
            message = f"`run.working_dir` is {path}, which is not a folder. Create it, or correct the setting."
            raise WorkflowError(Code.CONFIG_ERROR, message)
        caller = dataclasses.replace(caller, cwd=str(await path.resolve()))
    is_dry, is_remote = submission.is_dry or compiled.configuration.dry_run, bool(submission.choices.on)
    has_agents = any(nodes_using(compiled.graph, "agent", "prompt")) and not is_remote
    if submission.earlier and is_dry != submission.is_dry:
        message = "A real run cannot continue as a dry run. Change `run.execution.mode`, or launch a new run."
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
        earlier = submission.earlier.compiled.configuration
        if _written(compiled.configuration, "sandbox", "local") != _written(earlier, "sandbox", "local"):
            context.warn("A retry or a fork keeps its run's `worktree_mode`. Start a new run to change it.")
        configuration = replace(compiled.configuration, worktree_mode=earlier.worktree_mode)
    else:
        configuration = await _with_possible_mode(compiled.configuration, context)
    if configuration.pull_request and configuration.worktree_mode != "always" and not is_dry:
        context.warn("`run.pull_request` is ignored whenever the graph works in the launch folder, with no branch.")
    return replace(compiled, configuration=configuration), context, unknown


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


def graph_in(submission: Submission) -> GraphFile | None:
    """Return the graph that a submission holds or names, or None if it is no graph. This blocks on file I/O."""
    text, given = submission.script, submission.script_path
    if given is None:
        return GraphFile(None, text) if is_graph(None, text) else None
    if text is not None or "\0" in given:
        return None
    path = Path(submission.found_in, given)
    is_file = os.path.isfile(path)  # noqa: PTH113 - it never raises
    if not is_file and (workflow := find_named_graph(submission.found_in, given)):
        return GraphFile(workflow, None)
    return GraphFile(path, None) if is_graph(given, None) else None


async def read_graph(file: GraphFile, submission: Submission, services: Services) -> CompileResult:
    """Compile the graph with the submission's inputs and goal."""
    caller, inputs = submission.caller, {} if submission.args is None else submission.args
    if not isinstance(inputs, dict):
        raise WorkflowError(Code.INVALID_METADATA, 'A graph\'s inputs are an object, such as {"name": "value"}.')
    given: dict[str, Json] = {"cwd": caller.cwd, "env": caller.env, "inputs": inputs, "goal": submission.goal}
    trusted = await _is_trusted(submission, services)
    return await anyio.to_thread.run_sync(partial(load, **file._asdict(), **given, trusted=trusted))


async def _is_trusted(submission: Submission, services: Services) -> bool:
    """Tell whether the project's own configuration may be used. Pi is asked only if there is one."""
    caller, trusted = submission.caller, submission.choices.trusted
    if trusted is not None or not await anyio.Path(caller.cwd, ".fabro", "project.toml").exists():
        return bool(trusted)
    try:
        return (await services.harness.catalog(caller.cwd, caller.env, None).discover()).trusted
    except WorkflowError as error:
        if error.code != Code.PI_UNAVAILABLE:
            raise
        return False


async def _read_revision(file: GraphFile, submission: Submission, services: Services) -> CompileResult:
    """Compile a graph. A retry keeps its run's configuration, but reads it again if the file is beside the graph."""
    earlier = submission.earlier.compiled if isinstance(submission.earlier, GraphSpec) else None
    is_toml = file.path and file.path.suffix.lower() == ".toml"
    if earlier is None or earlier.configuration.text is None or is_toml:
        return await read_graph(file, submission, services)
    kept = earlier.configuration
    goal = earlier.graph.goal if _written(kept, "goal") else submission.goal
    loaded = await read_graph(file, dataclasses.replace(submission, args=kept.inputs, goal=goal), services)
    if (found := loaded.compiled) is None:
        return loaded
    diagnostics = [each for each in loaded.diagnostics if each.rule != "input_unused"]  # Some came from the TOML file.
    if found.configuration.text not in (None, kept.text):
        if found.slug == earlier.slug:
            return await read_graph(file, submission, services)
        message = "The run keeps its own configuration, which differs from the TOML file beside this graph."
        fix = "To use the TOML file, pass it to --script."
        diagnostics.append(Diagnostic("config_unused", "warning", message, None, fix=fix))
    return dataclasses.replace(loaded, compiled=replace(earlier, graph=found.graph), diagnostics=diagnostics)


def _written(configuration: Configuration, *keys: str) -> Json:
    """Return what the TOML has at those keys under `run`, or an empty table."""
    return reduce(lambda table, key: table.get(key, {}), ("run", *keys), configuration.merged)


async def _with_possible_mode(configuration: Configuration, context: LaunchContext) -> Configuration:
    """Override the worktree mode where there is no choice: on remote workers, in a dry run, or with no repository."""
    git = Git(context.catalog.cwd, context.catalog.env)
    if context.config.choices.on and not context.is_dry:  # Workers cannot write to the launch folder.
        configuration = replace(configuration, worktree_mode="always")
    if configuration.worktree_mode != "never" and not context.is_dry:
        if await git.maybe("rev-parse", "--show-toplevel") is not None:
            return configuration
        context.warn(f"{git.cwd} is not in a git repository, so the graph works there, with no branch or diffs.")
    return replace(configuration, worktree_mode="never")

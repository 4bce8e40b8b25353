"""Vets a graph: its own lint, and then what only the machine can tell, such as its models and its repository."""

import dataclasses
import os
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.graph import TOOL_EVENTS, Blueprint, Configuration
from piewf_protocol.results import Checked, Diagnostic
from piewfd.operations.agent.preparation.catalog import Catalog
from piewfd.operations.remote.eligibility import not_remote
from piewfd.operations.worktree.git import Git
from piewfd.programs.graph.language.load import Reading, is_graph, load, named
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.context import WOULD_REFUSE, LaunchContext, launch_context
from piewfd.runs.launch.graph_models import assign_models, command_line_nodes, needs_pi
from piewfd.runs.launch.sandbox import warn_of_sandbox
from piewfd.runs.launch.submission import Cleared, Submission, Verdict
from piewfd.runs.scripts.source import Source
from piewfd.runs.services import Services

_TOLD = 10


class GraphFile(NamedTuple):
    path: Path | None
    text: str | None


def graph_in(submission: Submission) -> GraphFile | None:
    """Blocks."""
    text, given = submission.script, submission.script_path
    if given is None:
        return GraphFile(None, text) if is_graph(None, text) else None
    if text is not None or "\0" in given:
        return None
    path = Path(submission.found_in, given)
    if not os.path.isfile(path) and (workflow := named(submission.found_in, given)):  # noqa: PTH113 - it never raises
        return GraphFile(workflow, None)
    return GraphFile(path, None) if is_graph(given, None) else None


async def read_graph(file: GraphFile, submission: Submission, services: Services) -> Reading:
    caller, inputs = submission.caller, {} if submission.args is None else submission.args
    if not isinstance(inputs, dict):
        raise WorkflowError(Code.INVALID_METADATA, 'A graph\'s inputs are an object, such as {"name": "value"}.')
    given: dict[str, Json] = {"cwd": caller.cwd, "env": caller.env, "inputs": inputs, "goal": submission.goal}
    trusted = await _is_trusted(submission, services)
    return await anyio.to_thread.run_sync(partial(load, **file._asdict(), **given, trusted=trusted))


async def _read_revision(file: GraphFile, submission: Submission, services: Services) -> Reading:
    """A graph's file keeps the earlier run's configuration: as it is now if it lies beside it, else as it was."""
    earlier, is_toml = submission.earlier, file.path and file.path.suffix.lower() == ".toml"
    if earlier is None or earlier.configuration.text is None or is_toml:
        return await read_graph(file, submission, services)
    kept = earlier.configuration
    goal = earlier.graph.goal if _written(kept, "goal") else submission.goal
    reading = await read_graph(file, dataclasses.replace(submission, args=kept.inputs, goal=goal), services)
    if (found := reading.blueprint) is None:
        return reading
    diagnostics = [each for each in reading.diagnostics if each.rule != "input_unused"]  # not all were a launch's
    if found.configuration.text not in (None, kept.text):
        if found.slug == earlier.slug:
            return await read_graph(file, submission, services)
        message = "The run keeps its own configuration, and the TOML file beside this graph is another."
        diagnostics.append(
            Diagnostic("config_unused", "warning", message, None, fix="Give that to --script to use it.")
        )
    return dataclasses.replace(reading, blueprint=replace(earlier, graph=found.graph), diagnostics=diagnostics)


async def vet_graph(file: GraphFile, submission: Submission, services: Services) -> Verdict:
    reading = await _read_revision(file, submission, services)
    report = Checked(reading.blueprint is not None, reading.diagnostics, reading.nodes, reading.edges)
    if reading.blueprint is None:
        return Verdict(report, graph_refusal(reading.diagnostics))

    # The graph itself is valid, so `check` only warns of what would refuse it here and now.
    try:
        blueprint, context, unknown = await _in_context(reading.blueprint, submission, services)
    except WorkflowError as error:
        return Verdict(_with(report, [Diagnostic(error.code, "warning", error.failure.message, None)]), error)
    report = _with(report, [*unknown, *(Diagnostic("WARNING", "warning", *each) for each in context.warnings.items())])
    if unknown and not context.is_dry:
        return Verdict(report, WorkflowError(Code.UNKNOWN_MODEL, unknown[0].message, unknown[0].line))
    for each in unknown:
        context.warn(f"{WOULD_REFUSE}{each.message}", each.line)
    for each in reading.diagnostics:
        context.warn(_line(each))
    return Verdict(report, Cleared(Source(reading.source, reading.source_path), context, blueprint=blueprint))


async def _is_trusted(submission: Submission, services: Services) -> bool:
    """Pi is asked only if it matters."""
    caller, trusted = submission.caller, submission.choices.trusted
    if trusted is not None or not await anyio.Path(caller.cwd, ".fabro", "project.toml").exists():
        return bool(trusted)
    try:
        return (await Catalog(services.hosts, caller.cwd, caller.env, None).discover()).trusted
    except WorkflowError as error:
        if error.code != Code.PI_UNAVAILABLE:
            raise
        return False


async def _in_context(
    blueprint: Blueprint, submission: Submission, services: Services
) -> tuple[Blueprint, LaunchContext, list[Diagnostic]]:
    caller = await _in_working_dir(
        submission.caller, None if submission.is_retry else blueprint.configuration.working_dir
    )
    is_dry, is_remote = submission.is_dry or blueprint.configuration.dry_run, bool(submission.choices.on)
    has_agents = needs_pi(blueprint.graph) and not is_remote
    if submission.is_retry and is_dry != submission.is_dry:
        message = "A real run's retry is real. Take `dry_run` out of `run.execution.mode`, or launch a new run."
        raise WorkflowError(Code.CONFIG_ERROR, message)
    context = await launch_context(caller, submission.choices, services, has_agents=has_agents, is_dry=is_dry)
    blueprint, unknown = await assign_models(blueprint, context if context.has_agents else None, is_remote=is_remote)
    if any(hook.event in TOOL_EVENTS for hook in blueprint.configuration.hooks):
        if is_remote:
            raise not_remote("A hook on tool calls", "Take the hook out")
        for name in command_line_nodes(blueprint.graph):
            context.warn(f"No hook sees or can refuse the tool calls of {name}, which has `backend=cli`.")
    warn_of_sandbox(submission, blueprint, context)
    configuration = await _with_mode(blueprint.configuration, submission.earlier, context)
    return replace(blueprint, configuration=configuration), context, unknown


async def _in_working_dir(caller: Caller, folder: str | None) -> Caller:
    if folder is None:
        return caller
    if not await (path := anyio.Path(caller.cwd, folder)).is_dir():
        raise WorkflowError(
            Code.CONFIG_ERROR, f"`run.working_dir` is {path}, which is no folder. Make it, or mend that."
        )
    return dataclasses.replace(caller, cwd=str(await path.resolve()))


async def _with_mode(configuration: Configuration, earlier: Blueprint | None, context: LaunchContext) -> Configuration:
    """A retry works where its run did, however its edit has left the repository."""
    git = Git(context.catalog.cwd, context.catalog.env)
    if earlier:
        if _written(configuration, "sandbox", "local") != _written(earlier.configuration, "sandbox", "local"):
            context.warn("A retry or a fork works where its run did. Only a new run obeys another `worktree_mode`.")
        return replace(configuration, worktree_mode=earlier.configuration.worktree_mode)
    if context.footing.choices.on and not context.is_dry:  # what workers do never reaches the launch folder
        configuration = replace(configuration, worktree_mode="always")
    if configuration.worktree_mode != "never" and not context.is_dry:
        if await git.maybe("rev-parse", "--show-toplevel") is not None:
            return configuration
        context.warn(f"{git.cwd} is in no git repository, so the graph works in it directly, with no branch or diffs.")
    return replace(configuration, worktree_mode="never")


def _written(configuration: Configuration, *keys: str) -> Json:
    """What the TOML has there, under `run`."""
    return reduce(lambda table, key: table.get(key, {}), ("run", *keys), configuration.merged)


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

"""An edited graph in a retry or a fork: what it takes from the edit, and what it keeps from the earlier run."""

import dataclasses
from functools import reduce

from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.events import RunCreated, Sandbox
from piewf_protocol.graph import Configuration
from piewf_protocol.results import Diagnostic
from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.launch.submission import Submission, ValidatedLaunch
from piewfd.engine.services import Services
from piewfd.languages.graph.compiler.load import CompileResult
from piewfd.languages.graph.launch.reading import GraphFile, read_graph


async def read_revision(file: GraphFile, submission: Submission, services: Services) -> CompileResult:
    """A graph's file keeps the earlier run's configuration: as it is now if it lies beside it, else as it was."""
    earlier, is_toml = submission.earlier_graph, file.path and file.path.suffix.lower() == ".toml"
    if earlier is None or earlier.configuration.text is None or is_toml:
        return await read_graph(file, submission, services)
    kept = earlier.configuration
    goal = earlier.graph.goal if _written(kept, "goal") else submission.goal
    reading = await read_graph(file, dataclasses.replace(submission, args=kept.inputs, goal=goal), services)
    if (found := reading.compiled) is None:
        return reading
    diagnostics = [each for each in reading.diagnostics if each.rule != "input_unused"]  # not all were a launch's
    if found.configuration.text not in (None, kept.text):
        if found.slug == earlier.slug:
            return await read_graph(file, submission, services)
        message = "The run keeps its own configuration, and the TOML file beside this graph is another."
        diagnostics.append(
            Diagnostic("config_unused", "warning", message, None, fix="Give that to --script to use it.")
        )
    return dataclasses.replace(reading, compiled=replace(earlier, graph=found.graph), diagnostics=diagnostics)


def in_same_workspace(configuration: Configuration, earlier: Configuration, context: LaunchContext) -> Configuration:
    """A retry works where its run did, however its edit has left the repository."""
    if _written(configuration, "sandbox", "local") != _written(earlier, "sandbox", "local"):
        context.warn("A retry or a fork works where its run did. Only a new run obeys another `worktree_mode`.")
    return replace(configuration, worktree_mode=earlier.worktree_mode)


def warn_of_unchangeable(created: RunCreated, validated: ValidatedLaunch, method: str) -> None:
    kept, context = created.sandbox, validated.context
    if validated.compiled:
        asked = validated.compiled.configuration
        if asked.env != kept.env:
            context.warn("`run.sandbox.env` has changed, but only for what runs anew. A retry's --rerun forces a node.")
        if _is_looser(kept, asked) and not created.dry_run:
            context.warn(
                f"A {method} keeps its run's sandbox, which is looser than `run.sandbox`. A new run would obey it."
            )


def without_configured_retro(created: RunCreated, earlier: ProgramSpec) -> RunCreated:
    """The new configuration decides that anew."""
    return replace(created, retro=False) if earlier.compiled and earlier.compiled.configuration.retro else created


def _is_looser(kept: Sandbox, asked: Configuration) -> bool:
    return (kept.provider == "local" and asked.sandbox not in (None, "local")) or (kept.network and not asked.network)


def _written(configuration: Configuration, *keys: str) -> Json:
    """What the TOML has there, under `run`."""
    return reduce(lambda table, key: table.get(key, {}), ("run", *keys), configuration.merged)

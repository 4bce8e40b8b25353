"""An edited graph in a retry or a fork: what it takes from the edit, and what it keeps from the earlier run."""

import dataclasses
from functools import reduce

from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.graph import Configuration
from piewf_protocol.results import Diagnostic
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.launch.language import Submission
from piewfd.engine.services import Services
from piewfd.languages.graph.compiler.load import CompileResult
from piewfd.languages.graph.launch.reading import GraphFile, read_graph
from piewfd.languages.graph.spec import GraphSpec


async def read_revision(file: GraphFile, submission: Submission, services: Services) -> CompileResult:
    """Read a graph. A retry keeps its run's configuration: as it is now if that lies beside it, else as it was."""
    earlier = submission.earlier.compiled if isinstance(submission.earlier, GraphSpec) else None
    is_toml = file.path and file.path.suffix.lower() == ".toml"
    if earlier is None or earlier.configuration.text is None or is_toml:
        return await read_graph(file, submission, services)
    kept = earlier.configuration
    goal = earlier.graph.goal if _written(kept, "goal") else submission.goal
    loaded = await read_graph(file, dataclasses.replace(submission, args=kept.inputs, goal=goal), services)
    if (found := loaded.compiled) is None:
        return loaded
    diagnostics = [each for each in loaded.diagnostics if each.rule != "input_unused"]  # not all were a launch's
    if found.configuration.text not in (None, kept.text):
        if found.slug == earlier.slug:
            return await read_graph(file, submission, services)
        message = "The run keeps its own configuration, and the TOML file beside this graph is another."
        diagnostics.append(
            Diagnostic("config_unused", "warning", message, None, fix="Give that to --script to use it.")
        )
    return dataclasses.replace(loaded, compiled=replace(earlier, graph=found.graph), diagnostics=diagnostics)


def in_same_workspace(configuration: Configuration, earlier: Configuration, context: LaunchContext) -> Configuration:
    """Keep the earlier run's worktree mode, because a retry works where its run did."""
    if _written(configuration, "sandbox", "local") != _written(earlier, "sandbox", "local"):
        context.warn("A retry or a fork works where its run did. Only a new run obeys another `worktree_mode`.")
    return replace(configuration, worktree_mode=earlier.worktree_mode)


def _written(configuration: Configuration, *keys: str) -> Json:
    """Return what the TOML has at those keys under `run`, or an empty table."""
    return reduce(lambda table, key: table.get(key, {}), ("run", *keys), configuration.merged)

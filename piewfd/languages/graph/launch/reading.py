"""Finds the graph that a submission names, and reads it with its inputs."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewfd.engine.launch.language import Submission
from piewfd.engine.services import Services
from piewfd.languages.graph.compiler.load import CompileResult, find_named_graph, is_graph, load


class GraphFile(NamedTuple):
    """A graph, by either its path or its text."""

    path: Path | None
    text: str | None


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

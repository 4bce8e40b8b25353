"""Handles `diff`, `dump` and `graph`, which turn a run into a patch, a folder of files and a drawing."""

import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.graph import CompiledGraph
from piewf_protocol.methods import Draw, Dump, GetDiff
from piewf_protocol.results import Diff, Drawing, Dumped
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.diff import diff_of
from piewfd.engine.launch.language import Submission
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Supervisor
from piewfd.languages.graph.drawing import draw_graph, draw_run
from piewfd.languages.graph.language import graph_in, graph_refusal, read_graph
from piewfd.server.handlers.guards import require_reader
from piewfd.server.peer import Peer
from piewfd.store import blobs
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.clock import now
from piewfd.system.files import open_private
from piewfd.views.drawing import draw_tree, wrapped
from piewfd.views.dump.files import files_of
from piewfd.views.dump.visit import File
from piewfd.views.status.tree import tree


async def diff(request: GetDiff, peer: Peer, supervisor: Supervisor) -> Diff:
    """Return a run's changes as a patch."""
    caller, run = await peer.caller(request.context), await supervisor.open(request.run_id)
    await require_reader(run.state, request.context, peer)
    found = await diff_of(run, request.node, caller.env, supervisor, stat=request.stat)
    live = supervisor.live.get(run.state.run_id)
    notes = [each async for each in _notes_on_edits(live, request.node)] if live else []
    return msgspec.structs.replace(found, notes=found.notes + notes)


async def _notes_on_edits(run: Run, node: str | None) -> AsyncIterator[str]:
    """Name the worktrees that were edited while a question waits, since whoever answers it would not see those edits.

    To commit them now would move HEAD under a person who is still at work.
    """
    state = run.record.state
    asked_in = {state.operations[each.path].worktree for each in state.questions.values()}
    for each in list(state.worktrees.values()):
        with suppress(WorkflowError):  # The run's next operation reports a damaged worktree.
            is_wanted = each.name in asked_in and node in (None, f"@{each.name}")
            if is_wanted and await run.resources.worktrees.has_unrecorded_edits(each.name):
                command = f"git -C {word(each.root)} status"
                yield f"{each.name!r} has later edits, which are committed when the run goes on. See: {command}"


async def dump(request: Dump, peer: Peer, supervisor: Supervisor) -> Dumped:
    """Write a run as a folder of files."""
    output = Path(request.output)
    if not output.is_absolute() or "\0" in request.output:
        message = f"`output` must be an absolute path, which {request.output!r} is not."
        raise WorkflowError(Code.INVALID_REQUEST, message)
    run = await supervisor.open(request.run_id)
    last = run.state.seq
    if request.at is not None and not 1 <= request.at <= last:
        message = f"The run has no event {request.at}: they go from 1 to {last}. `piewfctl events` shows their `seq`."
        raise WorkflowError(Code.INVALID_REQUEST, message)
    await run.journal.try_durable()
    reader = Reader(run.directory / LOG)
    history = (event for event, _ in islice(reader.read(run.journal.stored_size), request.at))
    with peer.cancel_on_disconnect():
        count = await anyio.to_thread.run_sync(_write, output, files_of(history, partial(blobs.read, run.directory)))
    return Dumped(run.state.run_id, str(output), reader.seq, count)


def _write(output: Path, files: Iterable[File]) -> int:
    """Write all the files and count them. On an error or a cancellation, remove those written. This blocks."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise WorkflowError(Code.INVALID_REQUEST, f"{output} already exists. Name a folder that is new or empty.")
    output.mkdir(mode=0o700, parents=True, exist_ok=True)
    made, count = set[Path](), 0
    try:
        for path, content in files:
            anyio.from_thread.check_cancelled()
            top = output / path.partition("/")[0]
            if "/" in path:
                made.add(top)
                (output / path).parent.mkdir(parents=True, exist_ok=True)
            with open(output / path, "xb", opener=open_private) as file:  # A second dump to this folder fails here.
                made.add(top)
                file.write(content)
            count += 1
    except BaseException:
        for top in made:
            shutil.rmtree(top) if top.is_dir() else top.unlink(missing_ok=True)
        raise
    return count


_MOST_OPERATIONS = 200


async def draw(request: Draw, peer: Peer, supervisor: Supervisor) -> Drawing:
    """Handle `graph`: return a run, or a graph's file, as DOT."""
    if [request.run_id, request.script, request.script_path].count(None) != 2:
        raise WorkflowError(Code.INVALID_METADATA, "Give one of `runId`, `script` and `scriptPath`.")
    if request.run_id is not None:
        return Drawing(await dot_of(await supervisor.open(request.run_id)))
    caller = await peer.caller(request.context)
    submission = Submission(request.script, request.script_path, caller.cwd, caller, caller.choices(), request.args)
    file = await anyio.to_thread.run_sync(graph_in, submission)
    if file is None:
        subject = submission.script_path or "The text"
        message = f"{subject} is not a graph. A script can be drawn only once it runs, so give the ID of its run."
        raise WorkflowError(Code.INVALID_GRAPH, message)
    reading = await read_graph(file, submission, supervisor.services)
    if reading.graph is None:
        raise graph_refusal(reading.diagnostics)
    errors = [found for found in reading.diagnostics if found.severity == "error"]
    return Drawing(await anyio.to_thread.run_sync(draw_graph, reading.graph), errors)


async def dot_of(run: StoredRun) -> str:
    """Draw a run as DOT: a graph with the state of each node, or a script as its tree."""
    state = run.state
    title = f"{wrapped(state.created.name, 80)} ({state.short_id}): {state.state.replace('_', ' ')}"
    if state.created.compiled is None:
        return draw_tree(tree(state, run.directory, now(), {}, _MOST_OPERATIONS), title)
    status = state.state  # It may change while the log is written.
    await run.journal.try_durable()
    compiled = await run.journal.unpack(state.created.compiled)
    events = (event for event, _ in Reader(run.directory / LOG).read(run.journal.stored_size))
    return await anyio.to_thread.run_sync(
        lambda: draw_run(msgspec.json.decode(compiled, type=CompiledGraph).graph, events, status, title)
    )

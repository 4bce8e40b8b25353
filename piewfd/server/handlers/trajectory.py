"""Handles the `trajectory` methods, which open the web page, answer its polls and export it as a report."""

import base64
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import graphviz
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.locations import Environment
from piewf_protocol.methods import ClosePage, Export, GetGraphImage, GetOverviews, GetTimeline, List, OpenPage
from piewf_protocol.results import Accepted, Diff, Summary, WorktreeDiff
from piewf_protocol.timeline import Exported, GraphImage, PageAddress, RunOverview, Timeline
from piewf_protocol.tree import ArtifactKind, Listed
from piewfd.engine.archive.record import LogFold, StoredRun
from piewfd.engine.diff import diff_of
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.read import artifacts
from piewfd.server.handlers.read.exports import dot_of
from piewfd.server.handlers.read.runs import fresh, list_runs
from piewfd.server.peer import Peer
from piewfd.server.web.report import Request, Response, write_report
from piewfd.server.web.switch import PageService
from piewfd.settings import files
from piewfd.system.clock import now
from piewfd.system.concurrency import Locks
from piewfd.system.secrets import Redactor
from piewfd.views.diff.patches import combine_patches, files_in, logged_patch, notes_on_sharing
from piewfd.views.diff.renames import with_renames
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.status.blockers import storage_blocker
from piewfd.views.status.run import overview, overview_from_summary
from piewfd.views.timeline.builder import TimelineBuilder

_CACHED_TIMELINES = 8
_LAYOUT_SECONDS = 30


class TimelineCache:
    """Keeps the timelines of the most recently viewed runs, so that the page's next poll reads only the new events."""

    def __init__(self) -> None:
        self.folds: dict[str, LogFold[TimelineBuilder]] = {}
        self.locks = Locks()


async def open_page(page: PageService, request: OpenPage, peer: Peer, supervisor: Supervisor) -> PageAddress:
    """Start serving the page if it is off, and return an address that logs one browser in."""
    caller, port = await peer.caller(request.context), request.port
    route = f"&run={(await supervisor.archive.find(request.run_id)).summary.run_id}" if request.run_id else ""
    if port is None:
        read = partial(files.load, caller.cwd, caller.env, trusted=bool(caller.trusted))
        port = (await anyio.to_thread.run_sync(read)).extension_settings.get("trajectory", {}).get("port")
    return PageAddress(await page.open(port, caller.env) + route)


async def close_page(
    page: PageService, timelines: TimelineCache, request: ClosePage, peer: Peer, supervisor: Supervisor
) -> Accepted:
    """Stop serving the page, and drop the cached timelines. The result says whether it was being served."""
    was_open = await page.close()
    timelines.folds.clear()
    return Accepted(was_open)


async def list_overviews(request: GetOverviews, peer: Peer, supervisor: Supervisor) -> list[RunOverview]:
    """List the runs for the page's sidebar, each with what it is doing or needs."""

    def entry(run: Summary) -> RunOverview:
        if isinstance(run, Listed) and run.legacy:
            return RunOverview(run, run.state, legacy=True)
        if (live := supervisor.live.get(run.run_id)) is None:
            return overview_from_summary(run)
        if trouble := live.record.journal.disk_error:
            return overview_from_summary(run, storage_blocker(trouble))
        return overview(run, live.record.state, now())

    runs = await list_runs(List(limit=request.limit, legacy=True), peer, supervisor)
    return [entry(_redacted(run)) for run in runs]


async def get_timeline(timelines: TimelineCache, request: GetTimeline, peer: Peer, supervisor: Supervisor) -> Timeline:
    """Return what has changed in a run's timeline since the event `request.after`."""
    run = (await supervisor.archive.find(request.run_id)).summary
    async with timelines.locks.on(run.run_id):  # A thread reads the fold, so no other request may change it.
        folds = timelines.folds
        cached = folds.pop(run.run_id, None)  # It is added again at the end, as the latest.
        fold = folds[run.run_id] = cached or LogFold(Path(run.run_directory), TimelineBuilder)
        if len(folds) > _CACHED_TIMELINES:
            del folds[next(iter(folds))]
        return (await _read_timeline(fold, run, request.after, supervisor))[0]


async def _read_timeline(
    fold: LogFold[TimelineBuilder], run: Summary, after: int, supervisor: Supervisor
) -> tuple[Timeline, TimelineBuilder]:
    """Build the timeline, and add what the run's log lacks: a storage failure, and the run's retries."""
    journal = live.record.journal if (live := supervisor.live.get(run.run_id)) else None
    builder = await anyio.to_thread.run_sync(fold.read, journal.stored_size if journal else None)
    waiting_on = [storage_blocker(journal.disk_error)] if journal and journal.disk_error else None
    timeline = await anyio.to_thread.run_sync(builder.timeline, Path(run.run_directory), now(), after, waiting_on)
    ancestry, index = builder.state.created.ancestry, supervisor.archive.index
    first = ancestry.family[0] if ancestry and ancestry.family else run.run_id
    if not (retries := [entry for entry in await index.dependents_of(first) if entry.retry_of == first]):
        return timeline, builder
    family = [await fresh(each.summary, supervisor) for each in await index.starting_with(first, 1) + retries]
    return replace(timeline, family=sorted(map(_redacted, family), key=lambda each: each.created_at)), builder


def _redacted(run: Summary) -> Summary:
    return replace(run, error=run.error and without_tool_output(run.error))


async def get_graph_image(request: GetGraphImage, peer: Peer, supervisor: Supervisor) -> GraphImage:
    caller = await peer.caller(request.context)
    return await _render_svg(await supervisor.open(request.run_id), caller.env)


async def _render_svg(run: StoredRun, env: Environment) -> GraphImage:
    """Draw a run as SVG, with the Graphviz that is on the PATH of `env`."""
    dot = await dot_of(run)
    try:
        with anyio.fail_after(_LAYOUT_SECONDS):
            command = ["dot", "-Tsvg", "-Gbgcolor=transparent"]
            done = await anyio.run_process(command, input=dot.encode(), env=env, check=False)
    except FileNotFoundError:
        raise graphviz.not_installed() from None
    except TimeoutError:
        fault = f"Graphviz took over {_LAYOUT_SECONDS} seconds. To draw the run with no time limit:"
        raise WorkflowError(Code.GRAPHVIZ_FAILED, f"{fault} piewfctl graph {run.state.short_id}") from None
    return GraphImage(graphviz.image_from(done).decode(errors="replace"))


async def export(request: Export, peer: Peer, supervisor: Supervisor) -> Exported:
    """Collect every response that the page could ask for, and write them with the page into one file.

    The script and its arguments are left out, since the values of `env` and a tool's arguments may appear in them.
    """
    about, output = (await supervisor.archive.find(request.run_id)).summary, Path(request.output)
    if not output.is_absolute() or output.suffix.lower() not in (".html", ".htm"):
        raise WorkflowError(Code.INVALID_METADATA, f"{output} must be an absolute path that ends in .html.")
    if not await anyio.Path(output.parent).is_dir() or await anyio.Path(output).is_dir():
        raise WorkflowError(Code.INVALID_METADATA, f"Cannot write {output}. Name a file in a folder that exists.")
    fold = LogFold(Path(about.run_directory), TimelineBuilder)  # It is not cached, since the page may be off.
    timeline, builder = await _read_timeline(fold, about, 0, supervisor)
    caller, run = await peer.caller(request.context), await supervisor.open(about.run_id)
    live = supervisor.live.get(about.run_id)
    redactor = Redactor([caller.env, live.env if live else {}])
    responses: dict[Request, Response] = {}
    sources: dict[str, StoredRun] = {}
    transcripts: dict[Path, Response] = {}

    async def read_artifact(kind: ArtifactKind, path: str | None) -> Response:
        """Read a text. Each earlier run is opened once, and a transcript that several turns share is read once."""
        holder = run
        if source := artifacts.source_of(run, kind, path):
            holder = sources[source] = sources.get(source) or await supervisor.open(source)
        agent = holder.state.operations.get(path or "")
        if not (kind == "transcript" and agent and agent.agent.attempts):
            return await artifacts.artifact_in(holder, kind, path, supervisor)
        if (file := holder.directory / agent.agent.attempts[-1].transcript) not in transcripts:
            transcripts[file] = await artifacts.artifact_in(holder, kind, path, supervisor)
        return transcripts[file]

    async def collect(key: Request, response: Awaitable[Response]) -> None:
        try:
            responses[key] = await response
        except WorkflowError as error:
            responses[key] = error.failure

    await collect(("result", None), read_artifact("result", None))
    with suppress(WorkflowError):  # One `diff` reads the log once for all worktrees, unless they are too large for it.
        whole = await diff_of(run, None, caller.env, supervisor, stat=False)
        responses.update({("diff", f"@{each.name}"): Diff([each], whole.notes) for each in whole.worktrees})
    for worktree in timeline.worktrees:
        if not worktree.changed:
            responses["diff", f"@{worktree.name}"] = Diff([])
        elif (key := ("diff", f"@{worktree.name}")) not in responses:
            await collect(key, diff_of(run, key[1], caller.env, supervisor, stat=False))
    if timeline.graph_seq:
        await collect(("picture", None), _render_svg(run, caller.env))
    for lane in timeline.lanes:
        await anyio.lowlevel.checkpoint()
        for kind in lane.artifacts:
            await collect((kind, lane.id), read_artifact(kind, lane.id))
    for node, commits in builder.commits.patches.items():
        await collect(("diff", node), _logged_diff(run, commits))
    size = await anyio.to_thread.run_sync(write_report, output, timeline, responses, redactor)
    return Exported(about.run_id, str(output), size)


async def _logged_diff(run: StoredRun, commits: list[Payload]) -> Diff:
    """Build a node's diff from the logged patches, since `diff` would read the whole log for each node."""
    logged = [msgspec.json.decode(await run.journal.unpack(each)) for each in commits]
    patches = [logged_patch(each) or b"" for each in logged]
    if not all(patches):
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "This change is too large for a report. `piewfctl diff` shows it.")
    patch = await anyio.to_thread.run_sync(lambda: with_renames(combine_patches(patches)))
    return Diff(
        [WorktreeDiff("", "", "", "", files_in(patch), base64.b64encode(patch).decode())], notes_on_sharing(logged)
    )

"""Handles `trajectory.report`: collects every response that the page could ask for, and writes them into one file.

The script and its arguments are left out, since the values of `env` and a tool's arguments may appear in them.
"""

import base64
from collections.abc import Awaitable
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.methods import Export
from piewf_protocol.results import Diff, WorktreeDiff
from piewf_protocol.timeline import Exported
from piewf_protocol.tree import Artifact, ArtifactKind
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.charts import Charts
from piewfd.engine.diff import diff_of
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.read import artifacts
from piewfd.server.handlers.trajectory.picture import picture_of
from piewfd.server.handlers.trajectory.timeline import timeline_of
from piewfd.server.peer import Peer
from piewfd.server.web.concealment import Concealer
from piewfd.server.web.report import Request, Response, write_report
from piewfd.views.diff.patches import files_in, folded, logged_patch


class _ArtifactCache:
    """Reads a run's artifacts, opening each earlier run once, and once each transcript that a handle's turns share."""

    def __init__(self, run: StoredRun, supervisor: Supervisor) -> None:
        self._run = run
        self._supervisor = supervisor
        self._sources: dict[str, StoredRun] = {}
        self._transcripts: dict[Path, Artifact] = {}

    async def get(self, kind: ArtifactKind, path: str | None) -> Artifact:
        run = self._run
        if source := artifacts.source_of(run, kind, path):
            run = self._sources[source] = self._sources.get(source) or await self._supervisor.open(source)
        agent = run.state.operations.get(path or "")
        if not (kind == "transcript" and agent and agent.agent.attempts):
            return await artifacts.artifact_in(run, kind, path, self._supervisor)
        if (file := run.directory / agent.agent.attempts[-1].transcript) not in self._transcripts:
            self._transcripts[file] = await artifacts.artifact_in(run, kind, path, self._supervisor)
        return self._transcripts[file]


async def export(charts: Charts, request: Export, peer: Peer, supervisor: Supervisor) -> Exported:
    about, output = (await supervisor.archive.find(request.run_id)).summary, Path(request.output)
    if not output.is_absolute() or output.suffix.lower() not in (".html", ".htm"):
        raise WorkflowError(Code.INVALID_METADATA, f"{output} is no name for a report. Give one that ends in .html.")
    if not await anyio.Path(output.parent).is_dir() or await anyio.Path(output).is_dir():
        raise WorkflowError(Code.INVALID_METADATA, f"Cannot write {output}. Name a file in a folder that exists.")
    builder = await charts.build_uncached(about)  # the page may be off, and then nothing would clear the cache
    timeline = await timeline_of(builder, about, 0, supervisor)
    caller, run = await peer.caller(request.context), await supervisor.open(about.run_id)
    texts, live = _ArtifactCache(run, supervisor), supervisor.live.get(about.run_id)
    concealer = Concealer([caller.env, live.env if live else {}])
    responses: dict[Request, Response] = {}

    async def collect(key: Request, response: Awaitable[Response]) -> None:
        try:
            responses[key] = await response
        except WorkflowError as error:
            responses[key] = error.failure

    await collect(("result", None), texts.get("result", None))
    await collect(("diff", None), diff_of(run, None, caller.env, supervisor, stat=False))
    if timeline.graph_seq:
        await collect(("picture", None), picture_of(run, caller.env))
    for lane in timeline.lanes:
        await anyio.lowlevel.checkpoint()
        for kind in lane.artifacts:
            await collect((kind, lane.id), texts.get(kind, lane.id))
    for node, commits in builder.commits.patches.items():
        await collect(("diff", node), _logged_diff(run, commits))
    size = await anyio.to_thread.run_sync(write_report, output, timeline, responses, concealer)
    return Exported(about.run_id, str(output), size)


async def _logged_diff(run: StoredRun, commits: list[Payload]) -> Diff:
    """Build a node's diff from the logged patches, since `diff` would read the whole log for each node."""
    logged = [msgspec.json.decode(await run.journal.unpack(each)) for each in commits]
    patches = [logged_patch(each) or b"" for each in logged]
    if not all(patches):
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "This change is too large for a report. `piewfctl diff` has it.")
    patch = await anyio.to_thread.run_sync(folded, patches)
    return Diff([WorktreeDiff("", "", "", "", files_in(patch), base64.b64encode(patch).decode())])

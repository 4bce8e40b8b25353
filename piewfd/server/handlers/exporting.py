"""`trajectory.report`: asks all that the page could, and has the answers written into it.

The script and its arguments are left out, since the values of `env` and a tool's arguments may stand in them.
"""

import base64
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import cast

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.methods import Export, GetArtifact, GetDiff, GetPicture
from piewf_protocol.results import Diff, WorktreeDiff
from piewf_protocol.timeline import Exported, Timeline
from piewfd.runs.archive import Record
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers import artifacts, diffing, picturing
from piewfd.server.peer import Peer
from piewfd.views.changes.patches import files_in, folded
from piewfd.web.report import Answer, Question, write_report


class _OpenOnce:
    """The supervisor as `artifact` uses it. The real one reads an ended run's log anew for each text."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.live = supervisor.live
        self._supervisor = supervisor
        self._records: dict[str, Record] = {}

    async def open(self, run_id: str) -> Record:
        if run_id not in self._records:
            self._records[run_id] = await self._supervisor.open(run_id)
        return self._records[run_id]


async def export(
    request: Export, timeline: Timeline, changes: Mapping[str, list[Payload]], peer: Peer, supervisor: Supervisor
) -> Exported:
    output, run_id, context = Path(request.output), timeline.run.run_id, request.context
    if not output.is_absolute() or output.suffix.lower() not in (".html", ".htm"):
        raise WorkflowError(Code.INVALID_METADATA, f"{output} is no name for a report. Give one that ends in .html.")
    if not await anyio.Path(output.parent).is_dir() or await anyio.Path(output).is_dir():
        raise WorkflowError(Code.INVALID_METADATA, f"Cannot write {output}. Name a file in a folder that exists.")
    caller, runs = await peer.caller(context), cast(Supervisor, _OpenOnce(supervisor))
    answers: dict[Question, Answer] = {}

    async def note(question: Question, answer: Awaitable[Answer]) -> None:
        try:
            answers[question] = await answer
        except WorkflowError as error:
            answers[question] = error.failure

    await note(("result", None), artifacts.artifact(GetArtifact(run_id=run_id, kind="result"), peer, runs))
    await note(("diff", None), diffing.diff(GetDiff(run_id=run_id, context=context), peer, supervisor))
    if timeline.graph_seq:
        await note(("picture", None), picturing.picture(GetPicture(run_id=run_id, context=context), peer, supervisor))
    for lane in timeline.lanes:
        await anyio.lowlevel.checkpoint()
        for kind in lane.artifacts:
            text = GetArtifact(run_id=run_id, kind=kind, path=lane.id)
            await note((kind, lane.id), artifacts.artifact(text, peer, runs))
    for node, commits in changes.items():
        await note(("diff", node), _logged_diff(await runs.open(run_id), commits))
    size = await anyio.to_thread.run_sync(write_report, output, timeline, answers, caller.env)
    return Exported(run_id, str(output), size)


async def _logged_diff(run: Record, commits: list[Payload]) -> Diff:
    """From the log's own patches, since `diff` reads the whole log for each node."""
    logged = [msgspec.json.decode(await run.journal.unpack(each)) for each in commits]
    patches = [(each.get("patch") or "").encode() or base64.b64decode(each.get("patchBase64") or "") for each in logged]
    if not all(patches):
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "This change is too large for a report. `piewfctl diff` has it.")
    patch = await anyio.to_thread.run_sync(folded, patches)
    return Diff([WorktreeDiff("", "", "", "", files_in(patch), base64.b64encode(patch).decode())])

"""Handles `artifact` and `transcript`, which return a run's texts: its script, prompts, results and output."""

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.formats import context_text
from piewf_protocol.methods import GetArtifact, GetTranscript
from piewf_protocol.tree import STREAMS, Artifact, ArtifactKind
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.model.operation import Operation
from piewfd.server.handlers.read.streams import send_output, stored_output
from piewfd.server.peer import Peer
from piewfd.server.web.markdown import render
from piewfd.views.agents import Transcript, agent_named, as_markdown, read_transcript
from piewfd.views.status.tree import artifacts_of


async def artifact(request: GetArtifact, peer: Peer, supervisor: Supervisor) -> Artifact:
    run, kind = await supervisor.open(request.run_id), request.kind
    if kind == "output":
        with peer.cancel_on_disconnect():
            await send_output(request, run, supervisor.live.get(run.state.run_id), peer)
        return Artifact("", "txt")
    path = request.path if request.agent is None else agent_named(run.state, request.agent).path
    if source := source_of(run, kind, path):
        run = await supervisor.open(source)
    found = await artifact_in(run, kind, path, supervisor)
    if request.render and (elements := await anyio.to_thread.run_sync(render, kind, found)):
        return Artifact("", "md", elements)
    return await anyio.to_thread.run_sync(lambda: Artifact(found.text, found.format))


def source_of(run: StoredRun, kind: ArtifactKind, path: str | None) -> str | None:
    """Return the ID of the earlier run that holds this text, if the operation was reused from it."""
    operation = run.state.operations.get(path or "")
    return operation.reused_from if operation and kind in ("systemPrompt", "transcript") else None


async def artifact_in(
    run: StoredRun, kind: ArtifactKind, path: str | None, supervisor: Supervisor
) -> Artifact | Transcript:
    """Read a text of the operation at `path`, or of the run itself. For a reused text, pass its source run."""
    if path is None:
        if kind == "script":
            return Artifact(await run.script(), "dot" if run.state.created.compiled else "js")
        if kind == "result" and run.state.value:
            return await _value(run, run.state.value)
    elif (operation := run.state.operations.get(path)) and kind in artifacts_of(operation):
        if kind == "command":
            return Artifact(operation.command.setup_command or await _subject(run, operation), "txt")
        if kind == "context":
            context = (await run.journal.read(operation.request.request, dict))["options"].get("context")
            return Artifact(await anyio.to_thread.run_sync(context_text, context), "txt")
        if operation.shown_kind == "shell":
            live = supervisor.live.get(run.state.run_id)
            output = live.outputs.get(path) if live else None
            streams = map(output.text, STREAMS) if output else (await stored_output(run, operation)).values()
            return Artifact("\n".join(filter(None, streams)), "txt")
        return await _agent_artifact(run, operation, kind)
    subject, status = path or f"The run {run.state.short_id}", f"piewfctl status {run.state.short_id}"
    raise WorkflowError(Code.INVALID_STATE, f"{subject} has no {kind} to show. See: {status}")


async def transcript(request: GetTranscript, peer: Peer, supervisor: Supervisor) -> Artifact:
    """Convert any Pi session file to Markdown."""
    file = anyio.Path(request.file)
    try:
        # A pipe or a device could keep us waiting for ever.
        saved = await file.read_bytes() if file.is_absolute() and await file.is_file() else None
    except OSError as error:
        raise WorkflowError(Code.INVALID_REQUEST, f"Cannot read {file}: {error.strerror}.") from None
    text = "" if saved is None else await anyio.to_thread.run_sync(as_markdown, saved)
    if not text.strip():
        fault = "is not a file" if saved is None else "is not a Pi session file"
        raise WorkflowError(Code.INVALID_REQUEST, f"{file} {fault}. `piewfctl inspect` names each agent's transcript.")
    return Artifact(text, "md")


async def _agent_artifact(run: StoredRun, agent: Operation, kind: ArtifactKind) -> Artifact | Transcript:
    if kind == "prompt":
        return Artifact(await _subject(run, agent), "md")
    if kind == "transcript":
        file = anyio.Path(run.directory, agent.agent.attempts[-1].transcript)
        saved = await file.read_bytes() if await file.exists() else b""  # Its name is logged before it is created.
        return await anyio.to_thread.run_sync(read_transcript, saved)
    payload = agent.agent.system_prompt if kind == "systemPrompt" else agent.value
    assert payload
    return await _value(run, payload)


async def _subject(run: StoredRun, operation: Operation) -> str:
    return str((await run.journal.read(operation.request.request, dict))["subject"])


async def _value(run: StoredRun, payload: Payload) -> Artifact:
    json = await run.journal.unpack(payload)
    if json.startswith(b'"'):
        return Artifact(msgspec.json.decode(json), "md")
    return Artifact(msgspec.json.format(json).decode(), "json")

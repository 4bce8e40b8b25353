"""From a request to the first event of a run. Nothing is stored here, so a refusal leaves no trace."""

import uuid
from dataclasses import dataclass

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, RunCreated
from piewf_protocol.methods import Launch
from piewfd.operations.worktree.git import Git
from piewfd.runs.launcher import Launcher, read_source
from piewfd.runs.preflight import Findings, preflight
from piewfd.runs.services import Services
from piewfd.settings.files import MAX_CONCURRENCY
from piewfd.store.blobs import pack

_NAME_LIMIT = 200


@dataclass(frozen=True)
class Draft:
    created: RunCreated
    blobs: dict[str, bytes]
    findings: Findings


async def draft(request: Launch, launcher: Launcher, services: Services) -> Draft:
    name, args = request.name.strip(), msgspec.json.encode(request.args)
    if not 0 < len(name) <= _NAME_LIMIT:
        raise WorkflowError(Code.INVALID_METADATA, f"A workflow needs a name of 1 to {_NAME_LIMIT} characters.")
    if request.concurrency is not None and not 1 <= request.concurrency <= MAX_CONCURRENCY:
        raise WorkflowError(Code.INVALID_METADATA, f"The concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if len(args) > VALUE_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The arguments are over 10 MB. Pass a file's path instead.")
    source = await read_source(request.script, request.script_path, launcher.cwd)
    findings = await preflight(source.text, launcher, services)
    if findings.errors:
        raise WorkflowError.of(findings.errors[0])

    settings, blobs = findings.settings, dict[str, bytes]()
    created = RunCreated(
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        name=name,
        description=request.description,
        language="javascript",
        source=pack(msgspec.json.encode(source.text), blobs),
        source_path=source.path,
        args=pack(args, blobs),
        phases=findings.outline.phases,
        cwd=launcher.cwd,
        checkout=await Git(launcher.cwd, launcher.env).checkout(),
        session_id=launcher.session_id,
        trusted=findings.trusted,
        model=findings.model,
        settings=msgspec.structs.replace(settings, concurrency=request.concurrency or settings.concurrency),
        launch_mode="foreground" if request.foreground else "background",
        idempotency_key=request.idempotency_key,
    )
    return Draft(created, blobs, findings)

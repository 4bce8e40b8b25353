"""From a request to the first event of a run. Nothing is stored here, so a refusal leaves no trace."""

import uuid
from dataclasses import dataclass

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Choices, RunCreated
from piewf_protocol.methods import Launch
from piewf_protocol.states import ENDED
from piewfd.operations.worktree.git import Git
from piewfd.programs.program import Outline
from piewfd.runs.budget import patched
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.footing import Ground, ground_for
from piewfd.runs.launch.preflight import mistakes, refusal
from piewfd.runs.launch.source import read_source
from piewfd.runs.services import Services
from piewfd.settings.files import MAX_CONCURRENCY
from piewfd.store.blobs import pack
from piewfd.views.state import State

_NAME_LIMIT = 200


@dataclass(frozen=True)
class Draft:
    created: RunCreated
    blobs: dict[str, bytes]
    ground: Ground


async def draft_launch(request: Launch, caller: Caller, lender: State | None, services: Services) -> Draft:
    name, args, budget = request.name.strip(), msgspec.json.encode(request.args), patched({}, request.budget)
    if not 0 < len(name) <= _NAME_LIMIT:
        raise WorkflowError(Code.INVALID_METADATA, f"A workflow needs a name of 1 to {_NAME_LIMIT} characters.")
    if request.concurrency is not None and not 1 <= request.concurrency <= MAX_CONCURRENCY:
        raise WorkflowError(Code.INVALID_METADATA, f"The concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if len(args) > VALUE_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The arguments are over 10 MB. Pass a file's path instead.")
    if lender:
        _check_lender(lender, caller)
    source = await read_source(request.script, request.script_path, caller.cwd)
    choices = caller.choices(Choices(request.concurrency))
    outline, ground = await clear_for_launch(source.text, caller, choices, services)

    blobs: dict[str, bytes] = {}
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
        phases=outline.phases,
        has_agents=ground.has_agents,
        functions=ground.functions,
        cwd=caller.cwd,
        checkout=await Git(caller.cwd, caller.env).checkout(),
        session_id=caller.session_id,
        footing=ground.for_start(request),
        budget=budget,
        parent_run_id=lender.run_id if lender else None,
        borrowed=list(lender.worktrees.values()) if lender else [],
        idempotency_key=request.idempotency_key,
    )
    return Draft(created, blobs, ground)


async def clear_for_launch(source: str, caller: Caller, choices: Choices, services: Services) -> tuple[Outline, Ground]:
    """Raises the first mistake that preflight finds."""
    outline = await services.workers.outline(source)
    if outline.problems:
        raise WorkflowError.of(outline.problems[0])
    ground = await ground_for(outline, caller, choices, services)
    if found := await mistakes(outline, ground):
        raise refusal(found[0], ground)
    return outline, ground


def _check_lender(lender: State, caller: Caller) -> None:
    if lender.state not in ENDED:
        fault = f"is {lender.state}. Wait for it to end, or stop it"
    elif lender.created.cwd != caller.cwd:
        fault = f"was launched in {lender.created.cwd}. Launch this one there too"
    else:
        return
    raise WorkflowError(Code.WORKTREE_FAILED, f"The run {lender.short_id} cannot lend its worktrees: it {fault}.")

"""From a request to the first event of a run. Nothing is stored here, so a refusal leaves no trace."""

import uuid
from dataclasses import dataclass

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.base import DEPTH_LIMIT, VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Choices, Payload, RunCreated, Sandbox
from piewf_protocol.methods import Launch
from piewf_protocol.states import ENDED
from piewfd.engine.budget import patched
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.configured import configured
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.launch.sandbox import sandbox_for
from piewfd.engine.launch.submission import Submission
from piewfd.engine.launch.vetting import validate
from piewfd.engine.services import Services
from piewfd.model.state import RunState, token_limit
from piewfd.settings.files import MAX_CONCURRENCY
from piewfd.workspaces.git import Git

_NAME_LIMIT = 200
_GOAL_LENGTH = 500


@dataclass(frozen=True)
class NewRun:
    created: RunCreated
    blobs: dict[str, bytes]
    context: LaunchContext


async def draft_launch(request: Launch, caller: Caller, lender: RunState | None, services: Services) -> NewRun:
    name = None if request.name is None else _checked_name(request.name)
    args, budget = msgspec.json.encode(request.args), patched({}, request.budget)
    if request.concurrency is not None and not 1 <= request.concurrency <= MAX_CONCURRENCY:
        raise WorkflowError(Code.INVALID_METADATA, f"The concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if len(args) > VALUE_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The arguments are over 10 MB. Pass a file's path instead.")
    if len(args) > 2 * DEPTH_LIMIT and await anyio.to_thread.run_sync(_is_too_deep, request.args):
        message = f"The arguments are nested more than {DEPTH_LIMIT} levels deep. Flatten them."
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, message)
    if lender:
        _check_lender(lender, caller)
    choices = caller.choices(Choices(request.concurrency, dialect=request.dialect, on=request.on))
    submission = Submission(
        request.script,
        request.script_path,
        caller.cwd,
        caller,
        choices,
        request.args,
        request.goal,
        request.dry_run,
        sandbox=request.sandbox,
        network=request.network,
    )
    validated = (await validate(submission, services)).unwrap()
    context, is_dry = validated.context, request.dry_run or validated.context.is_dry
    lent = lender.worktrees.values() if lender and not is_dry else ()

    created = RunCreated(
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        name=name or _checked_name(validated.header.name or request.default_name or ""),
        description=request.description
        or (validated.compiled.graph.goal[:_GOAL_LENGTH] if validated.compiled else None)
        or validated.header.description,
        language="javascript",
        source=Payload(),
        args=Payload(),
        has_agents=False,
        cwd=context.catalog.cwd,
        checkout=await Git(context.catalog.cwd, caller.env).checkout(),
        session_id=caller.session_id,
        config=context.for_start(request),
        budget=budget,
        token_limit=token_limit(budget),
        parent_run_id=lender.run_id if lender else None,
        borrowed=[replace(each, formerly=[]) for each in lent if each.checked_out],
        idempotency_key=request.idempotency_key,
        goal=request.goal,
        sandbox=Sandbox() if is_dry else sandbox_for(submission, validated.compiled),
        dry_run=is_dry,
        retro=request.retro,
    )
    created, spec = validated.facts_in(created), validated.spec(args)
    _, created, blobs = await configured(created, spec, caller.env, services.daemon_paths)
    return NewRun(created, blobs, context)


def _is_too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(DEPTH_LIMIT):
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [member for holder in holders for member in holder if isinstance(member, dict | list)]
    return bool(level)


def _checked_name(name: str) -> str:
    if not 0 < len(name.strip()) <= _NAME_LIMIT:
        raise WorkflowError(Code.INVALID_METADATA, f"A workflow needs a name of 1 to {_NAME_LIMIT} characters.")
    return name.strip()


def _check_lender(lender: RunState, caller: Caller) -> None:
    if lender.state not in ENDED:
        fault = f"is {lender.state}. Wait for it to end, or stop it"
    elif lender.created.cwd != caller.cwd:
        fault = f"was launched in {lender.created.cwd}. Launch this one there too"
    else:
        return
    raise WorkflowError(Code.WORKTREE_FAILED, f"The run {lender.short_id} cannot lend its worktrees: it {fault}.")

"""Builds the first event of a new run from a request. Nothing is stored here, so a refusal leaves no trace."""

import dataclasses
import uuid
from dataclasses import dataclass

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.base import DEPTH_LIMIT, VALUE_LIMIT, is_too_deep
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Choices, Payload, RunCreated, Sandbox
from piewf_protocol.methods import Launch
from piewf_protocol.states import ENDED
from piewfd.engine.budget import patched
from piewfd.engine.launch.context import WOULD_REFUSE, Caller, LaunchContext
from piewfd.engine.launch.language import Languages, ProgramSpec, Submission, ValidatedLaunch
from piewfd.model.state import RunState, token_limit
from piewfd.sandbox.confinement import DaemonPaths, SandboxPolicy
from piewfd.settings.files import MAX_CONCURRENCY
from piewfd.store.blobs import pack
from piewfd.views.worktrees import last_commands
from piewfd.workspaces.git import Git

_NAME_LIMIT = 200


@dataclass(frozen=True)
class NewRun:
    """A run that is ready to be stored: its first event, that event's large values, its program and its context."""

    created: RunCreated
    blobs: dict[str, bytes]
    spec: ProgramSpec
    context: LaunchContext


async def draft_launch(
    request: Launch, caller: Caller, lender: RunState | None, languages: Languages, daemon_paths: DaemonPaths
) -> NewRun:
    """Validate a launch, and draft its run. `lender` is an ended run whose worktrees it borrows."""
    name = None if request.name is None else _checked_name(request.name)
    args = msgspec.json.encode(request.args)
    patched({}, request.budget)  # A bad one is refused before Pi is started.
    if request.concurrency is not None and not 1 <= request.concurrency <= MAX_CONCURRENCY:
        raise WorkflowError(Code.INVALID_METADATA, f"The concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if len(args) > VALUE_LIMIT:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The arguments are over 10 MB. Pass a file's path instead.")
    if len(args) > 2 * DEPTH_LIMIT and await anyio.to_thread.run_sync(is_too_deep, request.args):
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
    validated = (await languages.validate(submission)).unwrap()
    context, is_dry = validated.context, request.dry_run or validated.context.is_dry
    lent = lender.worktrees.values() if lender and not is_dry else ()
    commands = last_commands(lender) if lender else {}

    created = replace(
        await first_event(
            request, name or _checked_name(validated.name or request.default_name or ""), caller, context
        ),
        description=request.description or validated.description,
        parent_run_id=lender.run_id if lender else None,
        borrowed=[
            replace(each, formerly=[], lent_at=each.tip, checked=commands.get(each.name))
            for each in lent
            if each.checked_out and not each.scratch
        ],
        sandbox=Sandbox() if is_dry else _sandbox_for(submission, validated.sandbox, validated.network),
        dry_run=is_dry,
    )
    spec = dataclasses.replace(validated.spec, args=args)
    return await with_program(with_findings(created, validated), spec, context, daemon_paths)


async def first_event(request: Launch, name: str, caller: Caller, context: LaunchContext) -> RunCreated:
    """Return what a first event takes from the request. Its program is yet to be put in."""
    budget = patched({}, request.budget)
    return RunCreated(
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        name=name,
        language="",
        source=Payload(),
        args=Payload(),
        has_agents=False,
        cwd=context.catalog.cwd,
        checkout=await Git(context.catalog.cwd, caller.env).checkout(),
        session_id=caller.session_id,
        config=context.config_for_start(request),
        budget=budget,
        token_limit=token_limit(budget),
        idempotency_key=request.idempotency_key,
        goal=request.goal,
        retro=request.retro,
    )


def with_findings(created: RunCreated, validated: ValidatedLaunch) -> RunCreated:
    """Add to a first event what validating its program has found out."""
    context = validated.context
    return replace(
        created,
        source_path=validated.source_path,
        phases=validated.phases,
        has_agents=context.has_agents,
        has_worktrees=validated.has_worktrees or bool(context.config.choices.on or context.names_queues),
        functions=context.functions,
        dialect=validated.dialect,
    )


async def with_program(created: RunCreated, spec: ProgramSpec, context: LaunchContext, paths: DaemonPaths) -> NewRun:
    """Put a program and its policy in a first event. A missing sandbox is refused."""
    sandbox, blobs = SandboxPolicy.of(created, context.catalog.env, paths), dict[str, bytes]()
    await sandbox.require()
    spec, created = await spec.configure(created, sandbox)
    policy, compiled = spec.policy(created), spec.compiled_form()
    created = replace(
        created,
        config=replace(created.config, auto_approve=created.config.auto_approve or policy.auto_approve),
        retro=created.retro or policy.retro,
        language=spec.language,
        source=pack(msgspec.json.encode(spec.source), blobs),
        args=pack(spec.args, blobs),
        compiled=None if compiled is None else pack(msgspec.json.encode(compiled), blobs),
    )
    return NewRun(created, blobs, spec, context)


def _sandbox_for(submission: Submission, provider: str | None, network: bool) -> Sandbox:
    """Return the sandbox that the launch, or else the program, asks for. An unsupported one is refused."""
    network = network if submission.network is None else submission.network
    provider = submission.sandbox or provider or "local"
    if provider == "local" and network:
        return Sandbox()
    if provider == "bubblewrap":
        return Sandbox("bubblewrap", network)
    if provider == "local":
        message = "Only bubblewrap can turn the network off. Add `--sandbox bubblewrap`, or allow it with `--network`."
    else:
        message = (
            f'piewfd has no sandbox {provider!r}. Choose "bubblewrap", which confines the run to its workspace, or '
            '"local", which does not: set `run.sandbox.provider`, or pass `--sandbox`.'
        )
    raise WorkflowError(Code.CONFIG_ERROR, message)


def warn_of_sandbox(
    submission: Submission, context: LaunchContext, provider: str | None = None, network: bool = True
) -> None:
    """Warn if a real launch would be refused for its sandbox. `check` and dry runs need none themselves."""
    try:
        if not submission.earlier:
            _sandbox_for(submission, provider, network)
    except WorkflowError as error:
        context.warn(f"{WOULD_REFUSE}{error.failure.message}")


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

"""Drafts a landing: a run that borrows an ended run's worktrees, and lands them in turn, as `land.js` says."""

import dataclasses
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Choices, RunCreated, Worktree
from piewf_protocol.methods import Land, Launch, Retry
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.landing import refusals
from piewfd.engine.landing.handler import LandHandler, LandOptions, refuse_ignored_check
from piewfd.engine.launch.context import Caller, LaunchContext, launch_context
from piewfd.engine.launch.draft import NewRun, first_event, with_program
from piewfd.engine.launch.preflight import examine
from piewfd.engine.program import LiteralCall
from piewfd.engine.retry.draft import ended_latest_of
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.store.consent import consent_file, record_consent
from piewfd.views.worktrees import default_target, held_back, in_order, landable, last_commands, worktrees_named
from piewfd.workspaces.git import Git
from piewfd.workspaces.landing.branch import LocalBranch
from piewfd.workspaces.landing.landed import landed_tips
from piewfd.workspaces.origin import Origin

_SCRIPT = Path(__file__).with_name("land.js").read_text("utf-8")
_DOLLARS_TO_MEND = 2
"""What `resolve` may spend by default, for each worktree in the queue."""


async def draft_landing(request: Land, source: StoredRun, caller: Caller, supervisor: Supervisor) -> NewRun:
    """Validate a request to land, and draft its run, which works in the folder and the sandbox of the source."""
    run = await _holder(source, supervisor)
    state, created = run.state, run.state.created
    given = {name: getattr(request, name) for name in LandOptions.__struct_fields__ if hasattr(request, name)}
    wanted = created.pull_request if request.pr else None
    options = LandOptions(**given, draft=bool(wanted and wanted.draft))
    LandHandler.parse("", msgspec.to_builtins(options))
    there, earlier = dataclasses.replace(caller, cwd=created.cwd), state.config.choices
    choices = there.choices(Choices(trusted=earlier.trusted, model=earlier.model, extensions=earlier.extensions))
    context = await launch_context(there, choices, supervisor.services, has_agents=request.resolve)
    worktrees = await _chosen(request, state, context)
    await _check_beforehand(request, state, worktrees, context, supervisor)
    has_check = bool(request.check or context.config.settings.land_check)
    if not has_check and context.config.trusted is not False and (check := state.config.settings.land_check):
        options, has_check = replace(options, check=check), True  # Another branch may be checked out now.
    commands = last_commands(state)
    reasons = {} if request.worktrees or has_check else held_back(state, commands)
    names = [each.name for each in worktrees if each.name not in reasons]
    refused = [refusals.untested(state, name, reason) for name, reason in reasons.items()]
    budget = {"costUsd": {"hard": _DOLLARS_TO_MEND * len(names)}} if request.resolve else None
    launch = Launch(  # It is not validated, so no registered function can take the place of `land`.
        name=f"land {created.name}"[:200],
        args={
            "worktrees": names,
            "options": msgspec.to_builtins(options),
            "refused": refused,
            "named": request.worktrees,
        },
        budget=budget if request.budget is None else request.budget,
        foreground=request.foreground,
        idempotency_key=request.idempotency_key,
    )
    policy = (await supervisor.languages.spec_of(run)).policy(created)
    steps = {policy.prepared_worktree: list(policy.prepare_steps)}
    borrowed = [
        replace(each, preparation=steps.get(name) or each.preparation, lent_at=each.tip, checked=commands.get(name))
        for name, each in state.worktrees.items()
        if not each.scratch
    ]
    if request.always:
        await _allow_pull_requests(request, created, caller, context, supervisor.services.daemon_paths.store)
    first = await first_event(launch, launch.name or "", there, context)
    first = replace(
        first,
        lands=state.run_id,
        parent_run_id=state.run_id,
        borrowed=borrowed,
        sandbox=created.sandbox,
        has_agents=context.has_agents,
    )
    spec = supervisor.languages.by_name["javascript"].load(_SCRIPT, msgspec.json.encode(launch.args), None)
    return await with_program(first, spec, context, supervisor.services.daemon_paths)


async def draft_landing_again(retry: Retry, landing: StoredRun, caller: Caller, supervisor: Supervisor) -> NewRun:
    """Draft the retry of a landing, which is a new one. What it knew of the worktrees may be out of date."""
    args = await landing.journal.read(landing.state.created.args, dict)
    given = {"runId": landing.state.run_id, "worktrees": args["named"], **args["options"]}
    request = replace(
        msgspec.convert(given, Land),
        budget=msgspec.to_builtins(landing.state.budget.limits) or None,
        foreground=retry.foreground,
        idempotency_key=retry.idempotency_key,
    )
    return await draft_landing(request, landing, caller, supervisor)


async def _allow_pull_requests(
    request: Land, run: RunCreated, caller: Caller, context: LaunchContext, store: Path
) -> None:
    """Record the user's yes to the pull requests that the project's graphs ask for."""
    if not (request.pr and run.pull_request and run.checkout) or caller.session_id:
        message = "`--always` is for a person's `--pr` of a graph that has `run.pull_request`. Leave it out."
        raise WorkflowError(Code.INVALID_REQUEST, message)
    if await anyio.to_thread.run_sync(record_consent, file := consent_file(store, run.checkout.root)):
        allowed = f"From now on, graphs with `run.pull_request` in {run.checkout.root} open their own pull requests."
        context.warn(f"{allowed} To take that back: rm {word(str(file))}")


async def _holder(source: StoredRun, supervisor: Supervisor) -> StoredRun:
    """Return the run that has the worktrees now. A landing stands for the run that it lands."""
    if lands := source.state.created.lands:
        source = await supervisor.open(lands)
    state = source.state
    if state.state not in ENDED:
        message = f"The run is {state.state}. Wait for it, or stop it: piewfctl wait {state.short_id}"
        raise WorkflowError(Code.INVALID_STATE, message)
    await supervisor.wait_until_inactive(source)
    latest = await ended_latest_of(source, supervisor)
    if {each.latest for each in in_order(latest.state)} != {each.latest for each in in_order(state)}:
        retry = latest.state.short_id
        message = f"The retry {retry} has changed the run's worktrees since. To land those: piewfctl land {retry}"
        raise WorkflowError(Code.INVALID_STATE, message)
    return latest


async def _chosen(request: Land, run: RunState, context: LaunchContext) -> list[Worktree]:
    """List the named worktrees, or else those that wait. Warn of a landed one that the user may expect too."""
    if not run.worktrees:
        why = "It is a dry run." if run.created.dry_run else f"What it changed is in {run.created.cwd} already."
        raise WorkflowError(Code.INVALID_STATE, f"The run has no worktree, so there is nothing to land. {why}")
    if request.worktrees:
        return worktrees_named(run, request.worktrees)
    for onto, landed in ({} if request.pr else _landed_by_target(run, request.onto)).items():
        git, ref = Git(run.checkout_of(landed[0]), context.catalog.env), f"refs/heads/{onto}"
        there = await landed_tips(git, landed, landed[0].base, ref)
        for each in landed:
            landing = f"piewfctl land {run.short_id} {word(f'@{each.name}')}"
            if each.latest not in there:
                context.warn(f"@{each.name} has landed, but {onto} no longer has it. To land it again: {landing}")
            elif not each.dropped:
                context.warn(f"@{each.name} has landed. To land what you have added to it since: {landing}")
    return landable(run)


def _landed_by_target(run: RunState, onto: str | None) -> dict[str, list[Worktree]]:
    """Group the worktrees that have a commit on the very branch that they would land on now."""
    found: dict[str, list[Worktree]] = {}
    for name, each in run.worktrees.items():
        if (it := each.landed) and it.commit and not it.pull_request and it.onto == (onto or default_target(run, name)):
            found.setdefault(it.onto, []).append(each)
    return found


async def _check_beforehand(
    request: Land, run: RunState, worktrees: list[Worktree], context: LaunchContext, supervisor: Supervisor
) -> None:
    """Refuse now what would fail for every worktree alike, or would leave the project's check out."""
    if not (request.check or context.config.settings.land_check):
        await refuse_ignored_check(context.config, run.created.cwd)
    if request.resolve:
        await examine(LiteralCall("agent", 0, {}, complete=True), context)
    if request.onto and worktrees and not request.pr:
        git = Git(run.checkout_of(worktrees[0]), context.catalog.env)
        await LocalBranch(await Origin.locate(git, supervisor.services.git_locks), request.onto).tip()

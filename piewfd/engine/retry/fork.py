"""Builds the first event of a fork: a retry of a run's log up to some point, with worktrees of its own."""

import dataclasses
import re

import anyio
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, ForkPoint, Worktree
from piewf_protocol.methods import Fork
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller
from piewfd.engine.launch.draft import NewRun
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.retry.draft import draft_successor, with_plan
from piewfd.engine.retry.inheritance import inherit
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.views.diff.history import worktree_histories
from piewfd.views.points import SettledPaths, choices, find, points_in

_NUMBER = re.compile("-?[0-9]{1,18}")


async def draft_fork(request: Fork, source: StoredRun, caller: Caller, supervisor: Supervisor) -> NewRun:
    """Draft a fork of `source` at the point that the request names."""
    before, log = (await EarlierRuns.before(source, supervisor.archive)).history, await source.events()
    cut = await anyio.to_thread.run_sync(_cut_at, str(request.at), source.state.run_id, log)
    then = await anyio.to_thread.run_sync(_folded, log[: cut.seq])
    retry_draft, draft = await draft_successor(request, source, caller, supervisor)
    copies = await anyio.to_thread.run_sync(_copies, then, [*before, *log[: cut.seq]], retry_draft.spec)
    git = retry_draft.git
    for copy in copies:
        if not await git.has_commit(copy.tip):
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The worktree {copy.name!r} was at {copy.tip[:12]}, and git does not find that commit from {git.cwd}. "
                f"Restore the repository, or its branch {copy.branch}.",
            )
    if _goes_on_in_launch_folder(source.state, then):
        draft.context.warn(
            f"The launch folder is never reset: what {then.short_id} did in {then.created.cwd} after this point stays, "
            "and the fork works in the same place."
        )
    retry_draft = dataclasses.replace(retry_draft, cut=cut, copies=copies)
    return await with_plan(draft, await inherit(retry_draft, source, supervisor))


def _cut_at(at: str, run_id: str, log: list[Event]) -> ForkPoint:
    """Find the point that `at` names: an event's number, or the end of a stage or an operation."""
    points, numbers = points_in(log), f"an event's number, from 1 to {len(log)}"
    if not _NUMBER.fullmatch(at):
        point = find(points, at, ended=True, otherwise=numbers)
        if point.fan_out:  # its siblings' progress at that moment was only chance
            point = find(points, point.fan_out.title, ended=True, otherwise=numbers)
        assert point.end
        return ForkPoint(run_id, point.end, point.title)
    if not 1 <= int(at) <= len(log):
        advice = choices([point for point in points if point.end], numbers)
        raise WorkflowError(Code.INVALID_METADATA, f"The run has no event {at}. {advice}")
    return ForkPoint(run_id, int(at))


def _folded(log: list[Event]) -> RunState:
    assert isinstance(log[0], events.RunCreated)
    state = RunState.of(log[0])
    for event in log[1:]:
        state.apply(event)
    return state


def _copies(then: RunState, history: list[Event], spec: ProgramSpec) -> list[Worktree]:
    """Plan the fork's worktrees. A retry's tips may hold work that it had yet to reuse, so history gives theirs."""
    accounts, settled = worktree_histories(history), SettledPaths(then)
    policy = spec.policy(then.created)
    steps = {policy.prepared_worktree: list(policy.prepare_steps)} if then.stage_starts else {}
    return [
        replace(
            each,
            tip=accounts[name].tip_after(settled),
            checked_out=False,
            ready=False,
            preparation=steps.get(name, each.preparation),
        )
        for name, each in then.worktrees.items()
    ]


def _goes_on_in_launch_folder(source: RunState, then: RunState) -> bool:
    """Tell whether the source did work in the launch folder after the cut, which a fork cannot undo."""
    settled = SettledPaths(then)
    return not source.created.dry_run and any(
        each.worktree is None and each.request.kind in ("agent", "shell", "tool") and path not in settled
        for path, each in source.operations.items()
        if each is not source.retro and not each.remote
    )

"""Plans what a retry reuses and rolls back, by playing it in memory for as far as it goes without running anything."""

import heapq
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Cause, Event, Payload, Rollback, RunCreated, Worktree, WorktreeLocation
from piewf_protocol.results import Plan, Planned
from piewf_protocol.scope import lies_within
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.launch.source import read_source
from piewfd.engine.lineage.earlier_runs import EarlierRuns, is_worth_continuing
from piewfd.engine.lineage.lineage import REPLAYED, CachedResult, Lineage
from piewfd.engine.lineage.worktree_history import WorktreeHistory
from piewfd.engine.program import Returned, Threw, retry_on_loss
from piewfd.engine.replay.recording import EarlierValues
from piewfd.engine.replay.replay import Replay, Work
from piewfd.engine.supervisor import Supervisor
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.handler import Handlers
from piewfd.operations.worktree.checkouts import rehomed
from piewfd.operations.worktree.recording import is_rolled_back
from piewfd.workspaces.git import Git


class RetryPlanner:
    """Stands in for both the journal and the live run, to find what a retry would reuse."""

    def __init__(
        self, created: RunCreated, lineage: Lineage, earlier_runs: EarlierRuns, failing_again: bool, handlers: Handlers
    ) -> None:
        self._handlers = handlers
        self.state = RunState.of(created)
        self.lineage = lineage
        self.result: Returned | Threw | None = None
        self.earlier_runs = earlier_runs
        self.earlier: EarlierValues = self
        self.value_from = earlier_runs.value_from
        self._failing_again = failing_again
        self._failures: list[tuple[tuple[int, int], str]] = []

    @property
    def reused(self) -> set[str]:
        """The paths of the operations that the retry is sure to reuse."""
        causes = {path: operation.request.cause for path, operation in self.state.operations.items()}
        return {path for path, cause in (causes | self.lineage.forecast()).items() if cause is None}

    def append(self, event: Event) -> None:
        event = msgspec.structs.replace(event, seq=self.state.seq + 1)
        self.state.apply(event)
        self.lineage.apply(event)

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return Payload(value)

    async def unpack(self, payload: Payload) -> bytes:
        return msgspec.json.encode(payload.value)

    async def effects_of(self, cached: CachedResult, pack: Callable[[object], Payload]) -> events.OperationEffects:
        total, spent = cached.operation.budget  # no plan depends on the other effects, which may be large
        return events.OperationEffects(output_tokens=spent, token_limit=total)

    async def cancel(self, operation: Operation) -> None:
        self.append(events.OperationCancelled(path=operation.path))

    async def wait_out_pause(self) -> None:
        pass

    async def carry_out(self, work: Work, can_go_on: Callable[[], bool]) -> bool:
        for _, operation in work:
            if operation.is_internal or operation.policy.reuse == "never":
                self.append(events.OperationCompleted(path=operation.path, value=Payload(self._placeholder(operation))))
            elif self._failing_again and operation.request.cause == "failed":
                heapq.heappush(self._failures, (self.lineage.earlier[operation.path].order, operation.path))
        if self._failures and not can_go_on():
            _, path = heapq.heappop(self._failures)
            failure = self.lineage.earlier[path].operation.outcome
            assert failure
            self.append(failure)
        return can_go_on()

    def _placeholder(self, operation: Operation) -> object:
        """Return a likely value for an operation that need not stop a plan."""
        worktree = self.state.worktrees.get(operation.worktree or "")
        address = WorktreeLocation(worktree.root, worktree.branch) if worktree else WorktreeLocation("(new)", "(new)")
        return self._handlers[operation.request.kind].placeholder(address if operation.worktree else None)


async def plan_in_memory(
    spec: ProgramSpec, earlier_runs: EarlierRuns, created: RunCreated, *, failing_again: bool = False
) -> RetryPlanner:
    """Play the retry. With `failing_again`, what failed does so again, to show what lies beyond a caught failure."""

    async def play() -> RetryPlanner:
        lineage = await earlier_runs.lineage([created])
        planner = RetryPlanner(created, lineage, earlier_runs, failing_again, spec.handlers())
        async with spec.open(created) as program:
            planner.result = await Replay(planner.state, planner, lineage).play(program, planner)
        return planner

    return await retry_on_loss(play, ())


_REASONS: dict[Cause, str] = {
    "new": "it is new",
    "forced": "it is named by --rerun",
    "stale": "it follows work that is new, changed or forced",
    "after_removed": "work that came before it is no longer asked for",
    "rolled_back": "its worktree is rolled back to before it",
    "failed": "it failed",
    "unfinished": "it did not finish",
    "reopened": "an operation inside it runs anew",
    "nulled": "a failure inside it became null",
    "revised": "its script has been edited",
    "cut": "it had not ended where the run was forked",
    "fixture": "set-up and clean-up are never reused",
}


def describe(planner: RetryPlanner) -> Plan:
    """List what the retry reuses, what it runs anew and why, and what it does not reach."""
    earlier, asked = planner.lineage.earlier, planner.state.operations
    abandoned = planner.state.unsettled if isinstance(planner.result, Returned) else ()  # only timers can be left
    work = [each for each in asked.values() if not (each.is_internal or each.state == "cancelled")]
    work = [each for each in work if each.path not in abandoned]
    unasked = {
        path: cached
        for path, cached in earlier.items()
        if path not in asked and not cached.operation.is_internal and cached.invalidated_by != "cut"
    }
    inner = [(unasked.pop(path), cause) for path, cause in planner.lineage.forecast().items() if path in unasked]
    inner = [each for each in inner if not each[0].operation.policy.background]  # only the program knows if it waits
    replaceable: dict[object, deque[CachedResult]] = {}
    for cached in unasked.values():
        replaceable.setdefault(_place(cached.operation), deque()).append(cached)

    rerun, reused = [], []
    for operation in work:
        if (cause := operation.request.cause) is None:
            if operation.policy.background and not operation.outcome:
                rerun.append(_planned(operation, "it is a timer, and may race work that runs anew", None))
            else:
                reused.append(earlier[operation.path])
            continue
        last, reason = earlier.get(operation.path), _REASONS[cause]
        if last and planner.lineage.to_continue(operation.request) and is_worth_continuing(last.operation):
            reason += ", and goes on from its last finished turn"
        if cause == "new" and (candidates := replaceable.get(_place(operation))):
            last = unasked.pop(candidates.popleft().operation.path)
            reason = f"it has changed, and replaces {last.operation.path}"
        rerun.append(_planned(operation, reason, last))
    rerun += [_planned(cached.operation, _REASONS[cause], cached) for cached, cause in inner if cause]
    reused += [cached for cached, cause in inner if not cause]
    beyond = "it comes after work that runs anew, or is no longer asked for" if rerun else "it is no longer asked for"
    return Plan(
        reused=[_planned(cached.operation, "it is unchanged", cached) for cached in reused],
        rerun=rerun,
        unreached=[_planned(cached.operation, beyond, cached) for cached in unasked.values() if cached.operation.value],
        notes=list(_notes(planner)),
    )


def _place(operation: Operation) -> object:
    return operation.request.scope, operation.request.kind


def _planned(operation: Operation, reason: str, last: CachedResult | None) -> Planned:
    usage: Usage | None = None
    if last:
        usage = last.usage if last.operation.outcome else last.operation.usage
    return Planned(operation.path, operation.request.kind, operation.request.title, reason, usage)


def _notes(planner: RetryPlanner) -> Iterator[str]:
    match planner.result:
        case Returned() if any(each.request.cause == "fixture" for each in planner.state.operations.values()):
            yield "The workflow completes with nothing run anew but its set-up and clean-up."
        case Returned():
            yield "The script completes with nothing run anew."
        case Threw(failure):
            yield f"The script fails with nothing run anew: {failure}"
        case None:
            yield "Each branch of the plan stops at an operation that runs anew: what follows depends on its result."
    requests = (each.request for each in planner.state.unsettled.values())
    replayed = {each.title for each in requests if each.kind == "function" and each.cause in REPLAYED}
    for name in sorted(replayed):
        yield (
            f"The function {name} runs again from its start, which a plan cannot simulate. What is listed inside it "
            "is reused only if it makes the same calls again."
        )
    is_put_off = isinstance(planner.result, Threw)  # a retry that does no work and fails destroys nothing
    for name, rollback in () if is_put_off else planner.state.rollbacks.items():
        yield (
            f"The worktree {name!r} is reset to {rollback.commit[:12]}. "
            "What it holds now, your own edits included, is kept under a backup ref."
        )
    yield "The launch folder is never reset: what earlier operations did there stays."


@dataclass(frozen=True)
class RetryDraft:
    """The parts of a retry or a fork that are known before the run to inherit from has been chosen."""

    created: RunCreated
    spec: ProgramSpec
    git: Git
    rerun: list[str] = field(default_factory=list)
    cut: events.ForkPoint | None = None
    copies: list[Worktree] = field(default_factory=list)
    """For a fork: its source's worktrees as they were at the cut."""


async def inherit(retry_draft: RetryDraft, base: StoredRun, supervisor: Supervisor) -> RetryPlanner:
    """Plan the retry on top of `base`. The plan's first event is the one that the new run gets."""
    assert retry_draft.created.ancestry
    earlier = base.state.created.ancestry
    cuts = [*(earlier.cuts if earlier else []), *filter(None, [retry_draft.cut])]
    earlier_runs = await EarlierRuns.of(base.lineage_ids, cuts, supervisor.archive)
    has_scripts = any(isinstance(event, events.FunctionStarted) and event.script for event in earlier_runs.history)
    results = (await earlier_runs.lineage([retry_draft.created])).earlier if retry_draft.rerun or has_scripts else {}
    revised = [] if retry_draft.cut else await _revised(results, earlier_runs)
    is_edit = bool(retry_draft.rerun or revised) or retry_draft.spec != await supervisor.languages.spec_of(base)
    revision = earlier.revision if earlier else 0
    ancestry = replace(
        retry_draft.created.ancestry,
        runs=base.lineage_ids,
        revision=revision + 1 if is_edit else revision,
        forced=_named(retry_draft.rerun, results, base.state.short_id),
        revised=revised,
        cuts=cuts,
    )
    found = retry_draft.copies if retry_draft.cut else list(base.state.worktrees.values())
    directory = supervisor.archive.directory_for(retry_draft.created)
    # A fork that ended before it had made a copy leaves that to its retry.
    worktrees = [each if each.checked_out else rehomed(each, retry_draft.created.run_id, directory) for each in found]
    # A worktree whose branch a later retry has rolled back is restored to its logged tip.
    moved = [each for each in worktrees if each.checked_out and await is_rolled_back(retry_draft.git, each)]
    restorations = {each.name: Rollback(each.name, each.tip, []) for each in moved}

    def first_event(rollbacks: dict[str, Rollback]) -> RunCreated:
        planned = replace(ancestry, rollbacks=list((restorations | rollbacks).values()))
        return replace(retry_draft.created, borrowed=worktrees, ancestry=planned)

    play = partial(plan_in_memory, retry_draft.spec, earlier_runs)
    rollbacks = {}
    if worktrees and (is_edit if retry_draft.cut else ancestry.revision):
        history = [*earlier_runs.history, first_event({})] if retry_draft.cut else earlier_runs.history
        worktree_history = await anyio.to_thread.run_sync(WorktreeHistory, history)
        rollbacks = await _rollbacks(
            worktree_history, ancestry, lambda tried: play(first_event(tried), failing_again=True)
        )
    return await play(first_event(rollbacks))


async def _revised(results: dict[str, CachedResult], earlier_runs: EarlierRuns) -> list[str]:
    """List the calls of `workflow()` whose file has changed. If a file is gone, its logged text stands for it."""
    has_changed: dict[tuple[str, bytes], bool] = {}
    revised = []
    for path, cached in results.items():
        if cached.script and cached.missed is None:
            run_id, script = cached.script
            if (key := (script.file, await earlier_runs.value_from(run_id, script.source))) not in has_changed:
                try:
                    has_changed[key] = msgspec.json.encode((await read_source(None, script.file, "/")).text) != key[1]
                except WorkflowError:
                    has_changed[key] = False
            if has_changed[key]:
                revised.append(path)
    return revised


async def _rollbacks(
    worktree_history: WorktreeHistory,
    ancestry: events.Ancestry,
    play: Callable[[dict[str, Rollback]], Awaitable[RetryPlanner]],
) -> dict[str, Rollback]:
    """Find the rollbacks, by planning until nothing more is lost: each can make work in other worktrees stale."""
    reused = (await play({})).reused
    while rollbacks := worktree_history.rollbacks(ancestry.revision, reused):
        if reused <= (still_reused := (await play(rollbacks)).reused):
            break
        reused &= still_reused
    return rollbacks


def _named(wanted: list[str], earlier: dict[str, CachedResult], run_id: str) -> list[str]:
    """Return the paths of the operations that `--rerun` names, with their descendants'."""
    named: set[str] = set()
    for text in wanted:
        within = text.rstrip("/") + "/"
        found = {text} & earlier.keys() or {
            path for path, cached in earlier.items() if path.startswith(within) or text in cached.operation.names
        }
        if not found:
            scopes = {path[:at] for path in earlier for at, character in enumerate(path) if character == "/"}
            names = {name for cached in earlier.values() for name in cached.operation.names}
            near = get_close_matches(text[:200], {*earlier, *scopes, *names}, n=1)
            hint = "".join(f"Did you mean {each}? " for each in near)
            hint += f"For their paths: piewfctl retry {run_id} --plan"
            raise WorkflowError(Code.INVALID_METADATA, f"--rerun {text} names none of the run's operations. {hint}")
        named |= found
    return sorted(named | {path for path in earlier if lies_within(path, named)})

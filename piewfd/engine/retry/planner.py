"""Works out what a retry inherits, and plays it in memory for as far as it goes without running anything."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches

import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import (
    Ancestry,
    Event,
    OperationId,
    Payload,
    Rollback,
    RunCreated,
    Worktree,
    WorktreeLocation,
)
from piewf_protocol.scope import lies_within
from piewfd.engine.archive.archive import Archive
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.launch.source import read_source
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.records import Execution, Record, executions_of
from piewfd.engine.program import Returned, Threw, retry_on_loss
from piewfd.engine.replay.recording import EarlierValues
from piewfd.engine.replay.replay import Replay, Work
from piewfd.engine.supervisor import Supervisor
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.handler import Handlers
from piewfd.operations.worktree.checkouts import rehomed
from piewfd.workspaces.git import Git
from piewfd.workspaces.workspace import backups_of


class RetryPlanner:
    """Stands in for both the journal and the live run, to find what a retry would reuse."""

    clock: Callable[[], float] | None = None

    def __init__(self, created: RunCreated, lineage: Lineage, earlier_runs: EarlierRuns, handlers: Handlers) -> None:
        self._handlers = handlers
        self.state = RunState.of(created)
        self.lineage = lineage
        self.result: Returned | Threw | None = None
        self.to_restore: set[Execution] = set()
        """What a live run would revert along with the discarded work beneath it, and then restore."""
        self.earlier_runs = earlier_runs
        self.earlier: EarlierValues = self
        self.value_from = earlier_runs.value_from

    def append(self, event: Event) -> None:
        event = msgspec.structs.replace(event, seq=self.state.seq + 1)
        self.state.apply(event)
        self.lineage.apply(event)

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return Payload(value)

    async def unpack(self, payload: Payload) -> bytes:
        return msgspec.json.encode(payload.value)

    async def effects_of(self, cached: Record, pack: Callable[[object], Payload]) -> events.OperationEffects:
        total, spent = cached.operation.budget  # no plan depends on the other effects, which may be large
        return events.OperationEffects(output_tokens=spent, token_limit=total)

    async def cancel(self, operation: Operation) -> None:
        self.append(events.OperationCancelled(path=operation.path))

    async def wait_out_pause(self) -> None:
        pass

    async def keep_files(self, operation: Operation) -> None:
        """Refuse what a live run is sure to. Whether a reverted file can be restored shows only then."""
        lineage = self.lineage
        if lineage.matcher.replays_failures or not (cause := lineage.objection_to(operation.path)):
            return
        if lineage.files.has_moved(executions := lineage.records[operation.path].executions()):
            self.to_restore |= executions
        else:
            self.append(events.ReuseRefused(path=operation.path, cause=cause))

    async def carry_out(self, work: Work, can_go_on: Callable[[], bool], seconds: float | None = None) -> bool:
        for _, operation in work:
            await self.keep_files(operation)
            if operation.is_internal or operation.policy.reuse == "never":
                self.append(events.OperationCompleted(path=operation.path, value=Payload(self._placeholder(operation))))
        return can_go_on()

    def _placeholder(self, operation: Operation) -> object:
        """Return a likely value for an operation that need not stop a plan."""
        worktree = self.state.worktrees.get(operation.worktree or "")
        address = WorktreeLocation(worktree.root, worktree.branch) if worktree else WorktreeLocation("(new)", "(new)")
        return self._handlers[operation.request.kind].placeholder(address if operation.worktree else None)


async def plan_in_memory(
    spec: ProgramSpec, earlier_runs: EarlierRuns, created: RunCreated, *, replays_failures: bool = False
) -> RetryPlanner:
    """Play the retry. With `replays_failures`, what failed does so again, to show what lies beyond a caught failure."""

    async def play() -> RetryPlanner:
        lineage = await earlier_runs.lineage([created])
        lineage.matcher.replays_failures = replays_failures
        await lineage.files.load(earlier_runs.value_from)
        planner = RetryPlanner(created, lineage, earlier_runs, spec.handlers())
        async with spec.open(created) as program:
            planner.result = await Replay(planner.state, planner, lineage).play(program, planner)
        return planner

    return await retry_on_loss(play, ())


@dataclass(frozen=True)
class RetryDraft:
    """The parts of a retry or a fork that are known before the earlier runs have been read."""

    created: RunCreated
    spec: ProgramSpec
    git: Git
    worktrees: list[Worktree]
    """As the family's latest run left them or, for a fork, as they were at the cut."""
    rerun: list[str] = field(default_factory=list)


async def inherit(draft: RetryDraft, source: StoredRun, supervisor: Supervisor) -> RetryPlanner:
    """Plan the retry or the fork of `source`. The plan's first event is the one that the new run gets."""
    ancestry, directory = draft.created.ancestry, supervisor.archive.directory_for(draft.created)
    assert ancestry
    earlier_runs = await EarlierRuns.of(ancestry.runs, ancestry.cuts, supervisor.archive)
    # A fork that ended before it had made a copy leaves that to its retry.
    worktrees = [
        each if each.checked_out else rehomed(each, draft.created.run_id, directory) for each in draft.worktrees
    ]
    moved = [each for each in worktrees if each.checked_out and await _is_moved(each, draft.git, supervisor.archive)]
    ancestry = replace(ancestry, rollbacks=[Rollback(each.name, each.tip, []) for each in moved])

    def first_event(planned: Ancestry) -> RunCreated:
        return replace(draft.created, borrowed=worktrees, ancestry=planned)

    has_scripts = any(isinstance(event, events.FunctionStarted) and event.script for event in earlier_runs.history)
    if draft.rerun or (has_scripts and not ancestry.fork):
        lineage = await earlier_runs.lineage([first_event(ancestry)])
        forced = _named(draft.rerun, list(lineage.earlier()), source.state.short_id)
        ancestry = replace(ancestry, forced=forced, revised=await _revised(lineage, earlier_runs))
    is_edited = bool(ancestry.forced or ancestry.revised) or draft.spec != await supervisor.languages.spec_of(source)
    return await plan_retry(draft.spec, earlier_runs, first_event(ancestry), is_edited=is_edited)


async def plan_retry(
    spec: ProgramSpec, earlier_runs: EarlierRuns, first: RunCreated, *, is_edited: bool
) -> RetryPlanner:
    """Play a retry, and complete its first event with what only a plan can tell."""
    ancestry = await _after_edit(spec, earlier_runs, first) if is_edited else first.ancestry
    assert ancestry
    while True:
        planner = await plan_in_memory(spec, earlier_runs, replace(first, ancestry=ancestry))
        if not (unreached := _expected_in_vain(planner.lineage)):
            return planner
        ancestry = replace(ancestry, unreached=[*ancestry.unreached, *unreached])


def _expected_in_vain(lineage: Lineage) -> list[OperationId]:
    """List the agents whose changes a plan has left beneath a kept one's, in the hope of reaching them too."""
    kept = lineage.kept | executions_of(lineage.awaiting_replay())
    left = (change for name in lineage.state.worktrees for change in lineage.files.left_over(name, kept))
    agents = {each for change in left for each in change.suspects - kept if each.operation.is_agent}
    expected = {each for each in agents if lineage.matcher.revision in each.expected_in}
    return list({each.execution: each.id for each in lineage.earlier() if each.execution in expected}.values())


async def _after_edit(spec: ProgramSpec, earlier_runs: EarlierRuns, created: RunCreated) -> Ancestry:
    """Give a retry a new revision, and find out if its edit is neutral: a raised `timeoutMs` must cost nothing."""
    history, before = earlier_runs.history, created.ancestry
    assert before
    starts = (each.ancestry for each in history if isinstance(each, RunCreated) and each.ancestry)
    edited = replace(before, revision=max([before.revision, *(each.revision for each in starts)]) + 1)
    has_failures = any(isinstance(event, events.OperationFailed) for event in history)
    if before.forced or before.revised or not has_failures:  # neutrality matters only in what follows a failure
        return edited
    planner = await plan_in_memory(spec, earlier_runs, replace(created, ancestry=edited), replays_failures=True)
    return replace(edited, is_neutral=_has_reached_all(planner.lineage, before.revision))


def _has_reached_all(lineage: Lineage, revision: int) -> bool:
    """Tell whether a plan has asked again for all the agents and answers of that revision."""
    reached = executions_of(each.source for each in lineage.records.values() if each.source)
    standing = (each for each in lineage.earlier() if not (each.is_cut or each.is_replaced))
    paid = (each for each in standing if each.operation.is_agent or each.operation.is_passive)
    return all(each.execution in reached for each in paid if revision in each.revisions)


async def _is_moved(worktree: Worktree, git: Git, archive: Archive) -> bool:
    """Tell whether some other run has rolled the branch back, or a deleted one has added to it. People do not count."""
    branch = f"refs/heads/{worktree.branch}"
    if worktree.tip in (await git.maybe("rev-list", f"--glob={backups_of(worktree)}", "--not", branch) or ""):
        return True
    trailers = "--format=%(trailers:key=Workflow-Run,valueonly)"
    added = await git.maybe("log", "--no-show-signature", "--first-parent", trailers, f"{worktree.tip}..{branch}", "--")
    return any([not await archive.index.starting_with(run_id, 1) for run_id in set((added or "").split())])


async def _revised(lineage: Lineage, earlier_runs: EarlierRuns) -> list[str]:
    """List the calls of `workflow()` whose file has changed. If a file is gone, its logged text stands for it."""
    has_changed: dict[tuple[str, Payload], bool] = {}
    revised = set()
    for record in lineage.earlier():
        if record.script and record.execution not in lineage.matcher.barred:
            run_id, script = record.script
            if (key := (script.file, script.source)) not in has_changed:
                has_changed[key], logged = False, await earlier_runs.value_from(run_id, script.source)
                with suppress(WorkflowError):
                    has_changed[key] = msgspec.json.encode((await read_source(None, script.file, "/")).text) != logged
            if has_changed[key]:
                revised.add(record.path)
    return sorted(revised)


def _named(wanted: list[str], records: list[Record], run_id: str) -> list[str]:
    """Return the paths of the operations that `--rerun` names, with their descendants'."""
    earlier, named = {each.path for each in records}, set[str]()
    for text in wanted:
        within = text.rstrip("/") + "/"
        found = {text} & earlier or {
            each.path for each in records if each.path.startswith(within) or text in each.operation.names
        }
        if not found:
            scopes = {path[:at] for path in earlier for at, character in enumerate(path) if character == "/"}
            names = {name for each in records for name in each.operation.names}
            near = get_close_matches(text[:200], {*earlier, *scopes, *names}, n=1)
            hint = "".join(f"Did you mean {each}? " for each in near)
            hint += f"For their paths: piewfctl retry {run_id} --plan"
            raise WorkflowError(Code.INVALID_METADATA, f"--rerun {text} names none of the run's operations. {hint}")
        named |= found
    return sorted(named | {path for path in earlier if lies_within(path, named)})

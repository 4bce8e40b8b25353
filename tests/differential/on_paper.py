"""Runs generated workflows in memory, fast enough for thousands of cases.

The sandbox, the replay, the lineage, the attribution of files and the decisions to revert and restore them are the
product's. Operations, the clock and git are simulated. `on_engine` runs the same cases with all of those real.
"""

import heapq
import itertools
import math
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.file_sync import FileSync
from piewfd.engine.program import Returned
from piewfd.engine.replay.replay import Replay
from piewfd.engine.retry.planner import plan_retry
from piewfd.operations.table import HANDLERS
from piewfd.operations.worktree.authorship import Authorship
from tests.differential.oracle import Observed
from tests.differential.workflows import SHARED, calls_in, script_of
from tests.support.events import created
from tests.support.paper import Paper, Script

_WORKTREE = events.Worktree("w", "0", "/w", "/w", "w", "0", "0")


class OnPaper:
    """One family of runs. With `merges`, two edits of the shared file never conflict, as if they were far apart."""

    def __init__(self, *, merges):
        self._earlier, self._runs, self._commits, self._merges = EarlierRuns(), {}, [{}], merges

    def fresh(self, workflow, failing):
        return OnPaper(merges=self._merges).run(workflow, failing)

    def run(self, workflow, failing, parent=None, rerun=None):
        return anyio.run(self._run, workflow, failing, parent, rerun)

    async def _run(self, workflow, failing, parent, rerun):
        first, spec = created(run_id=str(len(self._runs))), _Spec(script_of(workflow))
        if parent:
            first = await self._retry_of(self._runs[parent], first, spec, rerun)
        run = _Run(first, self._earlier, _Files(self._commits, self._merges), workflow, failing)
        result = await run.play(spec.source)
        self._runs[first.run_id] = run
        self._earlier.history += run.log
        self._earlier.directories[first.run_id] = Path()
        files = {name: list(lines) for name, lines in run.files.working.items()}
        return Observed(run.log, result.value if isinstance(result, Returned) else None, files)

    async def _retry_of(self, parent, first, spec, rerun):
        before, latest = parent.state.created.ancestry, [*self._runs.values()][-1]
        requests = (each for each in self._earlier.history if isinstance(each, events.OperationRequested))
        forced = sorted({each.path for each in requests if rerun and each.label == rerun})
        ancestry = events.Ancestry(list(self._runs), before.revision if before else 0, Usage(), 1, forced)
        worktrees = list(latest.state.worktrees.values())
        first = replace(first, parent_run_id=parent.state.run_id, ancestry=ancestry, borrowed=worktrees)
        is_edited = bool(forced) or spec.source != parent.source
        return (await plan_retry(spec, self._earlier, first, is_edited=is_edited)).state.created


class _Spec:
    def __init__(self, source):
        self.source = source

    def handlers(self):
        return HANDLERS

    @asynccontextmanager
    async def open(self, first):
        yield Script(self.source)


class _Run(Paper):
    """Each operation is a generator, which yields the seconds that it waits."""

    def __init__(self, first, earlier, files, workflow, failing):
        self.now = 0
        super().__init__([first], None, earlier.history)
        self.clock, self.files, files.run = lambda: self.now, files, self
        self._calls, self._failing = {each.name: each for each in calls_in(workflow)}, failing
        self._due, self._numbers = [], itertools.count()
        self._sync = self._lineage and FileSync(self._lineage, self.state, self.append, files, self.value_from)
        if first.borrowed:
            files.working = dict(files.tip)
        self.append(events.RunMoved(state="running"))

    async def play(self, source):
        self.source, result = source, await Replay(self.state, self, self._lineage).play(Script(source), self)
        if self._sync and isinstance(result, Returned):
            await self._sync.revert_unkept()
        for warning in await self._sync.warnings() if self._sync else ():
            self.append(events.RunWarned(message=warning))
        self.files.commit()
        if isinstance(result, Returned):
            self.append(events.RunCompleted(value=Payload()))
        return result

    def append(self, event):
        self.log.append(event := replace(event, seq=len(self.log) + 1, at=round(self.now * 1000)))
        self.state.apply(event)
        if self._lineage:
            self._lineage.apply(event)

    def pack(self, value):
        return Payload(msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value)

    async def keep_files(self, operation):
        await self._sync.keep(operation)

    async def carry_out(self, work, can_go_on, seconds=None):
        if self._sync:
            await self._sync.prepare_for([operation for _, operation in work])
        for _, operation in work:
            heapq.heappush(self._due, (self.now, next(self._numbers), self._perform(operation)))
        deadline = math.inf if seconds is None else self.now + seconds + 1e-6
        while not can_go_on():
            if seconds is not None and (not self._due or self._due[0][0] > deadline):
                self.now = deadline
                break
            self.now, _, task = heapq.heappop(self._due)
            if (pause := next(task, None)) is not None:
                heapq.heappush(self._due, (self.now + pause, next(self._numbers), task))
        return True

    def _perform(self, operation):
        path, files, value = operation.path, self.files, {"path": "/w", "branch": "w"}
        self.append(events.OperationStarted(path=path))
        if not self.state.worktrees:
            self.append(events.WorktreeCreated(worktree=_WORKTREE))
        if call := self._calls.get(operation.request.label):
            is_agent = call.kind == "agent"
            write = files.write_with_tool if is_agent else files.write
            if not is_agent:
                files.start_command(path)
            yield call.lead
            if call.kind != "check":
                write(path, f"{call.name}.txt", (call.token,))
            if call.name in self._failing:
                files.commit(path)
                return self.append(events.OperationFailed(path=path, error=Failure("AGENT_FAILED", "as planned")))
            yield call.rest
            if call.appends:
                write(path, SHARED, (*files.working.get(SHARED, ()), call.token))
            lines = "\n".join(itertools.chain(*files.working.values()))
            value = f"echo:{call.token}" if is_agent else {"exitCode": 0, "stdout": lines, "stderr": ""}
            files.commit(path)
        return self.append(events.OperationCompleted(path=path, value=Payload(value)))


class _Files:
    """A worktree. A commit is the number of a dictionary, which has each file's lines."""

    run: _Run

    def __init__(self, commits, merges):
        self._commits, self._merges, self._authorship, self.working = commits, merges, Authorship(), {}

    @property
    def _tip_id(self):
        return self.run.state.worktrees["w"].tip

    @property
    def tip(self):
        return self._commits[int(self._tip_id)]

    def _store(self, files):
        self._commits.append(dict(files))
        return str(len(self._commits) - 1)

    def _changed(self, step):
        before, after = (self._commits[int(each)] for each in step)
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def _snapshot(self):
        began = self._authorship.before_snapshot()
        self._authorship.after_snapshot(commit := self._store(self.working), began)
        return commit

    def start_command(self, path):
        self._snapshot()
        self._authorship.begin(path)

    def write(self, path, name, lines):
        self.working[name] = lines

    def write_with_tool(self, path, name, lines):
        self._snapshot()
        self._authorship.begin(path, name, name)
        self.write(path, name, lines)
        self._authorship.end(path, name)
        self._snapshot()

    def commit(self, path=None):
        if not self.run.state.worktrees:
            return
        if path:
            self._authorship.end(path)
        previous, commit = self._tip_id, self._snapshot()
        if names := self._changed((previous, commit)):
            by_authors = self._authorship.attribute(names, list(map(self._changed, self._authorship.steps(previous))))
            shares = [events.Share(list(map(list, who)), Payload({"files": its})) for who, its in by_authors.items()]
            facts = {"previous": previous, "commit": commit, "changes": Payload({"files": names}), "shares": shares}
            self.run.append(events.WorktreeCommitted(name="w", path=path, **facts))
        self._authorship.committed()

    # As the `FileMover`

    async def finish_rollbacks(self):
        pass

    async def has_ignored_output(self, worktree):
        return False

    async def revert(self, worktree, choose):
        self.commit()
        reversal, reverted = await choose(), {}
        for change in reversed(reversal.changes):
            self._put(change.file, self._commits[int(change.step[0])].get(change.file))
            reverted.setdefault(change.commit, []).append(change.file)
        self._log_move(reversal.discarded, reverted=reverted)

    async def restore_files(self, worktree, restoration):
        self.commit()
        before, after = (self._commits[int(each)] for each in restoration.step)
        fitting = {}
        for name in (*restoration.required, *restoration.optional):
            if self.working.get(name) in (before.get(name), after.get(name)):
                fitting[name] = after.get(name)
            elif name == SHARED and restoration.may_merge and self._merges:
                fitting[name] = self.working.get(name, ()) + after[name][len(before.get(name, ())) :]
        if fits := fitting.keys() >= set(restoration.required):
            for name, lines in fitting.items():
                self._put(name, lines)
            self._log_move([], restored={restoration.step[1]: list(fitting)})
        return fits

    def _put(self, name, lines):
        self.working[name] = lines
        if lines is None:
            del self.working[name]

    def _log_move(self, discarded, **listed):
        rollback = events.Rollback("w", self._store(self.working), discarded, Payload(listed))
        self.run.append(events.RollbackPlanned(rollback=rollback))
        self.run.append(events.WorktreeRolledBack(name="w", commit=rollback.commit, discarded=discarded))

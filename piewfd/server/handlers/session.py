"""Handlers of the `session.*` methods, through which a Pi session follows its runs and serves their tool calls.

A `RunNotice` reports an outcome or an open question. It is sent again on each new connection until the session
acknowledges it. Notifications are made only from events that are on disk, so a slow session never delays a run.
"""

import math
from contextlib import suppress
from functools import partial
from itertools import groupby
from os.path import realpath
from pathlib import Path

import anyio
import msgspec
from anyio.abc import TaskGroup

from piewf_protocol import events
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import RunCreated
from piewf_protocol.methods import Acknowledge, AnswerTool, Attend, Detach, Reload
from piewf_protocol.results import Accepted, RunResult
from piewf_protocol.session import INLINE_LIMIT, Deleted, Notice, Progress, RunNotice, Welcome
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine.archive.record import LogFold
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Change, Supervisor
from piewfd.model.state import RunState
from piewfd.server.handlers.guards import require_owner
from piewfd.server.handlers.read.runs import fresh
from piewfd.server.peer import Peer
from piewfd.store import blobs
from piewfd.system.clock import now
from piewfd.system.streams import PEER_GONE
from piewfd.views.failures.messages import brief
from piewfd.views.notices import delivery, lifecycle
from piewfd.views.status.blockers import question_blocker
from piewfd.views.status.run import result, summary
from piewfd.views.status.tree import tree

_PROGRESS_ROWS = 40
_PROGRESS_SECONDS = 0.1
_PAUSE_FACTOR = 10  # After an update, pause this many times as long as it took, so huge runs get fewer.
_OUTPUT_POLL_SECONDS = 0.3
_REFRESH_SECONDS = 60  # An agent can become stalled without any event being logged.


async def attend(request: Attend, peer: Peer, supervisor: Supervisor) -> None:
    """Send a Pi session the notifications of its runs until it disconnects."""
    with peer.cancel_on_disconnect():
        try:
            await SessionSubscription(request.session_id, peer, supervisor).serve(request.cwd)
        except* PEER_GONE:
            pass


async def acknowledge(request: Acknowledge, peer: Peer, supervisor: Supervisor) -> Accepted:
    """Record that the session has saved a run's notice or, without `seq`, that the user was told of the run's end."""
    async with supervisor.lock_run(request.run_id) as run:
        state, mentioned = run.state, request.seq is None
        if taken := delivery.is_unmentioned(state) if mentioned else request.seq in delivery.unacknowledged(state):
            event = events.RunAcknowledged(news=request.seq or state.moved_seq, mentioned=mentioned)
            await supervisor.append_events(run, event)
    return Accepted(taken)


async def detach(request: Detach, peer: Peer, supervisor: Supervisor) -> Accepted:
    """Move an unfinished foreground run to the background."""
    async with supervisor.lock_run(request.run_id) as run:
        require_owner(run.state, request.context)
        if taken := run.state.state not in ENDED and run.state.config.launch_mode == "foreground":
            await supervisor.append_events(run, events.RunDetached())
    return Accepted(taken)


async def reload(request: Reload, peer: Peer, supervisor: Supervisor) -> None:
    """Note that a session is about to reconnect, so that its tool calls wait for it."""
    supervisor.services.sessions.expect(request.session_id)


async def answer_tool(request: AnswerTool, peer: Peer, supervisor: Supervisor) -> Accepted:
    """Deliver the result of a tool that the session ran for a script, and return once that is on disk."""
    if (run := supervisor.live.get(request.run_id)) is None or not supervisor.services.sessions.answer(request):
        return Accepted(False)
    state, journal = run.record.state, run.record.journal
    await journal.progress.wait_for(lambda: request.path not in state.unsettled or state.state in INACTIVE)
    await journal.durable()
    return Accepted(True)


class _FollowedRun:
    """A copy of a run's state, which collects the notifications for the events after `since`."""

    def __init__(self, directory: Path, since: int, created: RunCreated) -> None:
        self.state, self.directory, self._since = RunState.of(created), directory, since
        self.notices = [] if since or created.subagent else [lifecycle.run_started(self.state, directory)]

    def apply(self, event: events.Event) -> None:
        if event.seq > self._since and not self.state.created.subagent:
            self.notices += lifecycle.apply_and_report(self.state, event, self.directory)
        else:
            self.state.apply(event)


class SessionSubscription:
    """The notifications for one connection of a Pi session. One task follows each of the session's active runs."""

    def __init__(self, session_id: str, peer: Peer, supervisor: Supervisor) -> None:
        self._session_id = session_id
        self._peer = peer
        self._supervisor = supervisor
        self._sessions = supervisor.services.sessions
        self._queue_in, self._queue_out = anyio.create_memory_object_stream[Notice | Change](math.inf)
        self._sink = peer.session_sink = self._enqueue
        self._has_changed: dict[str, bool] = {}
        """For each run that is being followed, whether it has changed since its last update was sent."""
        self._last_seq: dict[str, int] = {}
        self._sent: set[tuple[str, int]] = set()

    async def serve(self, cwd: str) -> None:
        """Send notifications until cancelled. `cwd` is the session's folder."""
        with (
            self._queue_in,
            self._queue_out,
            self._sessions.connected(self._session_id, self._sink),
            self._supervisor.watched(self._session_id, self._enqueue),
        ):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._take_over_notices, tasks)
                await self._send(await self._welcome(cwd, owed=await self._follow_open_runs()))
                async for item in self._queue_out:
                    await (self._on_change(item, tasks) if isinstance(item, Change) else self._send(item))

    async def _welcome(self, cwd: str, owed: list[str]) -> Welcome:
        """Build the first notification, which lists the session's interrupted runs and the folder's other open ones."""
        index, cwd = self._supervisor.archive.index, await anyio.to_thread.run_sync(realpath, cwd)
        own = [entry.summary for entry in await index.open_in_session(self._session_id)]
        others = [await fresh(entry.summary, self._supervisor) for entry in await index.open_in_folder(cwd)]
        interrupted = [run.run_id for run in own if run.state == "interrupted"]
        return Welcome(interrupted, [run for run in others if run.session_id != self._session_id], owed)

    def _enqueue(self, item: Notice | Change) -> None:
        with suppress(anyio.ClosedResourceError):
            self._queue_in.send_nowait(item)

    def _is_recipient(self, run_id: str) -> bool:
        return self._sessions.connection_for(self._session_id, run_id) is self._sink

    async def _take_over_notices(self, tasks: TaskGroup) -> None:
        """Rescan the runs when another connection of the session closes, since it may leave unacknowledged notices."""
        while True:
            await self._sessions.until_one_leaves(self._session_id)
            tasks.start_soon(self._follow_open_runs)

    async def _follow_open_runs(self) -> list[str]:
        """Follow each open run from its current event, and return those that have notices for this connection."""
        with_notices = []
        for entry in await self._supervisor.archive.index.open_in_session(self._session_id):
            with suppress(WorkflowError):  # The run is damaged or deleted.
                run = await self._supervisor.open(run_id := entry.summary.run_id)
                self._enqueue(Change(run_id, run.directory, run.state.seq))
                if delivery.unacknowledged(run.state) and self._is_recipient(run_id):
                    with_notices.append(run_id)
        return with_notices

    async def _on_change(self, change: Change, tasks: TaskGroup) -> None:
        if change.deleted:
            return await self._send(Deleted(change.run_id))
        if change.run_id not in self._has_changed:
            tasks.start_soon(self._follow, change)
        self._has_changed[change.run_id] = True
        if run := self._supervisor.live.get(change.run_id):
            run.record.journal.progress.notify_all()  # The run's follower may be waiting for the log to grow.
        return None

    async def _follow(self, change: Change) -> None:
        run_id = change.run_id
        fold = LogFold(
            change.directory, partial(_FollowedRun, change.directory, max(change.since, self._last_seq.get(run_id, 0)))
        )
        try:
            with suppress(WorkflowError, FileNotFoundError):  # `status` reports a damaged or deleted run.
                while self._has_changed[run_id] or run_id in self._supervisor.live:
                    self._has_changed[run_id] = False
                    self._last_seq[run_id] = await self._send_update(fold, self._supervisor.live.get(run_id))
        finally:
            del self._has_changed[run_id]

    async def _send_update(self, fold: LogFold[_FollowedRun], run: Run | None) -> int:
        """Send a run's new notifications, wait for a change if it is active, and return the last `seq`."""
        if run and run.record.state.state in INACTIVE:
            await run.became_inactive.wait()  # A session that is told of the end reads result.json next.
            run = None
        began, last_lines = anyio.current_time(), run.last_lines() if run else {}
        followed = await anyio.to_thread.run_sync(fold.read, run.record.journal.stored_size if run else None)
        await self._send(*followed.notices)
        followed.notices.clear()
        build_tree = partial(tree, followed.state, followed.directory, now(), last_lines, _PROGRESS_ROWS)
        await self._send(Progress(await anyio.to_thread.run_sync(build_tree)))
        if self._is_recipient(followed.state.run_id):
            unsent = await anyio.to_thread.run_sync(self._take_unsent_notices, followed)
            latest = run.record.state if run else followed.state  # An answer may not be on disk yet.
            unacknowledged = delivery.unacknowledged(latest)
            await self._send(*(each for each in unsent if each.seq in unacknowledged))
        if run:
            with anyio.move_on_after(max(_PROGRESS_SECONDS, _PAUSE_FACTOR * (anyio.current_time() - began))):
                await run.became_inactive.wait()
            await self._until_changed(run, fold.offset, last_lines)
            self._has_changed[followed.state.run_id] = True
        return followed.state.seq

    async def _until_changed(self, run: Run, offset: int, last_lines: dict[str, str]) -> None:
        def has_changed() -> bool:
            has_grown = run.record.journal.stored_size > offset
            return has_grown or run.became_inactive.is_set() or self._has_changed[run.record.state.run_id]

        with anyio.move_on_after(_REFRESH_SECONDS if run.record.state.running else math.inf):
            while not has_changed() and run.last_lines() == last_lines:
                with anyio.move_on_after(_OUTPUT_POLL_SECONDS if run.record.state.running else math.inf):
                    await run.record.journal.progress.wait_for(has_changed)

    def _take_unsent_notices(self, followed: _FollowedRun) -> list[RunNotice]:
        """Build the notices that this connection has not been sent, and mark them as sent. This reads from disk."""
        run, directory = followed.state, followed.directory
        new_seqs = {seq for seq in delivery.unacknowledged(run) if (run.run_id, seq) not in self._sent}
        self._sent.update((run.run_id, seq) for seq in new_seqs)
        brief_summary = msgspec.structs.replace(summary(run, directory), error=brief(run.error))
        make_notice = partial(RunNotice, brief_summary, foreground=run.config.launch_mode == "foreground")
        if (outcome := delivery.outcome_seq(run)) in new_seqs:
            return [make_notice(outcome, result=_brief_result(followed))]
        questions = [question for question in run.questions.values() if question.seq in new_seqs]
        return [make_notice(question.seq, question=question_blocker(run, question)) for question in questions]

    async def _send(self, *notices: Notice) -> None:
        for method, group in groupby(notices, key=lambda notice: notice.method):
            await self._peer.notify(method, group)


def _brief_result(followed: _FollowedRun) -> RunResult:
    """Read the run's result from disk, and leave out a value that is too large for a notification."""
    value = blobs.read(followed.directory, followed.state.value) if followed.state.value else None
    whole = result(followed.state, followed.directory, value)
    return msgspec.structs.replace(whole, value=msgspec.UNSET) if (whole.result_bytes or 0) > INLINE_LIMIT else whole

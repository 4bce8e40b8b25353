"""One connection of one Pi session. A task follows each of its runs that is going, and ends when the run rests."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import groupby

import anyio
import msgspec
from anyio.abc import TaskGroup

from piewf_protocol.errors import WorkflowError
from piewf_protocol.results import RunResult
from piewf_protocol.session import INLINE_LIMIT, Deleted, News, Notice, Progress, Welcome
from piewf_protocol.states import INACTIVE
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Change, Supervisor
from piewfd.server.handlers.session.shadow import LogFollower
from piewfd.server.peer import Peer
from piewfd.store import blobs
from piewfd.system.clock import now
from piewfd.views.failures.messages import brief
from piewfd.views.notices import news
from piewfd.views.status.obstacles import question_obstacle
from piewfd.views.status.run import result, summary
from piewfd.views.status.tree import tree

_GLANCE = 40
_FRAME_SECONDS = 0.1
_IDLE_SHARE = 10  # a picture of a huge run takes a while, and is then drawn less often
_OUTPUT_SECONDS = 0.3
_QUIET_SECONDS = 60  # an agent stalls without an event


class SessionSubscription:
    def __init__(self, session_id: str, peer: Peer, supervisor: Supervisor) -> None:
        self._session_id = session_id
        self._peer = peer
        self._supervisor = supervisor
        self._sessions = supervisor.services.sessions
        self._inbox, self._arrivals = anyio.create_memory_object_stream[Notice | Change](math.inf)
        self._line = peer.line = self._post
        self._again: dict[str, bool] = {}
        """For each run that is being followed, whether it has changed since it was last looked at."""
        self._seen: dict[str, int] = {}
        self._told: set[tuple[str, int]] = set()

    async def attend(self, welcome: Callable[[list[str]], Awaitable[Welcome]]) -> None:
        """Until it is cancelled. `welcome` is given the runs whose news will follow."""
        with (
            self._inbox,
            self._arrivals,
            self._sessions.connected(self._session_id, self._line),
            self._supervisor.watched(self._session_id, self._post),
        ):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._inherit, tasks)
                await self._tell(await welcome(await self._look_over_runs()))
                async for arrival in self._arrivals:
                    await (self._take(arrival, tasks) if isinstance(arrival, Change) else self._tell(arrival))

    def _post(self, arrival: Notice | Change) -> None:
        with suppress(anyio.ClosedResourceError):
            self._inbox.send_nowait(arrival)

    def _hears_from(self, run_id: str) -> bool:
        return self._sessions.line_to(self._session_id, run_id) is self._line

    async def _inherit(self, tasks: TaskGroup) -> None:
        """Another connection of the session may leave with news that it never acknowledged."""
        while True:
            await self._sessions.until_one_leaves(self._session_id)
            tasks.start_soon(self._look_over_runs)

    async def _look_over_runs(self) -> list[str]:
        """Has each open run followed from where it stands. Gives those that have news for this connection."""
        owed = []
        for entry in await self._supervisor.archive.index.open_in_session(self._session_id):
            with suppress(WorkflowError):  # it is damaged or deleted
                run = await self._supervisor.open(run_id := entry.summary.run_id)
                self._post(Change(run_id, run.directory, run.state.seq))
                if news.unheard(run.state) and self._hears_from(run_id):
                    owed.append(run_id)
        return owed

    async def _take(self, change: Change, tasks: TaskGroup) -> None:
        if change.deleted:
            return await self._tell(Deleted(change.run_id))
        if change.run_id not in self._again:
            tasks.start_soon(self._follow, change)
        self._again[change.run_id] = True
        if run := self._supervisor.live.get(change.run_id):
            run.record.journal.progress.notify_all()  # its follower may be waiting for the log to grow
        return None

    async def _follow(self, change: Change) -> None:
        run_id = change.run_id
        shadow = LogFollower(change.directory, max(change.since, self._seen.get(run_id, 0)))
        try:
            with suppress(WorkflowError, FileNotFoundError):  # it is damaged or deleted, which `status` will say
                while self._again[run_id] or run_id in self._supervisor.live:
                    self._again[run_id] = False
                    await self._report(shadow, self._supervisor.live.get(run_id))
                    self._seen[run_id] = shadow.state.seq
        finally:
            del self._again[run_id]

    async def _report(self, shadow: LogFollower, run: Run | None) -> None:
        """Say what is new, and wait for more."""
        if run and run.record.state.state in INACTIVE:
            await run.rested.wait()  # whoever hears of the end will look for result.json
            run = None
        began, last_lines = anyio.current_time(), run.last_lines() if run else {}
        stored_size = run.record.journal.stored_size if run else None
        await self._tell(*await anyio.to_thread.run_sync(shadow.catch_up, stored_size))
        glance = partial(tree, shadow.state, shadow.directory, now(), last_lines, _GLANCE)
        await self._tell(Progress(await anyio.to_thread.run_sync(glance)))
        if self._hears_from(shadow.state.run_id):
            untold = await anyio.to_thread.run_sync(self._untold, shadow)
            unheard = news.unheard(run.record.state if run else shadow.state)  # an answer may be on its way to disk
            await self._tell(*(each for each in untold if each.seq in unheard))
        if run:
            with anyio.move_on_after(max(_FRAME_SECONDS, _IDLE_SHARE * (anyio.current_time() - began))):
                await run.rested.wait()
            await self._until_changed(run, shadow, last_lines)
            self._again[shadow.state.run_id] = True

    async def _until_changed(self, run: Run, shadow: LogFollower, last_lines: dict[str, str]) -> None:
        def has_news() -> bool:
            has_grown = run.record.journal.stored_size > shadow.offset
            return has_grown or run.rested.is_set() or self._again[shadow.state.run_id]

        with anyio.move_on_after(_QUIET_SECONDS if run.record.state.running else math.inf):
            while not has_news() and run.last_lines() == last_lines:
                with anyio.move_on_after(_OUTPUT_SECONDS if run.record.state.running else math.inf):
                    await run.record.journal.progress.wait_for(has_news)

    def _untold(self, shadow: LogFollower) -> list[News]:
        """Blocks."""
        run, directory = shadow.state, shadow.directory
        fresh = {seq for seq in news.unheard(run) if (run.run_id, seq) not in self._told}
        self._told.update((run.run_id, seq) for seq in fresh)
        about = msgspec.structs.replace(summary(run, directory), error=brief(run.error))
        of_run = partial(News, about, foreground=run.config.launch_mode == "foreground")
        if (outcome := news.outcome_news(run)) in fresh:
            return [of_run(outcome, result=_brief_result(shadow))]
        asked = [question for question in run.questions.values() if question.seq in fresh]
        return [of_run(question.seq, question=question_obstacle(run, question)) for question in asked]

    async def _tell(self, *notices: Notice) -> None:
        for method, alike in groupby(notices, key=lambda notice: notice.method):
            await self._peer.notify(method, alike)


def _brief_result(shadow: LogFollower) -> RunResult:
    """Blocks."""
    value = blobs.read(shadow.directory, shadow.state.value) if shadow.state.value else None
    whole = result(shadow.state, shadow.directory, value)
    return msgspec.structs.replace(whole, value=msgspec.UNSET) if (whole.result_bytes or 0) > INLINE_LIMIT else whole

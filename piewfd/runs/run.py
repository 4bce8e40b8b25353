"""One live run: it plays its program, and owns a task for each operation. To stop it is to cancel a scope."""

from collections.abc import Mapping

import anyio
import orjson
import structlog
from anyio.abc import TaskGroup

from piewf_protocol import events
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import Event
from piewfd.operations.agent.catalog import Catalog
from piewfd.operations.agent.outfit import Outfitter
from piewfd.operations.job import Job, Site, end_all_processes, end_unfinished_processes
from piewfd.operations.performer import Performer
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.programs.program import Fault, Outcome, Program, ProgramLost, Returned, Threw, Value
from piewfd.runs.admission import RunAdmission
from piewfd.runs.archive import Record
from piewfd.runs.replay import Replay
from piewfd.runs.services import Services
from piewfd.system.changes import Changes
from piewfd.views.state import Operation

_LOSSES_TO_FAIL = 5

log = structlog.get_logger()


class Run:
    def __init__(self, record: Record, env: Mapping[str, str], services: Services, catalog: Catalog | None) -> None:
        """`catalog` is the launch's, if it is still to hand."""
        self.record = record
        self.state = record.state
        self.journal = record.journal
        self.journal.observers.append(self._observe)
        self.rested = anyio.Event()
        """Set by the supervisor once the run's views are written too."""
        self._services = services
        self._site = Site(self.state, self.journal, RunAdmission(self.state, services), env)
        created = self.state.created
        catalog = catalog or Catalog(services.hosts, created.cwd, env, created.trusted)
        self._performer = Performer(
            Outfitter(catalog, created.settings, created.model, self._site.warn),
            Worktrees(self._site, services.git_locks),
        )
        self._stop = anyio.CancelScope()
        self._in_hand: set[str] = set()
        self._settling = Changes()

    def stop(self) -> None:
        self._stop.cancel()

    async def drive(self) -> None:
        """Return when the run is at rest, and that is on disk. If this is cancelled, the run stays to be recovered."""
        async with self.journal.writing():
            ending: Event = events.RunMoved(state="stopped")
            with self._stop:
                ending = await self._work()
            if self._stop.cancelled_caught:
                await end_all_processes(self.state)
            self.journal.append(ending)

    def _observe(self, event: Event) -> None:
        if isinstance(event, events.OperationCompleted | events.OperationFailed):
            self._settling.announce()

    async def _work(self) -> Event:
        await end_unfinished_processes(self.state)  # an earlier daemon's
        try:
            async with anyio.create_task_group() as operations:
                last_word = await self._play_to_the_end(operations)
                operations.cancel_scope.cancel()
        except Exception:
            log.exception("a run hit a fault in the daemon", run=self.state.run_id)
            last_word = Threw(Failure(Code.INTERNAL_ERROR, "piewfd has a fault; its log has the details to report."))
        finally:
            await end_unfinished_processes(self.state)
        match last_word:
            case Returned(value):
                return events.RunCompleted(value=self.journal.pack(value))
            case Threw(failure, failed_at):
                return events.RunFailed(error=failure, failed_at=failed_at)

    async def _play_to_the_end(self, operations: TaskGroup) -> Returned | Threw:
        """Operations carry on while a lost program is opened again and replayed."""
        created, losses, progress = self.state.created, 0, 0
        while losses < _LOSSES_TO_FAIL:
            try:
                source = orjson.loads(await self.journal.unpack(created.source))
                async with self._services.workers.open(source, await self.journal.unpack(created.args)) as program:
                    return await self._play(program, operations)
            except WorkflowError as error:
                return Threw(error.failure)
            except ProgramLost:
                losses = losses + 1 if len(self.state.operations) == progress else 1
                progress = len(self.state.operations)
        message = f"The process that runs the script died {losses} times at the same point. Is memory short?"
        return Threw(Failure(Code.WORKER_UNRESPONSIVE, message))

    async def _play(self, program: Program, operations: TaskGroup) -> Returned | Threw:
        replay = Replay(self.state, self.journal)
        step = await program.start()
        while (last_word := replay.hear(step)) is None:
            if replay.caught_up:
                self._start_work(replay, operations)
                await self._settling.until(lambda: not replay.caught_up)
            call, operation = replay.next_outcome()
            self._in_hand.discard(operation.path)
            step = await program.hand(call.number, await self._outcome(operation))
        return last_word

    def _start_work(self, replay: Replay, operations: TaskGroup) -> None:
        for call, operation in replay.claim_work():
            if operation.path not in self._in_hand:
                self._in_hand.add(operation.path)
                operations.start_soon(self._performer.perform, Job(self._site, operation, call.subject, call.options))

    async def _outcome(self, operation: Operation) -> Outcome:
        if operation.error:
            return Fault(operation.error, operation.path)
        assert operation.value
        return Value(await self.journal.unpack(operation.value))

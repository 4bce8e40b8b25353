"""A run of one operation, which is all that the daemon's own `Performer` needs to work here."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__, events
from piewf_protocol.events import Payload
from piewf_protocol.settings import Settings
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.services import Services
from piewfd.harnesses.pi.host import Conversation
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.progress import AgentProgress
from piewfd.model.state import RunState
from piewfd.operations.agent.clock import Clock
from piewfd.operations.job import Job
from piewfd.operations.remote.eligibility import refuse_children
from piewfd.operations.remote.wire import TaskSpec
from piewfd.store.journal import Journal
from piewfd.store.layout import LOG, TRANSCRIPTS
from piewfd.system.clock import now


def state_for(run_id: str, order: TaskSpec, cwd: str) -> RunState:
    """The whole checkout is the operation's, so it is in no worktree. The run's usage counts as carried over."""
    created = events.RunCreated(
        at=now(),
        format=events.FORMAT,
        version=__version__,
        run_id=run_id,
        name=order.workflow,
        language="javascript",
        source=Payload(),
        args=Payload(),
        has_agents=order.request.kind == "agent",
        cwd=cwd,
        config=events.RunConfig(Settings()),
        budget=order.budget,
        ancestry=events.Ancestry([], 0, order.usage, 1),
        sandbox=order.sandbox,
    )
    state, scope = RunState.of(created), tuple(frame for frame in order.request.scope if frame.kind != "worktree")
    state.apply(events.RunMoved(at=now(), state="running"))
    state.apply(replace(order.request, at=now(), scope=scope))
    operation = state.operations[order.request.path]
    operation.number, operation.starts = order.number, order.starts
    if operation.is_agent:
        operation.progress = AgentProgress(order.after, attempts=order.attempts, failover=order.failover)
    return state


class ScratchJournal(Journal):
    """Its events are sent on, so they hold their values."""

    @classmethod
    def make(cls, folder: Path, order: TaskSpec, state: RunState) -> "ScratchJournal":
        """Blocks."""
        (folder / TRANSCRIPTS).mkdir(parents=True)
        (folder / LOG).touch()
        if order.transcript:
            (folder / order.transcript.name).write_bytes(order.transcript.content)
        return cls(folder, 0, 0, state.apply)

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return Payload(value=msgspec.Raw(msgspec.json.encode(value)))


class NotingAdmission(RunAdmission):
    def __init__(self, state: RunState, journal: Journal, services: Services, notes: Sequence[str]) -> None:
        super().__init__(state, journal, services)
        self._notes = notes

    def allow_model_work(self, *, launch: bool) -> list[str]:
        return [*self._notes, *super().allow_model_work(launch=launch)]


@dataclass(frozen=True)
class ScratchJob(Job):
    own_mark: str
    global_config: Path

    @property
    def mark(self) -> str:
        return self.own_mark

    def _inherited(self) -> Mapping[str, str]:
        return {**self.site.env, "GIT_CONFIG_GLOBAL": str(self.global_config)}


@dataclass(frozen=True)
class NoChildren:
    job: Job

    async def come_back(self) -> None:
        """Only now is it known what a role or a hook has given the agent."""
        prepared = self.job.operation.agent.prepared
        assert prepared
        resources = await self.job.site.journal.read(prepared.resources, AgentResources)
        refuse_children(resources.tools)

    def attending(self, conversation: Conversation, clock: Clock) -> AbstractAsyncContextManager[Conversation]:
        return nullcontext(conversation)

    async def resume(self) -> None:
        pass

    async def cancel(self) -> None:
        pass

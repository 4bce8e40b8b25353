"""A remote worker's implementation of an operation's context. It has one operation, no run and no log of its own."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.budget import Usage
from piewf_protocol.events import Event, OperationEvent, Payload, RunWarned
from piewf_protocol.governor import Delay
from piewfd.engine import budget
from piewfd.engine.governor.access import GovernedAccess, WaitQueue
from piewfd.engine.governor.governor import Governor
from piewfd.engine.governor.scheduler import RunQueue, Slot
from piewfd.engine.launch.context import LaunchContext
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.model.operation import Operation
from piewfd.model.progress import AgentProgress
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.terminal.requests import AttachRequests
from piewfd.operations.context import OperationContext, OverBudget, Pool
from piewfd.operations.remote.wire import TaskSpec
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.system.capture import Output
from piewfd.system.clock import now
from piewfd.system.secrets import redact
from piewfd.worker.checkout import Checkout, WorkerFolders


def operation_of(task: TaskSpec) -> Operation:
    """Return the operation as the daemon last knew it. The whole checkout is its own, so it is in no worktree."""
    request = replace(task.request, at=now(), scope=tuple(it for it in task.request.scope if it.kind != "worktree"))
    agent = AgentProgress(task.after, attempts=task.attempts, failover=task.failover)
    return Operation(request, task.number, now(), agent if request.kind == "agent" else None, starts=task.starts)


class RemoteContext(OperationContext):
    """Folds an operation's events, and passes them to `send`. The methods are documented in the base class."""

    def __init__(
        self,
        operation: Operation,
        checkout: Checkout,
        directory: Path,
        launch: LaunchContext,
        folders: WorkerFolders,
        governor: Governor,
        send: Callable[[Event], None],
    ) -> None:
        task = self._task = checkout.task
        self.operation, self.directory, self._checkout = operation, directory, checkout
        self.run_id, self.run_name = checkout.attempt_refs.run_id, task.workflow
        self.launch_folder, self.stall_ms = checkout.worktree.cwd, task.stall_ms
        self.harness, self.attach_requests = launch.harness, AttachRequests()
        self.output: Output | None = None
        self.delays: list[Delay] = []
        self._resolver = AgentConfigResolver(launch.catalog, launch.config, self.warn)
        self._folders, self._governor, self._send = folders, governor, send
        self._wait_queue = WaitQueue(governor, self._note_delays)
        self._slot: Slot | None = None
        self._warnings: set[str] = set()
        self._usage_before = operation.usage
        self._delayed_ms, self._delays_changed_at = 0, now()

    @property
    def process_tag(self) -> str:
        return self._folders.process_tag(self._checkout.attempt_id)

    @property
    def resolver(self) -> AgentConfigResolver:
        return self._resolver

    @property
    def sandbox(self) -> SandboxPolicy:
        paths = self._folders.daemon_paths
        return SandboxPolicy(self._task.sandbox, self.launch_folder, None, self.operation.is_agent, self.env, paths)

    def inherited_env(self) -> Mapping[str, str]:
        return {**self.env, "GIT_CONFIG_GLOBAL": str(self._checkout.repository.sidecar.global_config)}

    def emit(self, event: Event) -> None:
        event = replace(event, at=now())
        if isinstance(event, OperationEvent):
            self.operation.apply(event)
        self._send(event)

    async def flush(self) -> None:
        """Return at once, since the outbox saves events together with the files that they describe."""

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return Payload(value=msgspec.Raw(msgspec.json.encode(value)))

    async def unpack(self, payload: Payload) -> bytes:
        return msgspec.json.encode(payload.value)

    async def store_file(self, name: str, content: bytes) -> None:
        await anyio.Path(self.directory, name).write_bytes(content)

    def warn(self, message: str) -> None:
        if (message := redact(message, self.env)) not in self._warnings:
            self._warnings.add(message)
            self._send(RunWarned(message=message))

    def show_output(self, output: Output | None) -> None:
        self.output = output

    @asynccontextmanager
    async def slot(self, pool: Pool) -> AsyncIterator[None]:
        scheduler = self._governor.agents if pool == "agents" else self._governor.commands
        async with RunQueue(scheduler, self.run_id, limit=1).slot(rank=0) as self._slot:
            yield

    def model_access(self, routes: tuple[Route, ...]) -> ModelAccess:
        assert self._slot
        return GovernedAccess(self, routes, self._slot, self._wait_queue, self.operation.request.at)

    @property
    def has_budget(self) -> bool:
        return bool(self._task.budget)

    def check_budget(self, *, launch: bool) -> list[str]:
        limits, usage = self._task.budget, self._run_usage()
        if dimensions := budget.blocking(limits, usage, launch=launch):
            raise OverBudget(dimensions)
        return [budget.WRAP_UP] if budget.reached(limits, "soft", usage) else []

    async def wait_for_budget(self) -> None:
        """Wait to be cancelled. Only the daemon can raise a budget, so the paused agent is sent back to it."""
        await anyio.sleep_forever()

    def relocation_notes(self) -> list[str]:
        note = f"The work has moved to {self.cwd}. Use no earlier folder. Files that git ignores have not come along."
        return [note] if self._task.transcript else []

    def _run_usage(self) -> Usage:
        """Return the run's usage at the dispatch, plus what this attempt has added."""
        self._note_delays(self.delays)
        run, own, before = self._task.usage, self.operation.usage, self._usage_before
        return Usage(
            run.tokens + own.tokens - before.tokens,
            round(run.cost_usd + own.cost_usd - before.cost_usd, 12),
            run.duration_ms + now() - self.operation.request.at - self._delayed_ms,
            run.agent_launches + own.agent_launches - before.agent_launches,
        )

    def _note_delays(self, delays: list[Delay]) -> None:
        """Keep the reasons that the agent waits for, and add up that time, which no budget counts."""
        if self.delays:
            self._delayed_ms += now() - self._delays_changed_at
        self.delays, self._delays_changed_at = delays, now()

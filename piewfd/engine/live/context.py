"""The daemon's implementation of an operation's context."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.agents import InWorktree
from piewf_protocol.events import (
    CallPolicy,
    Event,
    Payload,
    QuestionAsked,
    SavedScript,
    Shared,
    Worktree,
)
from piewf_protocol.methods import AnswerTool
from piewf_protocol.session import CallTool
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.children import ChildCalls, Children
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.dropping import Dropper
from piewfd.engine.live.runner import ProgramRunner
from piewfd.engine.live.sharing import Runs, Sharers
from piewfd.engine.services import Services
from piewfd.harnesses.pi.function_hosts import FunctionHosts
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.model.operation import Operation
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.terminal.requests import AttachRequests
from piewfd.operations.context import Pool
from piewfd.operations.local import LocalContext
from piewfd.operations.process_tags import process_tag_of
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.system.capture import Output
from piewfd.workspaces.dependencies.environment import relocate
from piewfd.workspaces.git import without_repository_variables
from piewfd.workspaces.sidecar import Sidecar


@dataclass
class LiveResources:
    """What a live run holds for its operations, beyond its state."""

    spec: ProgramSpec
    dispatcher: Dispatcher
    admission: RunAdmission
    worktrees: Worktrees
    function_hosts: FunctionHosts
    services: Services
    record: StoredRun
    runs: Runs
    resolver: AgentConfigResolver
    """A resume replaces it."""
    attach_requests: AttachRequests = field(default_factory=AttachRequests)
    outputs: dict[str, Output] = field(default_factory=dict)
    """The output of each running command, which people can watch. It reaches the log only when it is whole."""
    restart_scopes: dict[str, anyio.CancelScope] = field(default_factory=dict)
    """What to cancel when a person restarts an operation."""


class LiveContext(LocalContext):
    """Connects one operation to its live run. The methods are documented in the base classes."""

    def __init__(self, operation: Operation, run: RunContext, resources: LiveResources) -> None:
        self._run, self._state, self._journal, self._resources = run, run.state, run.journal, resources
        created = run.state.created
        self.operation, self.directory = operation, run.journal.directory
        self.run_id, self.run_name, self.launch_folder = created.run_id, created.name, created.cwd
        self.is_dry_run, self.has_harness = created.dry_run, created.has_agents
        self.worktrees, self.attach_requests = resources.worktrees, resources.attach_requests
        self.state, self.spec, self.harness = run.state, resources.spec, resources.services.harness
        self.function_hosts, self.launch_functions = resources.function_hosts, created.functions
        self.tool_hooks = None if run.state.conclusion else run.policy.tool_hooks  # they end with the program
        self.stall_ms = limit.ms if (limit := run.policy.stall_limit) else None

    # Where it runs

    @property
    def process_tag(self) -> str:
        return process_tag_of(self._state, self.operation)

    @property
    def resolver(self) -> AgentConfigResolver:
        return self._resources.resolver

    @property
    def sandbox(self) -> SandboxPolicy:
        return self._run.sandbox

    def inherited_env(self) -> Mapping[str, str]:
        if (worktree := self.worktree) and (paths := self.worktree_paths):
            sidecar, env = Sidecar.of(worktree.root), without_repository_variables(self.env)
            moved = relocate(env, paths.checkout, worktree.root, worktree.venv, sidecar.python, paths.store)
            return moved | {"GIT_CONFIG_GLOBAL": str(sidecar.global_config)}
        if self._state.created.has_worktrees and not self.sandbox.is_on:  # a confined command cannot change branch
            return {"GIT_TRACE": str(self._run.git_trace), **self.env}
        return self.env

    @property
    def worktree(self) -> Worktree | None:
        return None if (name := self.operation.worktree) is None else self._state.worktrees[name]

    @property
    def worktree_paths(self) -> InWorktree | None:
        if (worktree := self.worktree) is None:
            return None
        names = {name for each in [self.operation, *self.ancestors] for name in each.agent.earlier_worktrees}
        known = [self._state.worktrees[name] for name in sorted(names)]
        earlier = [root for each in known for root in _roots_of(each) if root != worktree.root]
        return InWorktree(worktree.root, self._state.checkout_of(worktree), str(self._run.daemon_paths.store), earlier)

    # The log

    def emit(self, event: Event) -> None:
        self._journal.append(event)

    async def flush(self) -> None:
        await self._journal.durable()

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return self._journal.pack(value, repeats=repeats)

    async def pack_large(self, value: object) -> Payload:
        return await self._journal.store_value(value)

    async def unpack(self, payload: Payload) -> bytes:
        return await self._journal.unpack(payload)

    async def store_file(self, name: str, content: bytes) -> None:
        await self._journal.store_file(name, content)

    def sync_with_next_event(self, name: str) -> None:
        self._journal.writeback.sync_first(self.directory / name)

    def warn(self, message: str) -> None:
        self._run.warn(message)

    def show_output(self, output: Output | None) -> None:
        if output is None:
            self._resources.outputs.pop(self.path, None)
        else:
            self._resources.outputs[self.path] = output

    # Limits and cancellation

    def slot(self, pool: Pool, *, is_remote: bool = False) -> AbstractAsyncContextManager[None]:
        return self._resources.admission.slot(self.operation, pool, is_remote=is_remote)

    def model_access(self, routes: tuple[Route, ...]) -> ModelAccess:
        return self._resources.admission.model_access(self, routes)

    @property
    def has_budget(self) -> bool:
        return bool(self._state.budget.limits)

    def check_budget(self, *, launch: bool) -> list[str]:
        return self._resources.admission.check_budget(launch=launch)

    async def wait_for_budget(self) -> None:
        await self._resources.admission.wait_for_budget(self.operation)

    @property
    def is_over_daily_cap(self) -> bool:
        return self._resources.services.governor.is_over_cap

    async def wait_out_daily_cap(self) -> None:
        await self._resources.admission.wait_out_daily_cap()

    def shielded(self) -> AbstractContextManager[None]:
        return self._run.grace.shield()

    @contextmanager
    def until_restarted(self) -> Iterator[None]:
        with anyio.CancelScope() as self._resources.restart_scopes[self.path]:
            try:
                yield
            finally:
                del self._resources.restart_scopes[self.path]

    # The rest of the run

    @cached_property
    def children(self) -> Children:
        return Children(self.operation, self._resources.dispatcher, self._resources.admission)

    def child_calls(self, policy: CallPolicy) -> ChildCalls:
        return ChildCalls(self.operation, self._resources.dispatcher, policy)

    def program_runner(self) -> ProgramRunner:
        """Return a runner for a program whose calls become this operation's children."""
        return ProgramRunner(self._resources.dispatcher, self.operation)

    async def earlier_script(self) -> SavedScript | None:
        """Return the script that this call of `workflow()` ran in an earlier run, if it is to go on with that one."""
        dispatcher = self._resources.dispatcher
        if not (kept := dispatcher.lineage and dispatcher.lineage.records[self.path].script):
            return None
        run_id, script = kept
        source = msgspec.Raw(await dispatcher.earlier_runs.value_from(run_id, script.source))
        return msgspec.structs.replace(script, source=self.pack(source, repeats=True))

    @property
    def ancestors(self) -> list[Operation]:
        return self._state.ancestors(self.operation)

    def find(self, path: str | None) -> Operation | None:
        return self._state.operations.get(path or "")

    def directory_of(self, run_id: str) -> Path | None:
        return super().directory_of(run_id) or self._resources.dispatcher.earlier_runs.directories.get(run_id)

    def is_transcript_in_use(self, name: str) -> bool:
        return self._state.transcript_writers.get(name) in self._state.unsettled

    def relocation_notes(self) -> list[str]:
        """Return the new paths for a conversation from before a fork, which remembers those of its source."""
        state, after = self._state, self.operation.agent.starts_from
        ancestry = state.created.ancestry
        if after is None or ancestry is None or after.run_id in (state.run_id, *ancestry.family):
            return []
        moves = " ".join(
            f"Use {each.root} (branch {each.branch}) in place of {' or '.join(old.root for old in each.formerly)}."
            for each in state.worktrees.values()
            if each.formerly and self.operation.worktree in (each.name, None)
        )
        return [f"The work has moved to a copy, and the old one must be left alone. {moves}"] if moves else []

    async def before_tools(self) -> None:
        await self.worktrees.before_writing(self.operation)

    async def save_files(self) -> None:
        await self.worktrees.save_files(self.operation)

    @property
    def open_question(self) -> QuestionAsked | None:
        return self._state.questions.get(self.operation.question_name or "")

    async def call_session_tool(self, call: CallTool) -> AnswerTool | None:
        return await self._resources.services.sessions.call(self._state.created.session_id or "", call)

    def stage_operations(self) -> list[Operation]:
        scope = self.operation.request.scope
        began = self._state.stage_starts[scope]
        recent = takewhile(lambda each: each.request.seq > began, reversed(self._state.operations.values()))
        return [each for each in recent if each.request.scope == scope and each is not self.operation]

    # Other runs

    async def other_run(self, run_id: str) -> StoredRun:
        """Open another run for reading."""
        return await self._resources.runs.open(run_id)

    async def sharers_of(self, worktree: str) -> Sharers:
        """Find the runs that have a worktree."""
        return await Sharers.find(self._resources.runs, self._resources.record, [self._state.worktrees[worktree]])

    async def log_in_all_runs(self, event: Shared) -> None:
        """Log an event in this run and in every other that has the worktree, unless it is there already."""
        resources = self._resources
        async with Sharers.locked(resources.runs, resources.record, [self._state.worktrees[event.name]]) as sharers:
            await sharers.log([event])

    async def drop_worktree(self, name: str, *, force: bool = False) -> list[str]:
        """Drop a worktree that the caller has not locked, or change nothing and return the reasons to keep it."""
        resources = self._resources
        dropper = Dropper(resources.record, self.env, resources.runs, resources.services, self.operation)
        return (await dropper.drop([name], force=force))[name].reasons


def _roots_of(worktree: Worktree) -> list[str]:
    """List a worktree's top folder, and those that it had in the runs that this one was forked from."""
    return [worktree.root, *(each.root for each in worktree.formerly)]

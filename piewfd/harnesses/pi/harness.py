"""Pi as a harness: it runs each session in a shared host, or in a Pi of its own in a person's terminal."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import get_args

import anyio
import msgspec
from anyio.abc import TaskGroup

from piewf_protocol.agents import SessionRequest
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import AgentCall, AgentIdentity, Guards, Inspect, Inspected, RunAgent
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open
from piewfd.harnesses.harness import AgentSession, Capability, Harness, SessionContext, SessionLost
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.pi import terminal
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.host import HostLost
from piewfd.harnesses.pi.pool import OWNER, CrashCounter, HostPool
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.settings import models

_NUMBERED_CALL = re.compile(r"(.*agent:\w+):(\d+)")


class _SessionEntry(msgspec.Struct):
    id: str


class PiHarness(Harness):
    """The methods are documented in the base class."""

    name = "pi"
    capabilities = frozenset(get_args(Capability))

    def __init__(self, tasks: TaskGroup, socket_folder: Path, host_cwd: str | None = None) -> None:
        self._hosts = HostPool(tasks, socket_folder, host_cwd=host_cwd)

    def catalog(self, cwd: str, env: Environment, trusted: bool | None, extensions: Sequence[str] = ()) -> PiCatalog:
        return PiCatalog(self._hosts, cwd, env, trusted, extensions)

    @asynccontextmanager
    async def open(self, request: SessionRequest, context: SessionContext) -> AsyncIterator[AgentSession]:
        catalog, project = PiCatalog.of(context.resolver.catalog), await context.resolver.project()
        call = await _agent_call(context) if project.pin_id else None
        crashes = CrashCounter(context.crashes)
        if context.terminal:
            lease = terminal.host_in(context.terminal, catalog, context.process_tag)
        else:
            lease = catalog.host({**catalog.env, OWNER: context.process_tag} if crashes.needs_isolation else None)
        try:
            run_agent = RunAgent(**msgspec.structs.asdict(request), project=project, call=call)
            async with lease as host, host.session(run_agent) as session:
                yield session
        except HostLost as lost:
            crashes.record()
            if context.terminal or not crashes.is_exhausted:
                raise SessionLost(crashes.in_a_row) from lost
            raise WorkflowError(
                Code.AGENT_FAILED,
                f"Pi crashed {crashes.in_a_row} times under this agent. If an extension is to blame, "
                f"turn it off with an `extensions` selector. {lost}",
            ) from None

    async def end_leftovers(self) -> None:
        await self._hosts.end_leftovers()

    async def last_entry(self, session_file: Path) -> str | None:
        return await anyio.to_thread.run_sync(_last_entry, session_file)

    async def close_terminal(self, process_tag: str) -> None:
        await terminal.close(process_tag)

    async def viewer(self, resources: AgentResources, cwd: str, env: Environment, title: str, *, trusted: bool) -> Open:
        return await anyio.to_thread.run_sync(terminal.viewer, resources, cwd, env, title, trusted)


def _last_entry(session_file: Path) -> str | None:
    with suppress(FileNotFoundError), session_file.open("rb") as file:
        os.fsync(file.fileno())
        for line in reversed(file.readlines()):
            with suppress(msgspec.DecodeError):  # Pi also skips a line that was cut short.
                return msgspec.json.decode(line, type=_SessionEntry).id
    return None


async def inspect_setup(
    request: SessionRequest, options: dict[str, Json], resources: AgentResources, resolver: AgentConfigResolver
) -> Inspected:
    """Run the setup hooks for an agent that belongs to no run, and return the configuration that they leave."""
    name = "inspection"
    call = AgentCall(name, name, options, AgentIdentity([], name, 1), 1, resources.excluded_tools, _aliases(resolver))
    run_agent = RunAgent(**msgspec.structs.asdict(request), project=await resolver.project(), call=call)
    return await resolver.catalog.ask(Inspect(run_agent), Inspected)


async def _agent_call(context: SessionContext) -> AgentCall | None:
    """Describe the call for setup hooks and attempt actions. Return None if no extension has registered any."""
    registered = (await context.resolver.snapshot()).registered
    if not registered.setup_hooks and not registered.attempt_actions:
        return None
    operation, attempts = context.operation, context.operation.agent.attempts
    parent, numbered = next(iter(context.ancestors), None), _NUMBERED_CALL.fullmatch(operation.path)
    identity = AgentIdentity(
        structural_path=operation.structural_path,
        call_site=numbered[1] if numbered else operation.path,
        occurrence=int(numbered[2]) if numbered else 1,
        parent_breadcrumb=parent.caption if parent else None,
        worktree_owner=operation.worktree,
    )
    return AgentCall(
        path=operation.path,
        label=f"{context.run_name}:{operation.display_label}:attempt-{len(attempts)}",
        options=context.options,
        identity=identity,
        attempt=len(attempts),
        excluded_tools=context.resources.excluded_tools,
        aliases=_aliases(context.resolver),
        spent=attempts[-1].in_session,
        interrupted=attempts[-1].session,
        guards=await _guards(context) if parent and parent.is_agent else None,
    )


async def _guards(context: SessionContext) -> Guards:
    """Collect the restrictions on a child's ancestors. The outermost one's options win, as a model wrote the others."""
    hooks, stand_ins, options = set[str](), set[str](), dict[str, Json]()
    for ancestor in context.ancestors:
        setup = next((attempt.set_up for attempt in reversed(ancestor.agent.attempts) if attempt.set_up), None)
        if setup and setup.guards:
            hooks.update(setup.guards)
            stand_ins.update(setup.stand_ins)
            options |= msgspec.json.decode(await context.unpack(ancestor.request.request))["options"]
    custom = {name: value for name, value in options.items() if name not in AgentOptions.__struct_encode_fields__}
    return Guards(sorted(hooks), custom, sorted(stand_ins))


def _aliases(resolver: AgentConfigResolver) -> dict[str, str]:
    aliases = resolver.config.dynamic_aliases | resolver.settings.model_aliases
    return {alias: ":".join(filter(None, models.follow_aliases(alias, aliases))) for alias in aliases}

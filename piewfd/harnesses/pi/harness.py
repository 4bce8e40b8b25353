"""Pi as a harness: it runs each session in a shared host, or in a Pi of its own in a person's terminal."""

import os
import re
import secrets
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import get_args

import anyio
import msgspec
from anyio.abc import SocketAttribute, TaskGroup

from piewf_protocol.agents import SessionRequest
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import BUNDLED, AgentCall, AgentIdentity, Guards, Inspect, Inspected, RunAgent
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open
from piewfd.harnesses.harness import AgentSession, Capability, Harness, SessionContext, SessionLost, Terminal
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.exchange import HostBlocked, HostLost
from piewfd.harnesses.pi.executable import command_for, find_pi
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pool import OWNER, CrashCounter, HostPool
from piewfd.harnesses.pi.process import ARGUMENTS, SOCKET_VARIABLE, START_SECONDS, in_terminal, with_our_modules
from piewfd.harnesses.pi.session_file import copy_through, last_entry
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Holdup
from piewfd.settings import models
from piewfd.system.concurrency import unwrap_errors
from piewfd.system.files import make_private_folder
from piewfd.system.linux import peer_credentials
from piewfd.system.processes import end_with_variable
from piewfd.system.streams import PEER_GONE, Channel

_TAG_VARIABLE = "PIEWF_TERMINAL_FOR"  # A terminal's Pi is not the daemon's child, so this is how it is found.
_READING_TOOLS = ("read", "grep", "find", "ls")
_NO_MCP_TOOLS = "mcp__"  # Pi allows every MCP tool unless the list has a name with this prefix.
_VIEWER_EXTENSION = Path(__file__).with_name("extension") / "read-only-copy.ts"
_NUMBERED_CALL = re.compile(r"(.*agent:\w+):(\d+)")


class PiHarness(Harness):
    """Runs sessions in Pi. The base class documents the methods."""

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
            lease = _host_in(context.terminal, catalog, context.env, context.process_tag)
        else:
            lease = catalog.host(
                {**context.env, OWNER: context.process_tag} if crashes.needs_isolation else context.env
            )
        try:
            run_agent = RunAgent(**msgspec.structs.asdict(request), project=project, call=call)
            agent = f"agent {context.operation.number} ({context.operation.caption})"
            requester = catalog.requester(agent, context.pause_timeout)
            async with lease as host, host.session(run_agent, requester) as session:
                yield session
        except HostLost as lost:
            crashes.record(lost)
            if isinstance(lost, HostBlocked):
                context.resolver.warn(f"{lost} This run's agents went on in another.")
            if context.terminal or not crashes.is_exhausted:
                raise SessionLost(crashes.in_a_row) from lost
            raise WorkflowError(
                Code.AGENT_FAILED,
                f"Pi crashed {crashes.in_a_row} times under this agent. If an extension is to blame, "
                f"turn it off with an `extensions` selector. {lost}",
            ) from None

    def holdups(self, run_id: str) -> list[Holdup]:
        return self._hosts.holdups(run_id)

    async def end_leftovers(self) -> None:
        await self._hosts.end_leftovers()

    async def last_entry(self, session_file: Path) -> str | None:
        return await anyio.to_thread.run_sync(last_entry, session_file)

    async def copy_session(self, session_file: Path, entry: str, fork_of: str | None) -> bytes | None:
        return await anyio.to_thread.run_sync(copy_through, session_file, entry, fork_of)

    async def close_terminal(self, process_tag: str) -> None:
        await end_with_variable(_TAG_VARIABLE, process_tag)

    async def viewer(self, resources: AgentResources, cwd: str, env: Environment, title: str, *, trusted: bool) -> Open:
        """Build the command for a read-only Pi. The session copy supplies the model, skills and context files."""
        pi = await anyio.to_thread.run_sync(find_pi, env, cwd)
        extensions = [it for it in resources.extensions if it.startswith(BUNDLED) or await anyio.Path(it).exists()]
        command = [
            *command_for(pi, env),
            "--approve" if trusted else "--no-approve",
            *("--no-extensions", "--no-mcp", "--no-skills", "--no-context-files"),
            *("--tools", ",".join([*(name for name in resources.tools if name in _READING_TOOLS), _NO_MCP_TOOLS])),
            *(word for each in [*extensions, str(_VIEWER_EXTENSION)] for word in ("--extension", each)),
        ]
        return Open(command, cwd, {**with_our_modules(env), "PWD": cwd, "PIEWF_COPY_OF": title})


async def inspect_setup(
    request: SessionRequest, options: dict[str, Json], resources: AgentResources, resolver: AgentConfigResolver
) -> Inspected:
    """Run the setup hooks for an agent that belongs to no run, and return the configuration that they leave."""
    name = "inspection"
    call = AgentCall(name, name, options, AgentIdentity([], name, 1), 1, resources.excluded_tools, _aliases(resolver))
    run_agent = RunAgent(**msgspec.structs.asdict(request), project=await resolver.project())
    return await resolver.catalog.ask(Inspect(run_agent, call), Inspected)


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
    hooks, replaced_tools, options = set[str](), set[str](), dict[str, Json]()
    for ancestor in context.ancestors:
        setup = next((attempt.set_up for attempt in reversed(ancestor.agent.attempts) if attempt.set_up), None)
        if setup and setup.guards:
            hooks.update(setup.guards)
            replaced_tools.update(setup.replaced_tools)
            options |= msgspec.json.decode(await context.unpack(ancestor.request.request))["options"]
    custom = {name: value for name, value in options.items() if name not in AgentOptions.__struct_encode_fields__}
    return Guards(sorted(hooks), custom, sorted(replaced_tools))


def _aliases(resolver: AgentConfigResolver) -> dict[str, str]:
    aliases = resolver.config.dynamic_aliases | resolver.settings.model_aliases
    return {alias: ":".join(filter(None, models.follow_aliases(alias, aliases))) for alias in aliases}


class _TerminalProcess:
    """The `HostProcess` of a Pi that a client has started."""

    def __init__(self, pid: int, process_tag: str) -> None:
        self._pid: int | None = pid
        self._process_tag = process_tag

    def kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    async def cause_of_exit(self) -> str:
        await end_with_variable(_TAG_VARIABLE, self._process_tag)
        self._pid = None  # Another process may have that ID by now.
        return "is gone from its terminal."


@asynccontextmanager
async def _host_in(
    terminal: Terminal, catalog: PiCatalog, run_env: Environment, process_tag: str
) -> AsyncIterator[Host]:
    """Have the client start a host in its terminal, with the run's extensions pinned. It exits after the block."""
    address = terminal.socket_folder / f"terminal-{secrets.token_hex(4)}.sock"
    env = with_our_modules(in_terminal(run_env, terminal.env))
    pi = await anyio.to_thread.run_sync(find_pi, env, catalog.cwd)
    await anyio.to_thread.run_sync(make_private_folder, terminal.socket_folder)
    async with AsyncExitStack() as stack:
        try:
            async with await anyio.create_unix_listener(address, mode=0o600) as listener:
                env |= {"PWD": catalog.cwd, SOCKET_VARIABLE: str(address), _TAG_VARIABLE: process_tag}
                await terminal.run(Open([*command_for(pi, env), *ARGUMENTS], catalog.cwd, env))
                with anyio.fail_after(START_SECONDS):
                    stream = await stack.enter_async_context(await listener.accept())
                    await (channel := Channel(stream)).receive()  # Skip its greeting.
        except (OSError, *PEER_GONE):  # This includes TimeoutError.
            raise HostLost("Pi did not start in the terminal.") from None
        finally:
            address.unlink(missing_ok=True)
        pid = peer_credentials(stream.extra(SocketAttribute.raw_socket)).pid
        host = Host(_TerminalProcess(pid, process_tag), channel)
        stack.enter_context(unwrap_errors(Exception))
        tasks = await stack.enter_async_context(anyio.create_task_group())
        serving = anyio.CancelScope(shield=True)  # A cancelled agent must still be aborted.
        tasks.start_soon(_serve, host, serving)
        stack.callback(serving.cancel)
        if catalog.pin:
            await stack.enter_async_context(host.exchange(catalog.pin))
        yield host


async def _serve(host: Host, scope: anyio.CancelScope) -> None:
    with scope:
        await host.serve()

"""The Pi that a client starts in its terminal: either a host for one live agent, or a viewer for a session's copy."""

import os
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute

from piewf_protocol.host import BUNDLED
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open
from piewfd.harnesses.harness import Terminal
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.executable import command_for, find_pi
from piewfd.harnesses.pi.host import Host, HostLost
from piewfd.harnesses.pi.process import ARGUMENTS, SOCKET_VARIABLE, START_SECONDS, in_terminal, with_our_modules
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.system.concurrency import unwrap_errors
from piewfd.system.files import make_private_folder
from piewfd.system.linux import peer_credentials
from piewfd.system.processes import end_with_variable
from piewfd.system.streams import PEER_GONE, Channel

_TAG_VARIABLE = "PIEWF_TERMINAL_FOR"  # A terminal's Pi is not the daemon's child, so this is how it is found.
_READING_TOOLS = ("read", "grep", "find", "ls")
_NO_MCP_TOOLS = "mcp__"  # Pi allows every MCP tool unless the list has a name with this prefix.
_VIEWER_EXTENSION = Path(__file__).with_name("extension") / "read-only-copy.ts"


async def close(process_tag: str) -> None:
    await end_with_variable(_TAG_VARIABLE, process_tag)


class _TerminalProcess:
    def __init__(self, pid: int, process_tag: str) -> None:
        self._pid: int | None = pid
        self._process_tag = process_tag

    def kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    async def cause_of_exit(self) -> str:
        await close(self._process_tag)
        self._pid = None  # Another process may have that ID by now.
        return "is gone from its terminal."


@asynccontextmanager
async def host_in(terminal: Terminal, catalog: PiCatalog, process_tag: str) -> AsyncIterator[Host]:
    """Have the client start a host in its terminal, with the run's extensions pinned. It exits after the block."""
    address = terminal.socket_folder / f"terminal-{secrets.token_hex(4)}.sock"
    env = with_our_modules(in_terminal(catalog.env, terminal.env))
    pi = await anyio.to_thread.run_sync(find_pi, env, catalog.cwd)
    await anyio.to_thread.run_sync(make_private_folder, terminal.socket_folder)
    async with AsyncExitStack() as stack:
        try:
            async with await anyio.create_unix_listener(address, mode=0o600) as listener:
                env |= {"PWD": catalog.cwd, SOCKET_VARIABLE: str(address), _TAG_VARIABLE: process_tag}
                await terminal.run(Open([*command_for(pi, env), *ARGUMENTS], catalog.cwd, env))
                with anyio.fail_after(START_SECONDS):
                    stream = await stack.enter_async_context(await listener.accept())
                    await (channel := Channel(stream, stream)).receive()  # Skip its greeting.
        except (OSError, *PEER_GONE):  # This includes TimeoutError.
            raise HostLost("Pi did not start in the terminal.") from None
        finally:
            address.unlink(missing_ok=True)
        pid = peer_credentials(stream.extra(SocketAttribute.raw_socket)).pid
        host = Host(_TerminalProcess(pid, process_tag), channel)
        await stack.enter_async_context(_serving(host))
        if catalog.pin:
            await stack.enter_async_context(host.exchange(catalog.pin))
        yield host


@asynccontextmanager
async def _serving(host: Host) -> AsyncIterator[None]:
    """Serve the host during the block. The task is shielded, so that a cancelled agent can still be aborted."""
    service = anyio.CancelScope(shield=True)

    async def serve() -> None:
        with service:
            await host.serve()

    with unwrap_errors(Exception):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                yield
            finally:
                service.cancel()


def viewer(resources: AgentResources, cwd: str, env: Environment, title: str, trusted: bool) -> Open:
    """Build the command for a read-only Pi. The session copy supplies the model, skills and context files."""
    extensions = [each for each in resources.extensions if each.startswith(BUNDLED) or Path(each).exists()]
    command = [
        *command_for(find_pi(env, cwd), env),
        "--approve" if trusted else "--no-approve",
        *("--no-extensions", "--no-mcp", "--no-skills", "--no-context-files"),
        *("--tools", ",".join([*(name for name in resources.tools if name in _READING_TOOLS), _NO_MCP_TOOLS])),
        *(word for each in [*extensions, str(_VIEWER_EXTENSION)] for word in ("--extension", each)),
    ]
    return Open(command, cwd, {**with_our_modules(env), "PWD": cwd, "PIEWF_COPY_OF": title})

"""A host that a client runs in its terminal. It is not the daemon's child, so it is known by a variable."""

import os
import secrets
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute

from piewf_protocol.terminal import Open
from piewfd.harnesses.pi.environment import in_terminal
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pi import command_for, find_pi
from piewfd.harnesses.pi.process import ARGUMENTS, SOCKET_VARIABLE, START_SECONDS, with_our_modules
from piewfd.operations.agent.terminal.visits import AttachRequest
from piewfd.operations.context import OperationContext
from piewfd.system.channel import PEER_GONE, Channel
from piewfd.system.files import claim_folder
from piewfd.system.linux import peer_credentials
from piewfd.system.processes import end_carriers
from piewfd.system.ungrouped import ungrouped

_GUEST = "PIEWF_TERMINAL_FOR"


async def end_guest(context: OperationContext) -> None:
    """Afterwards no terminal writes the agent's session, not even one that was suspended under an earlier daemon."""
    await end_carriers(_GUEST, context.process_tag)


class _Process:
    def __init__(self, context: OperationContext, pid: int) -> None:
        self._context = context
        self._pid: int | None = pid

    def kill(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    async def cause_of_exit(self) -> str:
        await end_guest(self._context)
        self._pid = None  # it may be another's by now
        return "is gone from its terminal."


@asynccontextmanager
async def guest_host(
    context: OperationContext, visit: AttachRequest, announce: Callable[[], None]
) -> AsyncIterator[Host]:
    """`announce` is called once the visit has a Pi to open. That Pi exits when the block ends."""
    folder, address = context.launch_folder, visit.folder / f"terminal-{secrets.token_hex(4)}.sock"
    env = with_our_modules(in_terminal(context.env, visit.env))
    pi = await anyio.to_thread.run_sync(find_pi, env, folder)
    await anyio.to_thread.run_sync(claim_folder, visit.folder)
    async with AsyncExitStack() as stack:
        try:
            async with await anyio.create_unix_listener(address, mode=0o600) as listener:
                env |= {"PWD": folder, SOCKET_VARIABLE: str(address), _GUEST: context.process_tag}
                visit.to_open = Open([*command_for(pi, env), *ARGUMENTS], folder, env)
                announce()
                with anyio.fail_after(START_SECONDS):
                    stream = await stack.enter_async_context(await listener.accept())
                    await (channel := Channel(stream, stream)).receive()  # its greeting
        except (OSError, *PEER_GONE):  # a timeout is one too
            raise HostLost("Pi did not start in the terminal.") from None
        finally:
            address.unlink(missing_ok=True)
        host = Host(_Process(context, peer_credentials(stream.extra(SocketAttribute.raw_socket)).pid), channel)
        async with _serving(host):
            yield host


@asynccontextmanager
async def _serving(host: Host) -> AsyncIterator[None]:
    """Shielded, so that an agent that is cancelled can still be aborted."""
    service = anyio.CancelScope(shield=True)

    async def serve() -> None:
        with service:
            await host.serve()

    with ungrouped(Exception):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                yield
            finally:
                service.cancel()

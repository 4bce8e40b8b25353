"""Who may use the page. It can start commands as the user, so its token is as good as their shell.

The token is in no address: a browser's history keeps those, and `ps` shows the one that a browser is started with.
An address has a ticket instead, which the page trades for the token once.
"""

import secrets
import time
from pathlib import Path

import anyio
import msgspec

from piewfd.system.files import replace_file

_TICKET_SECONDS = 600


class Grant(msgspec.Struct):
    """All that the next daemon needs to serve the same page. It has secrets, so it stays in the runtime folder."""

    port: int
    env: dict[str, str]
    """Of the client that last asked for the page."""
    token: str = msgspec.field(default_factory=secrets.token_urlsafe)
    tickets: dict[str, float] = {}
    """When each expires."""

    def __repr__(self) -> str:
        return f"Grant(port={self.port}, ...)"

    def admits(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self.token.encode())

    def issue_ticket(self) -> str:
        self.tickets = {
            activity_input: expiry for activity_input, expiry in self.tickets.items() if expiry > time.time()
        }
        self.tickets[activity_input := secrets.token_urlsafe(18)] = time.time() + _TICKET_SECONDS
        return activity_input

    def redeem(self, activity_input: str) -> bool:
        return self.tickets.pop(activity_input, 0) > time.time()


class GrantFile:
    def __init__(self, runtime: Path) -> None:
        self._path = runtime / "trajectory.json"
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def keep(self, grant: Grant) -> None:
        content = msgspec.json.encode(grant)
        await anyio.to_thread.run_sync(replace_file, self._path, content, limiter=self._one_at_a_time)

    async def recall(self) -> Grant | None:
        try:
            return msgspec.json.decode(await anyio.Path(self._path).read_bytes(), type=Grant)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    async def forget(self) -> None:
        await anyio.to_thread.run_sync(self._path.unlink, True, limiter=self._one_at_a_time)

"""Authentication for the web page. The page can start commands, so its token is as powerful as the user's shell.

The token never appears in a URL, since browser history and `ps` would show it. A URL carries a single-use ticket
instead, which the page exchanges for the token.
"""

import secrets
import time
from pathlib import Path

import anyio
import msgspec

from piewfd.system.files import replace_file

_TICKET_SECONDS = 600


class Grant(msgspec.Struct):
    """The page's port, token and tickets, from which the next daemon can serve the same page."""

    port: int
    env: dict[str, str]
    """The environment of the client that last opened the page."""
    token: str = msgspec.field(default_factory=secrets.token_urlsafe)
    tickets: dict[str, float] = {}
    """The unused tickets, each with its expiry time."""

    def __repr__(self) -> str:
        return f"Grant(port={self.port}, ...)"

    def accepts_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self.token.encode())

    def issue_ticket(self) -> str:
        self.tickets = {ticket: expiry for ticket, expiry in self.tickets.items() if expiry > time.time()}
        self.tickets[ticket := secrets.token_urlsafe(18)] = time.time() + _TICKET_SECONDS
        return ticket

    def redeem(self, ticket: str) -> bool:
        """Use up a ticket, and return whether it was valid."""
        return self.tickets.pop(ticket, 0) > time.time()


class GrantFile:
    """The file that stores the grant. It holds secrets, so it is in the runtime folder."""

    def __init__(self, runtime: Path) -> None:
        self._path = runtime / "trajectory.json"
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def save(self, grant: Grant) -> None:
        content = msgspec.json.encode(grant)
        await anyio.to_thread.run_sync(replace_file, self._path, content, limiter=self._one_at_a_time)

    async def load(self) -> Grant | None:
        try:
            return msgspec.json.decode(await anyio.Path(self._path).read_bytes(), type=Grant)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    async def delete(self) -> None:
        await anyio.to_thread.run_sync(self._path.unlink, True, limiter=self._one_at_a_time)

"""Authentication for the web page. The page can start commands, so its token is as powerful as the user's shell.

The token never appears in a URL, since browser history and `ps` would show it. A URL carries a single-use ticket
instead, which the page exchanges for the token.
"""

import secrets
import time

import msgspec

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

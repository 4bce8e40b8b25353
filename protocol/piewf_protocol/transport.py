"""Where an agent's session is, whichever transport keeps it."""

from piewf_protocol.base import Json, Message

LOCAL = "local"


class SessionReference(Message, frozen=True):
    transport: str
    session_id: str
    locator: Json = None
    """The transport's own way to find it again."""

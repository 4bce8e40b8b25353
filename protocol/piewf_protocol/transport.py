"""Identifies an agent's session. A transport is what runs it: Pi itself (`local`), or one that an extension adds."""

from piewf_protocol.base import Json, Message

LOCAL = "local"


class SessionReference(Message, frozen=True):
    transport: str
    session_id: str
    locator: Json = None
    """Whatever the transport needs to find the session again."""

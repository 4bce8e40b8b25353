"""What every method has."""

from typing import Annotated, ClassVar, Generic, TypeVar

from msgspec import Meta

from piewf_protocol.base import Message
from piewf_protocol.settings import SessionTools

Result = TypeVar("Result")
RunId = Annotated[str, Meta(description="A run's ID, or a prefix that only one run has.")]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Method(Message, Generic[Result], frozen=True, kw_only=True, forbid_unknown_fields=True):
    method: ClassVar[str]


class Context(Message, frozen=True, forbid_unknown_fields=True):
    """Who is asking. A missing `cwd` or `env` is read from the calling process, never taken from the daemon."""

    cwd: str | None = None
    env: dict[str, str] | None = None
    session_id: Name | None = None
    """The Pi session, if the caller is one. It can then act only on that session's runs."""
    trusted: bool | None = None
    """Whether the project's own settings and extensions may be used. Unset, Pi decides."""
    model: str | None = None
    """The default for agents, as `provider/id:thinking`. Unset, Pi's own."""
    tools: SessionTools | None = None
    extensions: list[str] = []
    """The real paths of Pi extensions to load beside those that Pi finds. `!PATH` leaves one of those out."""

    def __repr__(self) -> str:
        return f"Context(cwd={self.cwd!r}, ...)"  # the environment holds secrets

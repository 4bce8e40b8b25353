"""The base class of the RPC methods, and the parameter types that they share."""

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
    """The caller's folder, environment and Pi session. A missing `cwd` or `env` is read from the calling process."""

    cwd: str | None = None
    env: dict[str, str] | None = None
    session_id: Name | None = None
    """The Pi session, if the caller is one. It can then act only on that session's runs."""
    trusted: bool | None = None
    """Whether the project's own settings and extensions may be used. By default Pi decides."""
    model: str | None = None
    """The default model for agents, as `provider/id:thinking`. By default it is Pi's own."""
    tools: SessionTools | None = None
    extensions: list[str] = []
    """The real paths of Pi extensions to load beside those that Pi finds. `!PATH` leaves one of those out."""

    def __repr__(self) -> str:
        return f"Context(cwd={self.cwd!r}, ...)"  # The environment holds secrets.

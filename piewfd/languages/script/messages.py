"""What the daemon and a worker say to each other, one JSON text per line.

A worker serves requests one at a time and in order, so a reply needs no number: it answers the oldest request.
"""

from typing import Generic, TypeVar

from piewf_protocol.base import Dialect, Message
from piewf_protocol.budget import BudgetSnapshot
from piewfd.engine.program import Fault

Body = TypeVar("Body")


class Asked(Message, frozen=True, tag=True):
    pass


class GetOutline(Asked, frozen=True):
    """Answered with an `Outline`."""

    source: str
    dialect: Dialect | None = None
    lives_with_claude: bool = False


class GetHeader(Asked, frozen=True):
    """Answered with a `Header`."""

    source: str


class Start(Asked, frozen=True):
    """Answered with a `Step`."""

    program: int
    source: str
    args: str
    functions: list[str]
    dialect: Dialect = "pi"
    reading: BudgetSnapshot | None = None
    path: str = ""


class Hand(Asked, frozen=True):
    """Answered with how many were taken, and then a `Step`."""

    program: int
    resolutions: list[tuple[int, str | Fault, BudgetSnapshot | None]]
    """A value is its JSON text."""


class Close(Asked, frozen=True):
    """Not answered."""

    program: int


Request = GetOutline | GetHeader | Start | Hand | Close


class Reply(Message, Generic[Body], frozen=True, array_like=True):
    """A long step comes in several parts, so that decoding one never holds up the daemon."""

    body: Body
    last: bool

"""The messages between the daemon and a script worker, sent as one JSON text per line.

A worker serves requests one at a time and in order, so a response needs no ID: it answers the oldest request.
"""

from typing import Generic, TypeVar

from piewf_protocol.base import Dialect, Message
from piewf_protocol.budget import BudgetSnapshot
from piewfd.engine.program import Fault

Body = TypeVar("Body")


class BaseRequest(Message, frozen=True, tag=True):
    """A request from the daemon to a worker."""


class GetOutline(BaseRequest, frozen=True):
    """A request to analyse a script. The response is an `Outline`."""

    source: str
    dialect: Dialect | None = None
    lives_with_claude: bool = False


class GetHeader(BaseRequest, frozen=True):
    """A request to read a script's `meta`. The response is a `Header`."""

    source: str


class Start(BaseRequest, frozen=True):
    """A request to start a script, under the ID `program`. The response is an `Activation`."""

    program: int
    source: str
    args: str
    functions: list[str]
    dialect: Dialect = "pi"
    budget: BudgetSnapshot | None = None
    path: str = ""
    primitives: list[str] = []


class Activate(BaseRequest, frozen=True):
    """A request to deliver outcomes to a script. The response is the number delivered, then an `Activation`."""

    program: int
    resolutions: list[tuple[int, str | Fault, BudgetSnapshot | None]]
    """For each call: its number, its JSON value or failure, and the budget at that point."""


class Close(BaseRequest, frozen=True):
    """A request to discard a script's sandbox. It has no response."""

    program: int


Request = GetOutline | GetHeader | Start | Activate | Close


class Response(Message, Generic[Body], frozen=True, array_like=True):
    """One part of a response. A long activation is split, so that decoding it never blocks the daemon."""

    body: Body
    last: bool

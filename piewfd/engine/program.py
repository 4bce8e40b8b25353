"""The seam between the engine and whatever decides a run's next operation.

A program is a deterministic machine. It is handed one outcome at a time, and answers with what it now wants.
The same outcomes in the same order give the same answers, which is all that replay needs.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from piewf_protocol.base import Dialect, Json, Message
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Failure
from piewf_protocol.events import CallPolicy, EdgeSelected, StageFinished, StageRetrying, StageStarted, Turn
from piewf_protocol.scope import OperationKind, Scope


class BaseCommand(Message, frozen=True, tag_field="type"):
    """One thing that a program says."""


class Call(BaseCommand, frozen=True, tag="call"):
    """A request for an operation, as the user wrote it. The operation judges `options`."""

    number: int
    """Counts a program's calls from 1."""
    scope: Scope
    kind: OperationKind
    subject: str
    """The prompt, the command or the name."""
    options: dict[str, Json]
    frame: int = 0
    """The innermost frame that it is made in, or 0 at the top."""
    turn: Turn | None = None
    """If it is sent to a handle. The program need not say what it `follows`."""
    line: str = ""
    """Within an array's item: a mark of the item's first call, if that is another."""
    policy: CallPolicy = CallPolicy()


class Entered(BaseCommand, frozen=True, tag="entered"):
    scope: Scope
    frame: int = 0
    """Counts a program's frames from 1. Scopes cannot tell them apart: two that are open at once may be equal."""
    parent: int = 0


class Left(BaseCommand, frozen=True, tag="left"):
    scope: Scope
    failed: bool
    frame: int = 0


class Phase(BaseCommand, frozen=True, tag="phase"):
    name: str


class Log(BaseCommand, frozen=True, tag="log"):
    message: str


class Nulled(BaseCommand, frozen=True, tag="nulled"):
    """The script has been given `null` in place of this failure."""

    failure: Failure
    failed_at: str | None = None
    item: str | None = None


class Noted(BaseCommand, frozen=True, tag="noted"):
    """How a graph's walk is going. The event's payloads hold their values, however large."""

    event: StageStarted | StageRetrying | StageFinished | EdgeSelected


class Returned(BaseCommand, frozen=True, tag="returned"):
    """A last word, said only once every call has had its outcome."""

    value: Json


class Threw(BaseCommand, frozen=True, tag="threw"):
    """A last word. Calls may still be open."""

    failure: Failure
    failed_at: str | None = None
    """The path of the operation whose failure this is, if it is one's."""
    blamed: Scope | None = None
    """The scope whose last answer made the program give up, if it can tell."""


ProgramCommand = Call | Entered | Left | Phase | Log | Nulled | Noted | Returned | Threw
Activation = list[ProgramCommand]
"""All that a program says, in order, until it can only wait."""


class Value(Message, frozen=True):
    json: bytes
    """UTF-8 JSON, as it is stored, so that a live run and its replay see the same bytes."""


class Fault(Message, frozen=True):
    failure: Failure
    path: str


Outcome = Value | Fault


class Resolution(NamedTuple):
    call: int
    outcome: Outcome
    reading: BudgetSnapshot | None = None


class ProgramLost(Exception):
    """The program's machinery died through no fault of the program. Open it again and replay."""


class Program(Protocol):
    async def start(self) -> Activation: ...

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        """One at a time, each once the program can only wait. Gives how many it took, and all that it said.

        It takes the first, and may stop before any other. It does at a call that is not open, and after a last word.
        """

    async def hand(self, call: int, outcome: Outcome, reading: BudgetSnapshot | None = None) -> Activation:
        return (await self.activate([Resolution(call, outcome, reading)]))[1]


class LiteralCall(Message, frozen=True):
    """What the source alone tells of a call, so that a mistake in it is found before anything is paid for."""

    kind: OperationKind
    line: int
    options: dict[str, Json]
    """The options whose values are literal, and that nothing computed can override."""
    complete: bool
    """Whether those are all the options that the call has."""
    tools: list[str] = []
    """The literal selectors in a `tools` list that is partly computed, and so is not among `options`."""
    computed: list[str] = []
    """The names of the options whose values are not literal."""

    @property
    def names_queue(self) -> bool:
        return self.options.get("on") is not None or "on" in self.computed


class Header(Message, frozen=True):
    """What a script's `meta` says."""

    name: str | None = None
    description: str | None = None
    when_to_use: str | None = None
    phases: list[str] = []


class Outline(Message, frozen=True):
    """What is known of a program before it runs."""

    kinds: frozenset[OperationKind]
    """Every kind of operation that it may ask for."""
    calls: list[LiteralCall]
    phases: list[str]
    problems: list[Failure]
    """Reasons to refuse it, each with its line."""
    warnings: list[Failure] = []
    """What will fail if it is reached. They are no reason to refuse it, because it may count on catching them."""
    undefined_names: dict[str, int | None] = {}
    """The names that only an extension could supply, each with the line where it is first called, if it is."""
    dialect: Dialect | None = None
    """None if the script cannot be read."""
    header: Header = Header()
    """Empty but in Claude Code's dialect."""

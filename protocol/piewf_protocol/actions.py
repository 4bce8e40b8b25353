"""The actions that extensions register for an agent's latest attempt, and the dialogs that those show."""

from typing import Literal

from piewf_protocol.base import Message


class OfferedAction(Message, frozen=True):
    name: str
    label: str


class OfferedActions(Message, frozen=True):
    actions: list[OfferedAction] = []
    problems: list[str] = []
    """One message for each action whose visibility check threw an error."""


class Dialog(Message, frozen=True):
    """A dialog that an action shows. All kinds but `notify` wait for an answer. Sanitise its text before display."""

    number: int
    kind: Literal["notify", "confirm", "select", "input"]
    title: str
    text: str = ""
    """The message of a `confirm`, or the placeholder of an `input`."""
    options: list[str] = []
    level: Literal["info", "warning", "error"] = "info"

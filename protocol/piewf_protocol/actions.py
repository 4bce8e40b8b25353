"""The actions that extensions register for an agent's latest attempt, and what they ask of a person."""

from typing import Literal

from piewf_protocol.base import Message


class OfferedAction(Message, frozen=True):
    name: str
    label: str


class OfferedActions(Message, frozen=True):
    actions: list[OfferedAction] = []
    problems: list[str] = []
    """One for each action that threw when it was asked whether it is visible."""


class Dialog(Message, frozen=True):
    """One call of an action's `ui`. All but `notify` wait for an answer. Its text is an extension's, so clean it."""

    number: int
    kind: Literal["notify", "confirm", "select", "input"]
    title: str
    text: str = ""
    """The message of a `confirm`, or the placeholder of an `input`."""
    options: list[str] = []
    level: Literal["info", "warning", "error"] = "info"

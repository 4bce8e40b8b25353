"""An agent in a person's terminal: what `attach` sends and answers."""

from typing import ClassVar, Literal

from piewf_protocol.base import Message
from piewf_protocol.errors import Failure

Attachment = Literal["held", "working"]
"""An agent in a terminal waits for a person, or works there by itself."""

Release = Literal["answered", "left", "lost", "failed", "budget", "deferred"]
"""It has its result; the person quit; the terminal or its Pi died; its session failed there; the budget stopped it;
it has to wait for the governor."""


class Waiting(Message, frozen=True):
    """Always first, for an agent that is going. It comes again if the agent begins to wait for children."""

    method: ClassVar[str] = "attach.waiting"
    agent: str
    """Its ID."""
    title: str
    queued: bool
    children: list[str] = []
    """The titles of those that it waits for."""


class Open(Message, frozen=True):
    """A Pi to run in the terminal. If the agent is restarted, that Pi exits and another follows."""

    method: ClassVar[str] = "attach.open"
    command: list[str]
    cwd: str
    env: dict[str, str]

    def __repr__(self) -> str:
        return f"Open(cwd={self.cwd!r}, ...)"  # the environment holds secrets


class Copy(Message, frozen=True):
    """For an agent that is not going. Run `pi` with `--session` on a copy of `transcript`, never on the file itself."""

    pi: Open
    transcript: str
    system_prompt: str | None = None
    length: int | None = None
    """How many bytes of it to copy. What follows is of a handle's later turns."""


class Attached(Message, frozen=True):
    """With neither `released` nor `copy`, the agent was cancelled while it was in the terminal."""

    agent: str
    title: str
    released: Release | None = None
    error: Failure | None = None
    copy: Copy | None = None


class Pane(Message, frozen=True):
    multiplexer: Literal["tmux", "herdr"]
    id: str

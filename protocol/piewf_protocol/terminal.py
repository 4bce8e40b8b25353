"""The notifications and results of `attach`, which moves an agent to the user's terminal."""

from typing import ClassVar, Literal

from piewf_protocol.base import Message
from piewf_protocol.errors import Failure

Attachment = Literal["held", "working"]
"""An agent in a terminal either waits for the user (`held`) or works by itself."""

Release = Literal["answered", "left", "lost", "failed", "budget", "deferred"]
"""Why an agent left the terminal. In order: it has its result, the user quit, the terminal or its Pi died, its session
failed, the budget stopped it, or it has to wait for the governor."""


class Waiting(Message, frozen=True):
    """The first notification for an active agent. It is sent again if the agent starts to wait for children."""

    method: ClassVar[str] = "attach.waiting"
    agent: str
    """The agent's ID."""
    title: str
    queued: bool
    children: list[str] = []
    """The titles of the children that it waits for."""


class Open(Message, frozen=True):
    """The Pi command to run in the terminal. If the agent is restarted, that Pi exits and another `Open` follows."""

    method: ClassVar[str] = "attach.open"
    command: list[str]
    cwd: str
    env: dict[str, str]

    def __repr__(self) -> str:
        return f"Open(cwd={self.cwd!r}, ...)"  # The environment holds secrets.


class Copy(Message, frozen=True):
    """How to inspect an inactive agent. Run `pi` with `--session` on a copy of `transcript`, never on the original."""

    pi: Open
    transcript: str
    system_prompt: str | None = None
    length: int | None = None
    """How many bytes of the transcript to copy. The rest belongs to later turns of the same handle."""


class Attached(Message, frozen=True):
    """The result of `attach`. With neither `released` nor `copy`, the agent was cancelled in the terminal."""

    agent: str
    title: str
    released: Release | None = None
    error: Failure | None = None
    copy: Copy | None = None


class Pane(Message, frozen=True):
    """The tmux or Herdr pane that `attach.pane` opened."""

    multiplexer: Literal["tmux", "herdr"]
    id: str

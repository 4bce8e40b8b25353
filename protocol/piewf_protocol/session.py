"""What the daemon tells a Pi session that attends. Each notice is a notification, whose method is its `method`."""

from typing import ClassVar

from piewf_protocol.actions import Dialog
from piewf_protocol.base import Json, Message
from piewf_protocol.results import Obstacle, RunResult, Summary
from piewf_protocol.tree import Tree

INLINE_LIMIT = 50 * 1024
"""The most that Pi puts before a model as one tool's output."""


class Notice(Message, frozen=True):
    method: ClassVar[str]


class Welcome(Notice, frozen=True):
    """Always first."""

    method = "session.welcome"
    interrupted: list[str]
    """The session's runs that wait for `resume` to give them an environment."""
    elsewhere: list[Summary]
    """Other runs of the folder that have not ended, or that ended and have not been mentioned to anyone."""
    owed: list[str] = []
    """The runs whose news follows on this connection, for a Pi that must wait for it before its only prompt."""


class Progress(Notice, frozen=True):
    """A run of the session has changed. The tree is cut down to what is busiest and newest."""

    method = "session.progress"
    tree: Tree


class Deleted(Notice, frozen=True):
    method = "session.deleted"
    run_id: str


class News(Notice, frozen=True):
    """Something that the session must hear once. It is sent on each connection until it is acknowledged."""

    method = "session.news"
    run: Summary
    seq: int
    """Of the event that it tells of. With the run's ID, it names the news."""
    foreground: bool
    result: RunResult | None = None
    """The run is at rest. A value over `INLINE_LIMIT` is left out."""
    question: Obstacle | None = None
    """Or else a checkpoint or a question waits for an answer."""


class Lifecycle(Notice, frozen=True):
    """An event for other extensions. It holds no prompt, result or source."""

    method = "session.lifecycle"
    name: str
    payload: dict[str, Json]


class CallTool(Notice, frozen=True):
    """A script calls a tool of the session. After a restart the same call may come again, and must not run again."""

    method = "session.callTool"
    run_id: str
    path: str
    name: str
    args: dict[str, Json]


class CancelTool(Notice, frozen=True):
    method = "session.cancelTool"
    run_id: str
    path: str


class ShowDialog(Notice, frozen=True):
    """An attempt action calls its `ui`. This goes to the connection that runs the action, whether it attends or not."""

    method = "action.dialog"
    key: str
    dialog: Dialog


NOTICES = {kind.method: kind for kind in Notice.__subclasses__()}

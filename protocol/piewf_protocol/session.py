"""The notifications that the daemon sends to a Pi session that has subscribed with `session.attend`."""

from typing import ClassVar

from piewf_protocol.actions import Dialog
from piewf_protocol.base import Json, Message
from piewf_protocol.results import Blocker, RunResult, Summary
from piewf_protocol.tree import Tree

INLINE_LIMIT = 50 * 1024
"""The most bytes that Pi shows a model as one tool's output."""


class Notice(Message, frozen=True):
    """A notification. `method` is its JSON-RPC method."""

    method: ClassVar[str]


class Welcome(Notice, frozen=True):
    """The first notification on a connection, with the runs that the session should know of."""

    method = "session.welcome"
    interrupted: list[str]
    """The session's runs that wait for `resume` to give them an environment."""
    elsewhere: list[Summary]
    """Other runs of the folder that have not ended, or that ended and have not been mentioned to anyone."""
    owed: list[str] = []
    """The runs whose outcome or question follows. A Pi with only one prompt must wait for those first."""


class Progress(Notice, frozen=True):
    """A run of the session has changed. The tree has only its most active and most recent operations."""

    method = "session.progress"
    tree: Tree


class Deleted(Notice, frozen=True):
    """A run of the session has been deleted."""

    method = "session.deleted"
    run_id: str


class RunNotice(Notice, frozen=True):
    """A run's outcome or question. It is sent on each connection until the session acknowledges it."""

    method = "session.news"
    run: Summary
    seq: int
    """The event that it reports. Together with the run's ID, this identifies the notification."""
    foreground: bool
    result: RunResult | None = None
    """Set if the run is inactive. A value over `INLINE_LIMIT` is left out."""
    question: Blocker | None = None
    """Set instead if a checkpoint or a question waits for an answer."""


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
    """A script no longer wants the result of a tool call."""

    method = "session.cancelTool"
    run_id: str
    path: str


class ShowDialog(Notice, frozen=True):
    """An attempt action calls its `ui`. This goes to the connection that runs the action, whether it attends or not."""

    method = "action.dialog"
    key: str
    dialog: Dialog


NOTICES = {kind.method: kind for kind in Notice.__subclasses__()}

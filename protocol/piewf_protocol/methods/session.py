"""The methods through which a Pi session follows its runs and serves their tool calls."""

from piewf_protocol.base import Json
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import Taken


class Attend(Method[None], frozen=True, kw_only=True):
    """Subscribe to the `session.*` notifications of a Pi session's runs, for as long as the connection lasts.

    If a session is open twice, a run's outcome, questions and tool calls go to the connection that last launched,
    retried, resumed, answered or awaited it, or else to the oldest.
    """

    method = "session.attend"
    session_id: Name
    cwd: str


class Acknowledge(Method[Taken], frozen=True, kw_only=True):
    """Record that the session has saved the news of event `seq` or, without it, that the user was told of the end."""

    method = "session.acknowledge"
    run_id: RunId
    seq: int | None = None


class Detach(Method[Taken], frozen=True, kw_only=True):
    """Move a run to the background, for its retries and resumes too."""

    method = "session.detach"
    run_id: RunId
    context: Context = Context()


class Reload(Method[None], frozen=True, kw_only=True):
    """Announce that a session is about to disconnect and reconnect, so that its tool calls wait for it."""

    method = "session.reload"
    session_id: Name


class AnswerTool(Method[Taken], frozen=True, kw_only=True):
    """Deliver the value of a `session.callTool`, or its `error`. If the result is `taken`, it is on disk."""

    method = "session.answerTool"
    run_id: RunId
    path: str
    value: Json = None
    error: str | None = None

"""The methods that keep a Pi session and its runs in touch."""

from piewf_protocol.base import Json
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import (
    Taken,
)


class Attend(Method[None], frozen=True, kw_only=True):
    """Send the `session.*` notifications of a Pi session's runs, for as long as the connection lasts.

    If a session is open twice, a run's news and tool calls go to the connection that last launched, retried, resumed,
    answered or awaited it, and else to the oldest.
    """

    method = "session.attend"
    session_id: Name
    cwd: str


class Acknowledge(Method[Taken], frozen=True, kw_only=True):
    """Say that the news of event `seq` is saved in its session; or, without one, that a run's end was mentioned."""

    method = "session.acknowledge"
    run_id: RunId
    seq: int | None = None


class Detach(Method[Taken], frozen=True, kw_only=True):
    """Move a run to the background, for its retries and resumes too."""

    method = "session.detach"
    run_id: RunId
    context: Context = Context()


class Reload(Method[None], frozen=True, kw_only=True):
    """Say that a session is about to hang up and attend again, so that its tool calls wait for it."""

    method = "session.reload"
    session_id: Name


class AnswerTool(Method[Taken], frozen=True, kw_only=True):
    """Give the value of a `session.callTool`, or its `error`. Once it is taken, it is on disk."""

    method = "session.answerTool"
    run_id: RunId
    path: str
    value: Json = None
    error: str | None = None

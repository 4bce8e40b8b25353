"""The methods. Each is one struct: its fields are the parameters, and its type argument is the result."""

from typing import Annotated, ClassVar, Generic, TypeVar

from msgspec import Meta

from piewf_protocol.base import Json, Message
from piewf_protocol.results import Checked, DaemonInfo, Delivered, RunResult, Status, Stopped, Summary

Result = TypeVar("Result")
RunId = Annotated[str, Meta(description="A run's ID, or a prefix that only one run has.")]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Method(Message, Generic[Result], frozen=True, kw_only=True, forbid_unknown_fields=True):
    method: ClassVar[str]


class Context(Message, frozen=True, forbid_unknown_fields=True):
    """Who is asking. A missing `cwd` or `env` is read from the calling process, never taken from the daemon."""

    cwd: str | None = None
    env: dict[str, str] | None = None
    session_id: Name | None = None
    """The Pi session, if the caller is one."""
    trusted: bool | None = None
    """Whether the project's own settings and extensions may be used. Unset, Pi decides."""
    model: str | None = None
    """The default for agents, as `provider/id:thinking`. Unset, Pi's own."""

    def __repr__(self) -> str:
        return f"Context(cwd={self.cwd!r}, ...)"  # the environment holds secrets


class Hello(Method[DaemonInfo], frozen=True, kw_only=True):
    """Describe the daemon. Optional; given a `protocol`, it fails if the two sides cannot work together."""

    method = "hello"
    protocol: int | None = None
    version: str | None = None


class Discover(Method[dict[str, Json]], frozen=True, kw_only=True):
    """Return the OpenRPC document of these methods."""

    method = "rpc.discover"


class Launch(Method[RunResult], frozen=True, kw_only=True):
    """Start a run of `script` or `scriptPath`. A launch that is refused creates no run."""

    method = "workflow"
    name: str
    description: str | None = None
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    concurrency: int | None = None
    foreground: bool = False
    wait: bool | None = None
    """Whether to answer only once the run is at rest. By default, a foreground launch does."""
    idempotency_key: Name | None = None
    """A second launch with the same key returns the first one's run."""
    context: Context = Context()


class Check(Method[Checked], frozen=True, kw_only=True):
    """Find what would refuse a launch, and run nothing."""

    method = "check"
    script: str | None = None
    script_path: str | None = None
    context: Context = Context()


class GetStatus(Method[Status], frozen=True, kw_only=True):
    """Summarise one run and its agents."""

    method = "status"
    run_id: RunId


class List(Method[list[Summary]], frozen=True, kw_only=True):
    """List runs, newest first: those launched in or below `cwd`, else all. `limit` hides only ended ones."""

    method = "list"
    cwd: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class Wait(Method[RunResult], frozen=True, kw_only=True):
    """Answer when the run is at rest."""

    method = "wait"
    run_id: RunId


class Stop(Method[Stopped], frozen=True, kw_only=True):
    """End a run and all its processes, and answer when they are gone. A Pi session can stop only its own runs."""

    method = "stop"
    run_id: RunId
    context: Context = Context()


class Subscribe(Method[Delivered], frozen=True, kw_only=True):
    """Send each event whose `seq` is above `after` as an `event` notification, then answer.

    With `follow`, new events are sent as they are stored, until the run is at rest.
    """

    method = "subscribe"
    run_id: RunId
    after: Annotated[int, Meta(ge=0)] = 0
    follow: bool = True


METHODS: dict[str, type[Method[Json]]] = {kind.method: kind for kind in Method.__subclasses__()}


def result_type(kind: type[Method[Result]]) -> type[Result]:
    declared: type[Result] = vars(kind)["__orig_bases__"][0].__args__[0]
    return declared

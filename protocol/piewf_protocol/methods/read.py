"""The methods that read runs."""

from typing import Annotated, Literal

from msgspec import Meta

from piewf_protocol.base import Json
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import (
    Delivered,
    Diff,
    Drawing,
    Dumped,
    Status,
)
from piewf_protocol.tree import Artifact, ArtifactKind, Listed, Mark, Tree


class GetStatus(Method[Status], frozen=True, kw_only=True):
    """Summarise one run and its agents. A Pi session sees its own runs, and those of its folder."""

    method = "status"
    run_id: RunId
    context: Context = Context()


class GetTree(Method[Tree], frozen=True, kw_only=True):
    """Give a run's phases, scopes and operations; with `limit`, so many of the busiest and newest, in brief."""

    method = "tree"
    run_id: RunId
    limit: Annotated[int, Meta(ge=0)] | None = None
    why: bool = False
    """Also say why it is where it is, and what to type next."""


class Draw(Method[Drawing], frozen=True, kw_only=True):
    """Give DOT text for Graphviz: of a run, coloured by state, or of the graph in `script` or `scriptPath`."""

    method = "graph"
    run_id: RunId | None = None
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    context: Context = Context()


class Dump(Method[Dumped], frozen=True, kw_only=True):
    """Write a run's directory, from its log alone, into `output`: the absolute path of a new or empty folder."""

    method = "dump"
    run_id: RunId
    output: str
    at: int | None = None
    """The `seq` of the last event to go by."""


class GetDiff(Method[Diff], frozen=True, kw_only=True):
    """Give what a run, with those that it builds on, has committed; or only what `node` has, named as for `fork`."""

    method = "diff"
    run_id: RunId
    node: str | None = None
    stat: bool = False
    """Leave the patches out."""
    context: Context = Context()


class GetArtifact(Method[Artifact], frozen=True, kw_only=True):
    """Give a text to read: one of the operation at `path`, or else the run's own script or result.

    The `output` of its commands is sent as `artifact.printed` notifications instead, and the answer is empty.
    """

    method = "artifact"
    run_id: RunId
    kind: ArtifactKind | Literal["output"]
    path: str | None = None
    agent: str | None = None
    """In place of `path`: an agent's number or label, or "" for the only one."""
    commands: list[str] = []
    """Only their `output`: by number, path or scope, or by the start of a label or a command."""
    follow: bool = False
    """Go on until those have ended, or else until the run is at rest."""
    seen: dict[str, Mark] = {}
    """By path: the `output` to leave out, since an earlier request has had it."""


class GetTranscript(Method[Artifact], frozen=True, kw_only=True):
    """Give the conversation in a Pi session file, as Markdown. `file` is an absolute path."""

    method = "transcript"
    file: str


class List(Method[list[Listed]], frozen=True, kw_only=True):
    """List runs, newest first: those launched in or below `cwd`, else all. `limit` hides only ended ones."""

    method = "list"
    cwd: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    session_id: Name | None = None
    """Only that Pi session's."""
    legacy: bool = False
    """Also those that pi-extensible-workflows left. `limit` counts them all as ended."""


class Subscribe(Method[Delivered], frozen=True, kw_only=True):
    """Send each event whose `seq` is above `after` as an `event` notification, then answer.

    With `follow`, new events are sent as they are stored, until the run is at rest.
    """

    method = "subscribe"
    run_id: RunId
    after: Annotated[int, Meta(ge=0)] = 0
    follow: bool = True

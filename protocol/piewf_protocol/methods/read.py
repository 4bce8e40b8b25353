"""The methods that read runs, including those of Trajectory, the web page."""

from typing import Annotated, Literal

from msgspec import Meta

from piewf_protocol.base import Json
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import Accepted, Delivered, Diff, Drawing, Dumped, Status
from piewf_protocol.timeline import Exported, GraphImage, PageAddress, RunOverview, Timeline
from piewf_protocol.tree import Artifact, ArtifactKind, Listed, Mark, Tree


class GetStatus(Method[Status], frozen=True, kw_only=True):
    """Summarise one run and its agents. A Pi session sees its own runs, and those of its folder."""

    method = "status"
    run_id: RunId
    context: Context = Context()


class GetTree(Method[Tree], frozen=True, kw_only=True):
    """Return a run's phases, scopes and operations. With `limit`, summarise only the busiest and newest."""

    method = "tree"
    run_id: RunId
    limit: Annotated[int, Meta(ge=0)] | None = None
    why: bool = False
    """Also explain the run's state, and suggest the next command."""


class Draw(Method[Drawing], frozen=True, kw_only=True):
    """Return DOT text for Graphviz: of a run, coloured by state, or of the graph in `script` or `scriptPath`."""

    method = "graph"
    run_id: RunId | None = None
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    context: Context = Context()


class Dump(Method[Dumped], frozen=True, kw_only=True):
    """Export a run as files, built from its log alone. `output` is the absolute path of a new or empty folder."""

    method = "dump"
    run_id: RunId
    output: str
    at: int | None = None
    """The `seq` of the last event to include."""


class GetDiff(Method[Diff], frozen=True, kw_only=True):
    """Return the changes committed by a run and the runs that it builds on, or only by `node` (as in `fork`)."""

    method = "diff"
    run_id: RunId
    node: str | None = None
    stat: bool = False
    """Leave the patches out."""
    context: Context = Context()


class GetArtifact(Method[Artifact], frozen=True, kw_only=True):
    """Return a text of the operation at `path`, such as its prompt, or else the run's own script or result.

    Commands' `output` is sent as `artifact.printed` notifications instead, and the result is empty.
    """

    method = "artifact"
    run_id: RunId
    kind: ArtifactKind | Literal["output"]
    path: str | None = None
    agent: str | None = None
    """In place of `path`: an agent's number or label, or "" for the only one."""
    commands: list[str] = []
    """Send only these commands' `output`. Name each by number, path, scope, or the start of its label or text."""
    follow: bool = False
    """Keep sending output until those commands have ended, or else until the run is inactive."""
    seen: dict[str, Mark] = {}
    """For each path, how much `output` to skip because an earlier request has received it."""
    render: bool = False
    """Return a transcript or a Markdown result as `elements`, unless it is too long."""


class GetTranscript(Method[Artifact], frozen=True, kw_only=True):
    """Return the conversation in a Pi session file, as Markdown. `file` is an absolute path."""

    method = "transcript"
    file: str


class List(Method[list[Listed]], frozen=True, kw_only=True):
    """List runs, newest first: those launched in or below `cwd`, or else all. `limit` hides only ended ones."""

    method = "list"
    cwd: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    session_id: Name | None = None
    """List only this Pi session's runs."""
    legacy: bool = False
    """Also list the runs of pi-extensible-workflows. `limit` counts them all as ended."""


class Subscribe(Method[Delivered], frozen=True, kw_only=True):
    """Send each event whose `seq` is above `after` as an `event` notification, then return.

    With `follow`, new events are sent as they are stored, until the run ends, is interrupted or runs out of budget.
    """

    method = "subscribe"
    run_id: RunId
    after: Annotated[int, Meta(ge=0)] = 0
    follow: bool = True


class OpenPage(Method[PageAddress], frozen=True, kw_only=True):
    """Serve the page on loopback. Any run that is resumed or retried from the page gets the caller's environment."""

    method = "trajectory.open"
    run_id: RunId | None = None
    """The run to show first."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """Overrides the setting `extensionSettings.trajectory.port`. 0 means any free port."""
    context: Context = Context()


class ClosePage(Method[Accepted], frozen=True, kw_only=True):
    """Stop serving the page, and forget its token and its environment."""

    method = "trajectory.close"


class GetOverviews(Method[list[RunOverview]], frozen=True, kw_only=True):
    """List runs as `list` does, with what each live one is doing."""

    method = "trajectory.runs"
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None


class GetTimeline(Method[Timeline], frozen=True, kw_only=True):
    """Return a run's operations, tool calls and cost over time, as far as they changed since the event `after`."""

    method = "trajectory.timeline"
    run_id: RunId
    after: Annotated[int, Meta(ge=0)] = 0


class GetGraphImage(Method[GraphImage], frozen=True, kw_only=True):
    """Return a run's `graph`, laid out by the Graphviz on the caller's PATH."""

    method = "trajectory.picture"
    run_id: RunId
    context: Context = Context()


class Export(Method[Exported], frozen=True, kw_only=True):
    """Write a run's page, with its data, as one file. `output` is an absolute path that ends in `.html`."""

    method = "trajectory.report"
    run_id: RunId
    output: str
    context: Context = Context()

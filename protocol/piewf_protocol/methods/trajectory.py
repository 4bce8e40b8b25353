"""The methods of Trajectory, the web page that shows runs."""

from typing import Annotated

from msgspec import Meta

from piewf_protocol.methods.base import Context, Method, RunId
from piewf_protocol.results import Taken
from piewf_protocol.timeline import Exported, GraphImage, PageAddress, RunOverview, Timeline


class OpenPage(Method[PageAddress], frozen=True, kw_only=True):
    """Serve the page on loopback. Runs that it resumes or retries from now on get the caller's environment."""

    method = "trajectory.open"
    run_id: RunId | None = None
    """The run to show first."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """Overrides the setting `extensionSettings.trajectory.port`. 0 means any free port."""
    context: Context = Context()


class ClosePage(Method[Taken], frozen=True, kw_only=True):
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

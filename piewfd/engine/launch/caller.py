"""Who a request comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from piewf_protocol.events import Choices
from piewf_protocol.settings import SessionTools


@dataclass(frozen=True)
class Caller:
    """Who launches, retries or resumes a run. A run uses its caller's folder and environment, never the daemon's."""

    cwd: str
    env: Mapping[str, str] = field(repr=False)
    session_id: str | None = None
    trusted: bool | None = None
    model: str | None = None
    tools: SessionTools | None = None
    extensions: list[str] = field(default_factory=list)

    def choices(self, earlier: Choices = Choices()) -> Choices:  # noqa: B008 - it is immutable
        """Return the earlier choices, with those that this caller makes in their place."""
        trusted = earlier.trusted if self.trusted is None else self.trusted
        model, tools = self.model or earlier.model, self.tools or earlier.tools
        extensions = self.extensions or earlier.extensions
        return replace(earlier, trusted=trusted, model=model, tools=tools, extensions=extensions)

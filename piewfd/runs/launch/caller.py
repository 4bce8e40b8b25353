from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Caller:
    """Who launches, retries or resumes a run. A run uses its caller's folder and environment, never the daemon's."""

    cwd: str
    env: Mapping[str, str] = field(repr=False)
    session_id: str | None = None
    trusted: bool | None = None
    model: str | None = None

"""The paths of runs' directories in the store, and of the files in them."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

RUNS = "runs"
LOG = "events.jsonl"
BLOBS = "blobs"
TRANSCRIPTS = "transcripts"
WORKTREES = "worktrees"
RESULT = "result.json"
RETRO = "retro.md"


def run_directory(home: Path, cwd: str, session_id: str | None, run_id: str) -> Path:
    project = f"{_safe(Path(cwd).name or 'root')}-{hashlib.sha256(cwd.encode()).hexdigest()[:12]}"
    return home / "projects" / project / "sessions" / _safe(session_id or "cli") / RUNS / run_id


def transcript(agent: int, attempt: int) -> str:
    """Return the path of an attempt's transcript, relative to the run's directory."""
    return f"{TRANSCRIPTS}/{agent}-{attempt}.jsonl"


def temporary_path(directory: Path) -> Path:
    """Return the temporary path that a run's directory has while it is being created or deleted."""
    return directory.with_name(f".{directory.name}")


def run_directories(home: Path) -> Iterator[Path]:
    return (log.parent for log in home.glob(f"projects/*/sessions/*/runs/[!.]*/{LOG}"))


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]|^\.(?=\.?$)", "_", name)[:200]

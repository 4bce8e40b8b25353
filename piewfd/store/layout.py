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


def project_name(folder: str) -> str:
    """Return a file name that stands for a project's folder."""
    return f"{_safe(Path(folder).name or 'root')}-{hashlib.sha256(folder.encode()).hexdigest()[:12]}"


def run_directory(home: Path, cwd: str, session_id: str | None, run_id: str) -> Path:
    return home / "projects" / project_name(cwd) / "sessions" / _safe(session_id or "cli") / RUNS / run_id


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

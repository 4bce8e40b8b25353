"""The names of a run's branches and refs."""

import hashlib
import re


def branch_prefix(run_id: str) -> str:
    return f"piewf/{run_id[:8]}"


def backup_refs(run_id: str) -> str:
    """Where files that are taken out of the run's worktrees are kept."""
    return f"refs/piewf/backup/{run_id[:8]}"


def namespaces(run_id: str) -> tuple[str, str]:
    """Name the folders of refs that hold the run's work."""
    return f"refs/heads/{branch_prefix(run_id)}", backup_refs(run_id)


def cluster_refs(run_id: str) -> str:
    """Where its trips to remote workers are kept. Many machines share those refs, so the ID is whole."""
    return f"refs/piewf/cluster/{run_id}"


def slug(name: str) -> str:
    """A name that is safe as a folder and as the end of a ref, and that no other name maps to."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
    return name if safe == name else f"{safe or 'worktree'}.{digest}"

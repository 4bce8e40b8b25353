"""The names of a run's branches and refs."""

import hashlib
import re


def branch_prefix(run_id: str) -> str:
    return f"piewf/{run_id[:8]}"


def backup_refs(run_id: str) -> str:
    """Return the prefix of the refs that back up files which were rolled back in the run's worktrees."""
    return f"refs/piewf/backup/{run_id[:8]}"


def namespaces(run_id: str) -> tuple[str, str]:
    """Return the prefixes of the refs that hold the run's work."""
    return f"refs/heads/{branch_prefix(run_id)}", backup_refs(run_id)


def cluster_refs(run_id: str) -> str:
    """Return the prefix of the refs of the run's remote attempts. Machines share them, so it has the whole ID."""
    return f"refs/piewf/cluster/{run_id}"


def slug(name: str) -> str:
    """Convert a name to one that is safe in a path and a ref. Different names stay different."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
    return name if safe == name else f"{safe or 'worktree'}.{digest}"

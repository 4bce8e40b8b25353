"""The names of a run's branches and refs, and of the folders beside its worktrees."""

import hashlib
import re
from pathlib import Path

_SIDECARS = ".sidecars"  # no slug begins with a dot


def branch_prefix(run_id: str) -> str:
    return f"piewf/{run_id[:8]}"


def backup_refs(run_id: str) -> str:
    """Where files that are taken out of the run's worktrees are kept."""
    return f"refs/piewf/backup/{run_id[:8]}"


def cluster_refs(run_id: str) -> str:
    """Where its trips to remote workers are kept. Many machines share those refs, so the ID is whole."""
    return f"refs/piewf/cluster/{run_id}"


def slug(name: str) -> str:
    """A name that is safe as a folder and as the end of a ref, and that no other name maps to."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:8]
    return name if safe == name else f"{safe or 'worktree'}.{digest}"


def snapshots_folder(worktrees: Path) -> Path:
    """Where a run keeps its snapshots of the launch folder."""
    return worktrees / _SIDECARS / ".launch-folder"


class Sidecar:
    """The daemon's own files for one worktree. They lie outside it, so nothing that runs there removes them."""

    def __init__(self, root: Path | str) -> None:
        shared = Path(root).parent / _SIDECARS
        self.folder = shared / Path(root).name
        self.origin = self.folder / "origin"
        """A link to the user's repository, which a sandbox must show."""
        self.global_config = self.folder / "global-config"
        """Stands in for the user's `~/.gitconfig`."""
        self.venv = self.folder / "python"
        """Holds the counterpart of a Python environment that is not inside the checkout."""
        self.pycache = shared / ".pycache"
        """Shared by the run's worktrees."""
        self.suspect = self.folder / "suspect"
        """Exists from a power cut until the worktree is rebuilt."""
        self.setup_begun = self.folder / "setup-begun"
        """If it exists and the set-up is not logged as done, what is uncommitted is the set-up's."""

"""A worktree's sidecar is the folder in which the daemon keeps its records of that worktree.

It lies outside the worktree, so nothing that runs there can change it. All reads and writes here block.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from piewfd.system.files import remove_tree, replace_file, sync_files
from piewfd.workspaces.names import slug

SIDECARS = ".sidecars"  # No worktree's name begins with a dot.


def snapshots_folder(worktrees: Path) -> Path:
    """Return the folder in which a run keeps its snapshots of the launch folder."""
    return worktrees / SIDECARS / ".launch-folder"


class RefsFile:
    """A file of refs with their values."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> dict[str, str]:
        lines = os.fsdecode(self._path.read_bytes()).split("\n") if self._path.exists() else []
        return {ref: value for ref, _, value in (line.partition(" ") for line in lines) if value}

    def write(self, refs: Mapping[str, str]) -> None:
        replace_file(self._path, os.fsencode("".join(f"{ref} {value}\n" for ref, value in refs.items() if value)))


class CommitsFile:
    """A file of commit IDs, each of which is on disk once it has been added."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[str]:
        words = self.path.read_text(errors="replace").split() if self.path.exists() else []
        return [each for each in words if each.isalnum()]

    def add(self, commit: str) -> None:
        is_new = not self.path.exists()
        with self.path.open("a") as file:
            file.write(f"\n{commit}\n")  # The first newline ends a line that a power cut has torn.
            file.flush()
            os.fsync(file.fileno())
        if is_new:
            sync_files(self.path.parent)

    def write(self, commits: list[str]) -> None:
        replace_file(self.path, "\n".join(commits).encode(), durable=True)


class Sidecar:
    """The paths of the files in one worktree's sidecar folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.origin = folder / "origin"
        """A link to the user's repository, which a sandbox must mount."""
        self.user_config = folder / "user-config"
        """The part of the user's configuration that the repository includes."""
        self.global_config = folder / "global-config"
        """The copy of the user's `~/.gitconfig` that the worktree's commands use."""
        self.hooks = folder / "hooks"
        """The stubs that call the hooks which the user's repositories share."""
        self.copied_refs = RefsFile(folder / "copied-refs")
        """The user's refs as they were copied, by which a command's change can be told from the user's."""
        self.kept_refs = RefsFile(folder / "kept-refs")
        """The branches that commands have made, as they were last published."""
        self.replaceable = CommitsFile(folder / "replaceable")
        """The commits that the daemon may move the run's branch away from."""
        self.added_by_hand = CommitsFile(folder / "added-by-hand")
        """The commits that the user has put on the run's branch."""
        self.exclusions = folder / "exclusions.json"
        self.setup_files = folder / "setup-files.json"
        """The ignored files as set-up left them."""
        self.python = folder / "python"
        """Holds a Python venv that no command in the worktree can remove."""
        self.pycache = folder.parent / ".pycache"
        """Python's bytecode, which the run's worktrees share."""
        self.setup_begun = folder / "setup-begun"
        """If this exists and set-up is not logged as done, all uncommitted changes came from set-up."""
        self.set_aside = folder / "set-aside"
        """Holds the files that a rollback has taken out of the worktree, and that no commit has."""
        self.suspect = folder / "suspect"
        """Exists from a power cut until the worktree is rebuilt."""
        self.dropping = folder / "dropping"
        """Exists from the start of a drop until the sidecar is removed."""
        self.earlier_git = folder / "earlier-git"
        """Holds the previous `.git` while a new one is being built."""
        self.earlier_copied_refs = RefsFile(folder / "earlier-copied-refs")
        self.linked_git = folder / "linked-git"
        """Holds a linked worktree's state while it is being converted."""

    @classmethod
    def of(cls, root: Path | str) -> "Sidecar":
        return cls(Path(root).parent / SIDECARS / Path(root).name)

    def of_submodule(self, path: str) -> "Sidecar":
        return Sidecar(self.folder / "modules" / slug(path))

    def clear(self) -> None:
        """Remove everything except what outlives the worktree's files: the branch's records, and what is set aside."""
        for entry in set(self.folder.glob("*")) - {self.replaceable.path, self.added_by_hand.path, self.set_aside}:
            remove_tree(entry)

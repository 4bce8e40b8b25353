"""Describes the git repository of a worktree, or of one of its submodules."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import anyio

from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import is_covered

GITLINK = "160000"
"""The mode of a submodule's entry."""

SEQUENCE_STATE = ("rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG")
"""What git keeps while a rebase, a series of cherry-picks or a bisection is in progress."""
MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "AUTO_MERGE", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD")
"""What git keeps from a merge, a cherry-pick or a revert until the next commit."""


class SubmoduleWork(NamedTuple):
    """A commit that was made in a submodule."""

    submodule: "Repository"
    commit: str
    known: str | None
    """The commit that the submodule had before."""


@dataclass(frozen=True)
class Repository:
    """A worktree's own repository at `root`, and the user's repository that it borrows objects from."""

    runner: Git
    """The environment, identity and sandbox with which `git` runs."""
    root: Path
    git_dir: Path
    sidecar: Sidecar
    origin: Origin | None
    """None on a remote worker, and for a submodule that the user has not checked out."""
    branch: str | None = None
    pathspec: Sequence[str] = ()
    unrecorded: frozenset[str] = field(default_factory=frozenset)
    """The files and folders that set-up made or edited, which are never committed."""

    @property
    def git(self) -> Git:
        git = self.runner.in_worktree(self.root).with_variables(GIT_DIR=self.git_dir, GIT_WORK_TREE=self.root)
        return replace(git, settings=("core.untrackedCache=true", "core.splitIndex=false", "checkout.workers=0"))

    def is_unrecorded(self, path: str) -> bool:
        return is_covered(path, self.unrecorded)

    async def gitlinks(self, commit: str) -> dict[str, str]:
        """List the submodules of `commit`, each with its own commit."""
        if not await anyio.Path(self.root, ".gitmodules").exists():
            return {}
        entries = (each.partition("\t") for each in await self.git.fields("ls-tree", "-r", "-d", "-z", commit))
        return {path: facts.split()[2] for facts, _, path in entries if facts.startswith(GITLINK)}

    async def submodule(self, path: str) -> "Repository | None":
        """Open a submodule, if it is checked out here."""
        if not await anyio.Path(self.root, path, ".git").exists():
            return None
        found = await self.runner.in_worktree(self.root / path).maybe("rev-parse", "--absolute-git-dir")
        if found is None or not any(map(Path(found).is_relative_to, (self.root, self.git_dir))):
            return None
        origin = await self.origin.submodule(path) if self.origin else None
        return Repository(self.runner, self.root / path, Path(found), self.sidecar.of_submodule(path), origin)

    async def submodule_work(self, commit: str, known: str | None) -> list[SubmoduleWork]:
        """List the submodules' commits that `commit` names and `known` does not, innermost first.

        If the user has no copy of a submodule, a commit that came from its remote is left out.
        """
        found: list[SubmoduleWork] = []
        gitlinks = await self.gitlinks(commit)
        before = await self.gitlinks(known) if gitlinks and known and await self.git.has_commit(known) else {}
        for path, gitlink in gitlinks.items():
            submodule = await self.submodule(path) if gitlink != before.get(path) else None
            if not (submodule and await submodule.git.has_commit(gitlink)):
                continue
            if submodule.origin or not await submodule.git("for-each-ref", f"--contains={gitlink}", "refs/remotes"):
                found += await submodule.submodule_work(gitlink, before.get(path))
                found.append(SubmoduleWork(submodule, gitlink, before.get(path)))
        return found

    async def fetch(self, source: Path, commit: str) -> bool:
        """Copy a commit from another repository on this machine, and return whether its history is complete."""
        if not await self.git.has_commit(commit):
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
            await self.git.with_variables(GIT_ALLOW_PROTOCOL="file").maybe("fetch", *options, "--", str(source), commit)
        return await self.git.is_complete(commit, "--all")

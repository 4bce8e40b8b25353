"""Puts a worktree's commits in the user's repository, under the run's own refs.

The run's branch follows the worktree's files. But people can check it out and commit to it, so it moves only when that
harms neither their checkout nor their commits. Until then the commits wait on another branch.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import printable, sync_files
from piewfd.workspaces.names import slug
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.repository import Repository

Warn = Callable[[str], None]


class Published(NamedTuple):
    is_pending: bool = False
    """Whether the branch could not be moved."""
    foreign: str | None = None
    """A person's commit on the branch, which the worktree lacks."""
    was_pending: bool = False


@dataclass(frozen=True)
class Publisher:
    repository: Repository
    origin: Origin
    branch: str
    warn: Warn

    @property
    def pending_branch(self) -> str:
        return f"{self.branch}.pending"

    async def send(self, commit: str, known: str) -> None:
        """Copy the objects of a commit and of its submodules' commits. The user has the commit `known` already."""
        if commit != known:
            await self._send_submodules(self.repository, commit, known)
            await self.origin.receive(self.repository.git, self.repository.git_dir, commit, [known])

    async def publish(self, commit: str, tip: str, *, is_ours: bool = True) -> Published:
        """Move the branch to `commit`, whose objects are sent. `tip` is where the log has the branch.

        A commit that brings in a person's work is not `is_ours`, so that recovery never takes it off the branch.
        """
        found = await self.origin.branches(self.branch, self.pending_branch)
        current, pending = found.get(self.branch), found.get(self.pending_branch)
        if current and current.commit != commit:
            is_foreign = current.commit != tip and not await self._may_replace(current.commit, commit)
            if is_foreign or current.is_checked_out:
                await self.origin.keep(self.pending_branch, commit, pending.commit if pending else None)
                return Published(True, current.commit if is_foreign else None, was_pending=pending is not None)
        if not current or current.commit != commit:
            await self._keep_dropped(commit)
            if is_ours:
                await self.claim(commit)
            ref = f"refs/heads/{self.branch}"
            await self.origin.set_refs({ref: commit}, expected={ref: current.commit if current else None})
        if pending and not pending.is_checked_out:
            await self.origin.set_refs({f"refs/heads/{self.pending_branch}": None})
        return Published()

    async def keep_branch(self, name: str, commit: str, replacing: str | None = None) -> None:
        """Keep a branch that was made in the worktree, whose objects are sent."""
        kept = await self.origin.keep(f"{self.branch}+{name.replace('/', '+')}", commit, replacing)
        self.warn(printable(f"The branch {name} of the worktree is kept as {kept}."))

    async def claim(self, commit: str) -> None:
        """Note that the branch may be moved away from `commit`. A crash can leave one there that the log lacks."""
        await anyio.to_thread.run_sync(_append, self.repository.sidecar / "claimed", commit)

    async def protect(self, commit: str) -> None:
        """Note a person's commit, so that it is kept if the worktree's history ever drops it."""
        await anyio.to_thread.run_sync(_append, self.repository.sidecar / "protected", commit)

    async def _may_replace(self, current: str, commit: str) -> bool:
        claimed = await anyio.to_thread.run_sync(_lines, self.repository.sidecar / "claimed")
        return current in claimed or await self.origin.git.is_ancestor(current, commit)

    async def _keep_dropped(self, commit: str) -> None:
        file = self.repository.sidecar / "protected"
        protected = await anyio.to_thread.run_sync(_lines, file)
        dropped = [each for each in protected if not await self.origin.git.is_ancestor(each, commit)]
        for each in dropped:
            if await self.origin.git.has_commit(each):
                kept = await self.origin.keep(f"{self.branch}.{each[:7]}", each)
                self.warn(f"{self.branch} is rewritten without a commit that was added by hand. It is kept on {kept}.")
        if dropped:
            await anyio.Path(file).write_text("".join(f"{each}\n" for each in protected if each not in dropped))

    async def _send_submodules(self, parent: Repository, commit: str, known: str) -> None:
        before = await parent.gitlinks(known)
        for path, gitlink in (await parent.gitlinks(commit)).items():
            submodule = await parent.submodule(path) if gitlink != before.get(path) else None
            if submodule and await submodule.git.has_commit(gitlink):
                try:
                    await self._send_submodule(submodule, gitlink, before.get(path))
                except WorkflowError as error:
                    if error.code != Code.WORKTREE_FAILED:
                        raise
                    self.warn(f"The commits of {printable(str(submodule.root))} exist only there. {error}")

    async def _send_submodule(self, submodule: Repository, commit: str, known: str | None) -> None:
        """If the user has no repository for it, new commits go to the superproject's, so that they exist somewhere."""
        if not submodule.origin and await submodule.git("for-each-ref", f"--contains={commit}", "refs/remotes"):
            return
        path, origin = str(submodule.root.relative_to(self.repository.root)), submodule.origin or self.origin
        known = known if known and await origin.git.has_commit(known) else None
        await self._send_submodules(submodule, commit, known or commit)
        await origin.receive(submodule.git, submodule.git_dir, commit, [known] if known else [])
        kept = await origin.keep(self.branch if submodule.origin else f"{self.branch}.submodule-{slug(path)}", commit)
        self.warn(
            f"The commits in the submodule {printable(path)} are kept on the branch {kept} in "
            f"{printable(str(origin.root))}. Push them before a commit that refers to them."
        )


def _append(file: Path, line: str) -> None:
    is_new = not file.exists()
    with file.open("a") as opened:
        opened.write(f"\n{line}\n")  # the first newline ends a line that a power cut has torn
        opened.flush()
        os.fsync(opened.fileno())
    if is_new:
        sync_files(file.parent)


def _lines(file: Path) -> list[str]:
    return [each for each in file.read_text(errors="replace").split() if each.isalnum()] if file.exists() else []

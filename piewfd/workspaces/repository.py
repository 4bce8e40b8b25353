"""A private repository: its files as commits, and commits as its files. Each submodule in it is another.

A command may leave git in any state, so a commit is made from the files alone, in a scratch index. Git's own state
follows only when that disturbs nothing.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.files import remove_tree
from piewfd.workspaces.creation import create_git_dir
from piewfd.workspaces.git import Git
from piewfd.workspaces.index import ScratchIndex, remove_stale_locks
from piewfd.workspaces.names import slug
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.staging import Status, list_untracked, read_status, set_entries, stage, write_tree

_GITLINK = "160000"
_IN_PROGRESS = ("rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG")
_MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "AUTO_MERGE", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_LOCK_TRIES = 4
_LOCK_SECONDS = 0.05


class _GitState(NamedTuple):
    is_index_new: bool
    """Whether a command has changed the index since the last commit."""
    has_index: bool
    is_in_progress: bool
    merging: list[str]


@dataclass(frozen=True)
class Snapshot:
    """A commit of a repository's files, and the state that git was in."""

    commit: str
    status: Status
    is_busy: bool = False
    """Whether a conflict, a rebase or a bisection is in progress."""
    nested: Sequence[str] = ()
    """The untracked repositories whose files it includes."""


@dataclass(frozen=True)
class Repository:
    runner: Git
    """Gives `git` its environment, identity and sandbox."""
    root: Path
    git_dir: Path
    sidecar: Path
    origin: Origin | None
    """None for a submodule that the user has not checked out."""
    branch: str | None = None
    pathspec: Sequence[str] = ()
    unrecorded: frozenset[str] = field(default_factory=frozenset)
    """The files and folders that set-up made or edited."""

    @property
    def git(self) -> Git:
        git = self.runner.in_worktree(self.root).using(GIT_DIR=self.git_dir, GIT_WORK_TREE=self.root)
        return replace(git, settings=("core.untrackedCache=true", "core.splitIndex=false", "checkout.workers=0"))

    async def snapshot(self, message: str, tip: str) -> Snapshot:
        """Commit the files, and leave HEAD and the index alone. `tip` is their last recorded commit."""
        return await self._commit(message, tip, advance=False, is_last=False, even_if_empty=False)

    async def commit(self, message: str, tip: str, *, is_last: bool = False, even_if_empty: bool = False) -> Snapshot:
        """Commit the files, and move HEAD on. A conflict or a rebase is left for the next command, unless `is_last`."""
        return await self._commit(message, tip, advance=True, is_last=is_last, even_if_empty=even_if_empty)

    async def _commit(self, message: str, tip: str, *, advance: bool, is_last: bool, even_if_empty: bool) -> Snapshot:
        index = ScratchIndex(self.git_dir)
        git = self.git.using(GIT_INDEX_FILE=index.path, GIT_OPTIONAL_LOCKS="1")
        found = await anyio.to_thread.run_sync(self._look, index)
        status, merging = await self._status(git, index, tip, found), found.merging
        await anyio.to_thread.run_sync(index.install_if_refreshed)
        is_busy, head = found.is_in_progress or bool(status.conflicts), status.head or tip
        needs_commit = bool(merging) or (even_if_empty and head == tip)
        if status.head and status.is_clean and not needs_commit:
            return Snapshot(head, status, is_busy)
        advance = advance and (is_last or not is_busy)
        nested = await self._stage(git, status, message, tip, advance=advance)
        tree, parents = await write_tree(git), [head, *merging]
        head_tree, tip_tree, *tip_parents = (
            await git("rev-parse", f"{head}^{{tree}}", f"{tip}^{{tree}}", f"{tip}^@")
        ).split()
        if tree == head_tree and not needs_commit:
            commit = head
        elif (tree, parents) == (tip_tree, tip_parents):  # it was recorded while HEAD had to stay
            commit = tip
        else:
            commit = await git.commit_tree(tree, parents, message)
        if advance:
            await self._advance(index, status, commit)
        return Snapshot(commit, status, is_busy, nested)

    def _look(self, index: ScratchIndex) -> _GitState:
        remove_stale_locks(self.root, self.git_dir, self.branch)
        present = set(os.listdir(self.git_dir))  # noqa: PTH208 - only the names are needed
        merging = (self.git_dir / "MERGE_HEAD").read_text().split() if "MERGE_HEAD" in present else []
        return _GitState(not index.is_current(), index.copy(), not present.isdisjoint(_IN_PROGRESS), merging)

    async def _status(self, git: Git, index: ScratchIndex, tip: str, found: _GitState) -> Status:
        """Read the status, with a new index if a command has removed or damaged the real one."""
        if found.has_index:
            try:
                if found.is_index_new:
                    await self._reveal(git)
                return await read_status(git, self.pathspec)
            except WorkflowError as error:
                if "index" not in error.failure.message.partition("\n")[2]:
                    raise
        await anyio.to_thread.run_sync(index.discard)
        await git("reset", "--quiet", await git.maybe("rev-parse", "--verify", "--quiet", "HEAD") or tip, "--", ".")
        return await read_status(git, self.pathspec)

    async def _reveal(self, git: Git) -> None:
        """Clear the flags by which a command can hide edits, or a test could pass on code that no commit has."""
        flagged = re.findall(rb"(?:^|\0)([a-zS]) ([^\0]*)", await git.bytes("ls-files", "-v", "-z"))
        hidden = {path: tag for tag, name in flagged if (path := os.fsdecode(name)) not in self.unrecorded}
        if hidden and await git.maybe("config", "--type=bool", "core.sparseCheckout") == "true":
            hidden = {path: tag for path, tag in hidden.items() if tag != b"S"}
        for flag in ("--no-assume-unchanged", "--no-skip-worktree") if hidden else ():
            await git.fed("".join(f"{path}\0" for path in hidden), "update-index", flag, "-z", "--stdin")

    async def _stage(self, git: Git, status: Status, message: str, tip: str, *, advance: bool) -> list[str]:
        untracked, nested = await list_untracked(git, status, self.pathspec)
        gitlinks, before = [], await self.gitlinks(tip) if status.submodules else {}
        for changed in status.submodules:
            if submodule := await self.submodule(changed.path):
                head, commit = await submodule.git("rev-parse", "HEAD"), changed.staged
                if changed.has_edits or head != before.get(changed.path):
                    commit = (await (submodule.commit if advance else submodule.snapshot)(message, head)).commit
                elif advance:  # a merge has moved the gitlink, and git does not move the submodule with it
                    await submodule.git.maybe("checkout", "--quiet", "--detach", commit)
                gitlinks.append((_GITLINK, commit, changed.path))
        linked = {path for _, _, path in gitlinks}
        wanted = [each for each in untracked if not self._is_unrecorded(each)] if self.unrecorded else untracked
        await stage(git, [*(each for each in status.unstaged if each not in linked), *wanted])
        await set_entries(git, gitlinks)
        return nested

    def _is_unrecorded(self, path: str) -> bool:
        ends = [*(at for at, character in enumerate(path) if character == "/"), len(path)]
        return any(path[:end] in self.unrecorded for end in ends)

    async def _advance(self, index: ScratchIndex, status: Status, commit: str) -> None:
        """Move HEAD and the index to `commit`. If another git is in the way, the next commit makes up for it."""
        for _ in range(_LOCK_TRIES):
            if await anyio.to_thread.run_sync(index.lock):
                break
            await anyio.sleep(_LOCK_SECONDS)
        else:
            return
        has_moved = False
        try:
            has_moved = await self.git.maybe("update-ref", "-m", "piewf", "HEAD", commit, status.head or "") is not None
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(partial(self._finish_advance, index, has_moved=has_moved))

    def _finish_advance(self, index: ScratchIndex, *, has_moved: bool) -> None:
        for name in _MERGE_STATE if has_moved else ():
            (self.git_dir / name).unlink(missing_ok=True)
        index.unlock(install=has_moved)

    # From commits to files

    async def check_out(self, commit: str) -> list[str]:
        """Make HEAD and the tracked files those of `commit`. Return the submodules that could not follow."""
        await self.git("reset", "--quiet", "--hard", commit)
        return await self.update_submodules(commit)

    async def update_submodules(self, commit: str) -> list[str]:
        """Check out each submodule that the user has, with no network. Return those whose commit they lack."""
        lacking = []
        for path, gitlink in (await self.gitlinks(commit)).items():
            submodule = await self.submodule(path) or await self._create_submodule(path, gitlink)
            if submodule and await submodule.git.has_commit(gitlink):
                lacking += [f"{path}/{each}" for each in await submodule.check_out(gitlink)]
            elif submodule or (self.origin and await self.origin.submodule(path)):
                lacking.append(path)
        return lacking

    async def abandon_work_in_progress(self) -> None:
        """Forget a rebase or a bisection, and put HEAD back on the branch."""
        for name in ("rebase-merge", "rebase-apply", "sequencer"):
            await anyio.to_thread.run_sync(remove_tree, self.git_dir / name)
        await anyio.Path(self.git_dir, "BISECT_LOG").unlink(missing_ok=True)
        await self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")

    async def merge(self, commit: str, subject: str) -> list[str]:
        """Merge `commit` into HEAD, and return the files that conflict. If there are any, nothing is changed."""
        if not await self.git.is_ancestor("HEAD", commit):
            options = ("--write-tree", "--name-only", "--no-messages")
            merged = await self.git.bytes("merge-tree", *options, "HEAD", commit, also=1)
            tree, *conflicts = merged.decode(errors="replace").splitlines()
            if conflicts:
                return conflicts
            commit = await self.git.commit_tree(tree, ["HEAD", commit], subject)
        await self.git("merge", "--quiet", "--ff-only", "--no-verify-signatures", commit)
        await self.update_submodules(commit)
        return []

    # Submodules

    async def gitlinks(self, commit: str) -> dict[str, str]:
        """List the submodules of `commit`, each with its own commit."""
        if not await anyio.Path(self.root, ".gitmodules").exists():
            return {}
        entries = (each.partition("\t") for each in await self.git.fields("ls-tree", "-r", "-d", "-z", commit))
        return {path: facts.split()[2] for facts, _, path in entries if facts.startswith(_GITLINK)}

    async def submodule(self, path: str) -> "Repository | None":
        """Open a submodule, if it is checked out here."""
        if not await anyio.Path(self.root, path, ".git").exists():
            return None
        found = await self.runner.in_worktree(self.root / path).maybe("rev-parse", "--absolute-git-dir")
        if found is None or not any(map(Path(found).is_relative_to, (self.root, self.git_dir))):
            return None
        origin = await self.origin.submodule(path) if self.origin else None
        return Repository(self.runner, self.root / path, Path(found), self._sidecar_of(path), origin)

    async def renew_submodules(self, commit: str) -> None:
        """Give each submodule that has files a new `.git`, as after a power cut."""
        for path, gitlink in (await self.gitlinks(commit)).items():
            if await anyio.Path(self.root, path, ".git").is_file():
                await self._relink_submodule(path)
            elif await anyio.to_thread.run_sync(self._has_files, path) and (
                submodule := await self._create_submodule(path, gitlink, is_renewal=True)
            ):
                await submodule.git("reset", "--quiet")
                await submodule.renew_submodules(gitlink)

    async def filled_by_hand(self, commit: str) -> list[str]:
        """List the submodules that have files but are not checked out, so that git does not look into them."""
        paths = [path for path in await self.gitlinks(commit) if not await anyio.Path(self.root, path, ".git").exists()]
        return [path for path in paths if await anyio.to_thread.run_sync(self._has_files, path)]

    def _has_files(self, path: str) -> bool:
        return any((self.root / path).glob("*"))

    async def _relink_submodule(self, path: str) -> None:
        """A command checked it out, so its repository is in `.git/modules`, which may have moved."""
        link = anyio.Path(self.root, path, ".git")
        module = self.git_dir / "modules" / (await link.read_text()).rstrip("\n").partition("/modules/")[2]
        if await anyio.Path(module, "config").is_file() and await link.resolve() == link:
            await link.write_text(f"gitdir: {module}\n")
            await self.git.maybe("config", "--file", str(module / "config"), "core.worktree", str(self.root / path))

    async def _create_submodule(self, path: str, commit: str, *, is_renewal: bool = False) -> "Repository | None":
        root, origin = self.root / path, await self.origin.submodule(path) if self.origin else None
        if origin is None or await anyio.Path(root).resolve() != root:
            return None
        if not is_renewal and not await origin.git.has_commit(commit):
            return None
        await create_git_dir(origin, root, self._sidecar_of(path), None, commit)
        return Repository(self.runner, root, root / ".git", self._sidecar_of(path), origin)

    def _sidecar_of(self, path: str) -> Path:
        return self.sidecar / "modules" / slug(path)

"""Gives a worktree's files a new `.git`: after a power cut, after a command has removed it, or in place of a link.

The earlier one waits in the sidecar until the work is done, so a crash at any point is mended by beginning again.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from piewf_protocol.events import SavedFiles
from piewfd.system.files import make_folder, remove_tree, sync_files
from piewfd.system.linux import sync_file_systems
from piewfd.workspaces import salvage
from piewfd.workspaces.checkouts import planned_submodule, update_submodules
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.creation import config_heading, create_git_dir
from piewfd.workspaces.exclusions import exclude, without_setup
from piewfd.workspaces.names import branch_prefix
from piewfd.workspaces.repository import MERGE_STATE, SEQUENCE_STATE, Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.workspace import Workspace

_WORK_IN_PROGRESS = (*SEQUENCE_STATE, *MERGE_STATE, "ORIG_HEAD", "REBASE_HEAD", "BISECT_START", "BISECT_TERMS")


def mark_suspect(root: str) -> None:
    """Have the worktree rebuilt before its next use, by whichever run. Blocks."""
    sidecar = Sidecar.of(root)
    make_folder(sidecar.folder)
    sidecar.suspect.touch()
    sync_files(sidecar.folder)


def remove_locks_after_boot(roots: Iterable[Path], run_ids: Iterable[str]) -> None:
    """Remove the locks that a power cut has left in the user's repository, where they would stop `git gc`. Blocks."""
    links = [Sidecar.of(root).origin for root in roots]
    for common in {link.resolve() for link in links if link.exists()}:
        for run_id in set(run_ids):
            for pattern in (f"refs/**/{run_id[:8]}*/**/*.lock", f"modules/**/{branch_prefix(run_id)}/*.lock"):
                for lock in common.glob(pattern):
                    lock.unlink(missing_ok=True)
        for lock in (common / "packed-refs.lock", common / "reftable" / "tables.list.lock"):
            with suppress(FileNotFoundError):
                if lock.stat().st_mtime < psutil.boot_time():  # these are shared, so a newer one may be in use
                    lock.unlink()


async def renew_git_dir(repository: Repository, head: str) -> None:
    """Make `.git` anew with HEAD at `head`, and take over the objects and the configuration of the earlier one."""
    sidecar = repository.sidecar
    await anyio.to_thread.run_sync(_set_aside, repository)
    await create_git_dir(repository, head)

    def take_over() -> None:
        if sidecar.linked_git.exists():
            salvage.convert_link(sidecar.linked_git, repository.git_dir)
        salvage.salvage_objects(sidecar.earlier_git, repository.git_dir)
        salvage.salvage_config(sidecar.earlier_git, repository.git_dir, config_heading(sidecar))

    await anyio.to_thread.run_sync(take_over)


async def finish_renewal(workspace: Workspace, saved: SavedFiles | None) -> tuple[bool, str | None]:
    """Put back the refs, the index and the submodules; and with `saved`, the files and git's state as they were then.

    Return whether `saved` could be had, and the ref that backs up the files that were found, if they differed.
    """
    repository, tip = workspace.repository, workspace.worktree.tip
    earlier = await anyio.to_thread.run_sync(_earlier_refs, repository.sidecar)
    own = f"refs/heads/{repository.branch}"
    await _restore_refs(repository, {ref: value for ref, value in earlier.items() if ref != own}, tip)
    if await anyio.Path(repository.sidecar.linked_git).exists():
        await _take_over_branch(workspace)
    if not await anyio.Path(repository.git_dir, "index").exists():
        await repository.git("reset", "--quiet")
    await _renew_submodules(repository, "HEAD")
    await exclude(repository, [])
    is_whole, backup = True, None
    if saved:
        if not (is_whole := await repository.git.is_complete(saved.files, tip)):
            saved = SavedFiles(tip, tip, repository.branch)
        backup = await _restore_files(workspace, saved.files)
        await _restore_head(repository, saved, earlier.get(own), tip)
    if not saved or saved.branch == repository.branch:
        await anyio.to_thread.run_sync(_forget_left_behind, repository)
    await anyio.to_thread.run_sync(_conclude, repository.sidecar)
    return is_whole, backup


def _set_aside(repository: Repository) -> None:
    sidecar, git_dir = repository.sidecar, repository.git_dir
    assert repository.origin
    make_folder(sidecar.folder)
    if not sidecar.linked_git.exists():
        repository.origin.unlink_worktree(repository.root, keep_as=sidecar.linked_git)
    if not sidecar.earlier_git.exists():
        sidecar.earlier_copied_refs.write(sidecar.copied_refs.read())
        if git_dir.is_dir() and not git_dir.is_symlink():
            git_dir.rename(sidecar.earlier_git)
        sidecar.earlier_git.mkdir(exist_ok=True)


def _forget_left_behind(repository: Repository) -> None:
    """HEAD is on the run's branch only because `.git` is new, so the work that it had left must not be dropped."""
    file, own = repository.sidecar.kept_refs, f"refs/heads/{repository.branch}"
    file.write({ref: value for ref, value in file.read().items() if ref != own})


def _conclude(sidecar: Sidecar) -> None:
    sync_file_systems(sidecar.folder)
    sidecar.suspect.unlink(missing_ok=True)
    remove_tree(sidecar.linked_git)
    remove_tree(sidecar.earlier_git)


def _earlier_refs(sidecar: Sidecar) -> dict[str, str]:
    """List the refs that commands had made or moved."""
    copied = sidecar.earlier_copied_refs.read()
    return {ref: value for ref, value in salvage.read_refs(sidecar.earlier_git).items() if copied.get(ref) != value}


async def _restore_refs(repository: Repository, refs: dict[str, str], tip: str) -> None:
    for ref, value in refs.items():
        if await repository.git.is_complete(value, tip):
            await repository.git.maybe("update-ref", ref, value)


async def _take_over_branch(workspace: Workspace) -> None:
    """A linked worktree moved its branch in the user's repository itself, even past the last commit in the log."""
    branch = workspace.worktree.branch
    if found := (await workspace.origin.branches(branch)).get(branch):
        await workspace.repository.git("update-ref", f"refs/heads/{branch}", found.commit)
        await anyio.to_thread.run_sync(workspace.repository.sidecar.replaceable.add, found.commit)


async def _restore_files(workspace: Workspace, files: str) -> str | None:
    """Make the files those of a commit, and back up what differed. Files that are never committed stay."""
    repository = await without_setup(workspace.repository)
    git = repository.git
    found = (await snapshot(repository, "Keep the files found after a power cut", workspace.worktree.tip)).commit
    found_tree, wanted_tree = await git.trees(found, files)
    if found_tree == wanted_tree:
        return None
    backup = await workspace.back_up(found)
    await git("reset", "--quiet", found)
    await git("read-tree", "-m", "-u", found, files)
    await update_submodules(repository, files)
    return backup


async def _restore_head(repository: Repository, saved: SavedFiles, own_branch: str | None, tip: str) -> None:
    """Put HEAD and the index back. If HEAD was elsewhere, the run's branch goes back to `own_branch`."""
    git = repository.git
    if saved.branch != repository.branch:
        left_at = own_branch if own_branch and await git.is_complete(own_branch, tip) else tip
        await git("update-ref", f"refs/heads/{repository.branch}", left_at)
    if saved.branch:
        await git("symbolic-ref", "HEAD", f"refs/heads/{saved.branch}")
    else:
        await git("update-ref", "--no-deref", "HEAD", saved.head)
    await git("reset", "--quiet", saved.head)
    if saved.is_busy:
        earlier = repository.sidecar.earlier_git
        await anyio.to_thread.run_sync(salvage.copy_entries, earlier, repository.git_dir, _WORK_IN_PROGRESS)


async def _renew_submodules(repository: Repository, commit: str) -> None:
    for path, gitlink in (await repository.gitlinks(commit)).items():
        link = anyio.Path(repository.root, path, ".git")
        submodule = await planned_submodule(repository, path)
        if await link.is_file():
            await _relink_submodule(repository, link)
        elif submodule and (await link.exists() or await anyio.Path(submodule.sidecar.earlier_git).exists()):
            await renew_git_dir(submodule, gitlink)
            await submodule.git("reset", "--quiet")
            await _renew_submodules(submodule, gitlink)
            await anyio.to_thread.run_sync(remove_tree, submodule.sidecar.earlier_git)


async def _relink_submodule(parent: Repository, link: anyio.Path) -> None:
    """Point a submodule that a command cloned at its repository, which has moved with `.git/modules`."""
    name = (await link.read_text(errors="replace")).rstrip("\n").partition("/modules/")[2]
    module = parent.git_dir / "modules" / name
    if await anyio.Path(module, "config").is_file() and await link.resolve() == link:
        await link.write_text(f"gitdir: {module}\n")
        await parent.git.maybe("config", "--file", str(module / "config"), "core.worktree", str(link.parent))

"""Rebuilds a worktree's `.git`: after a power cut, after a command has removed it, or to replace a linked worktree.

The earlier `.git` is kept in the worktree's sidecar folder until the rebuild is done, so after a crash the rebuild
starts again. It may have been damaged by a power cut or written by a sandboxed command, so nothing in it is trusted,
and no link in it is followed. The functions that are not async block.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from piewf_protocol.events import SavedFiles
from piewfd.system.files import make_folder, remove_tree, sync_files
from piewfd.system.linux import sync_file_systems
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.creation import config_heading, create_git_dir
from piewfd.workspaces.exclusions import exclude, without_setup
from piewfd.workspaces.names import branch_prefix
from piewfd.workspaces.origin import copy_lfs_objects
from piewfd.workspaces.repository import MERGE_STATE, SEQUENCE_STATE, Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.workspace import Workspace, planned_submodule, update_submodules

_WORK_IN_PROGRESS = (*SEQUENCE_STATE, *MERGE_STATE, "ORIG_HEAD", "REBASE_HEAD", "BISECT_START", "BISECT_TERMS")

_LINK_FILES = ("commondir", "gitdir", "locked", "config.worktree")
_REFTABLE_FILES = ("HEAD", "refs", "reftable")
_REF = re.compile(rb"^([0-9a-f]{40,64}) (refs/\S+)$", re.MULTILINE)


def mark_suspect(root: str) -> None:
    """Mark a worktree to be rebuilt before any run uses it again."""
    sidecar = Sidecar.of(root)
    make_folder(sidecar.folder)
    sidecar.suspect.touch()
    sync_files(sidecar.folder)


def remove_locks_after_boot(roots: Iterable[Path], run_ids: Iterable[str]) -> None:
    """Remove the locks that a power cut has left in the user's repository, where they would stop `git gc`."""
    links = [Sidecar.of(root).origin for root in roots]
    for common in {link.resolve() for link in links if link.exists()}:
        for run_id in set(run_ids):
            for pattern in (f"refs/**/{run_id[:8]}*/**/*.lock", f"modules/**/{branch_prefix(run_id)}/*.lock"):
                for lock in common.glob(pattern):
                    lock.unlink(missing_ok=True)
        for lock in (common / "packed-refs.lock", common / "reftable" / "tables.list.lock"):
            with suppress(FileNotFoundError):
                if lock.stat().st_mtime < psutil.boot_time():  # These are shared, so a newer one may be in use.
                    lock.unlink()


async def start_rebuild(repository: Repository, head: str) -> None:
    """Start a rebuild: create a new `.git` at `head`, and copy the earlier one's objects and configuration."""
    sidecar = repository.sidecar
    await anyio.to_thread.run_sync(_move_to_sidecar, repository)
    await create_git_dir(repository, head)

    def copy_from_earlier() -> None:
        if sidecar.linked_git.exists():
            _copy_linked_state(sidecar.linked_git, repository.git_dir)
        _copy_objects(sidecar.earlier_git, repository.git_dir)
        _copy_config(sidecar.earlier_git, repository.git_dir, config_heading(sidecar))

    await anyio.to_thread.run_sync(copy_from_earlier)


async def finish_rebuild(workspace: Workspace, saved: SavedFiles | None) -> tuple[bool, str | None]:
    """Finish a rebuild: restore the refs, the index and the submodules, and with `saved` the files and HEAD too.

    Return whether `saved` could be restored, and the ref that backs up the files that were found, if they differed.
    """
    repository, tip = workspace.repository, workspace.worktree.tip
    earlier = await anyio.to_thread.run_sync(_earlier_refs, repository.sidecar)
    own = f"refs/heads/{repository.branch}"
    await _restore_refs(repository, {ref: value for ref, value in earlier.items() if ref != own}, tip)
    if await anyio.Path(repository.sidecar.linked_git).exists():
        await _adopt_linked_branch(workspace)
    if not await anyio.Path(repository.git_dir, "index").exists():
        await repository.git("reset", "--quiet")
    await _renew_submodules(repository, "HEAD")
    await exclude(repository, [])
    is_restored, backup = True, None
    if saved:
        if not (is_restored := await repository.git.is_complete(saved.files, tip)):
            saved = SavedFiles(tip, tip, repository.branch)
        backup = await _restore_files(workspace, saved.files)
        await _restore_head(repository, saved, earlier.get(own), tip)
    if not saved or saved.branch == repository.branch:
        await anyio.to_thread.run_sync(_protect_previous_branch, repository)
    await anyio.to_thread.run_sync(_finish, repository.sidecar)
    return is_restored, backup


def _move_to_sidecar(repository: Repository) -> None:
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


def _protect_previous_branch(repository: Repository) -> None:
    """Keep the work that HEAD had left behind. HEAD is back on the run's branch only because `.git` is new."""
    file, own = repository.sidecar.kept_refs, f"refs/heads/{repository.branch}"
    file.write({ref: value for ref, value in file.read().items() if ref != own})


def _finish(sidecar: Sidecar) -> None:
    sync_file_systems(sidecar.folder)
    sidecar.suspect.unlink(missing_ok=True)
    remove_tree(sidecar.linked_git)
    remove_tree(sidecar.earlier_git)


def _earlier_refs(sidecar: Sidecar) -> dict[str, str]:
    """List the refs that commands had made or moved."""
    copied = sidecar.earlier_copied_refs.read()
    return {ref: value for ref, value in _read_refs(sidecar.earlier_git).items() if copied.get(ref) != value}


async def _restore_refs(repository: Repository, refs: dict[str, str], tip: str) -> None:
    for ref, value in refs.items():
        if await repository.git.is_complete(value, tip):
            await repository.git.maybe("update-ref", ref, value)


async def _adopt_linked_branch(workspace: Workspace) -> None:
    """Copy the run's branch from the user's repository, where a linked worktree may have moved it past the log."""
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
        await anyio.to_thread.run_sync(_copy_entries, earlier, repository.git_dir, _WORK_IN_PROGRESS)


async def _renew_submodules(repository: Repository, commit: str) -> None:
    for path, gitlink in (await repository.gitlinks(commit)).items():
        link = anyio.Path(repository.root, path, ".git")
        submodule = await planned_submodule(repository, path)
        if await link.is_file():
            await _relink_submodule(repository, link)
        elif submodule and (await link.exists() or await anyio.Path(submodule.sidecar.earlier_git).exists()):
            await start_rebuild(submodule, gitlink)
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


def _copy_objects(earlier: Path, git_dir: Path) -> None:
    """Copy the intact objects, including those of Git LFS and of submodules that commands cloned."""
    packs = _regular_files(earlier, ["objects/pack"])
    loose = filter(_is_intact, _regular_files(earlier, [f"objects/{byte:02x}" for byte in range(256)]))
    for file in (*(each for each in packs if each.name.startswith("pack-")), *loose):
        (target := git_dir / file.relative_to(earlier)).parent.mkdir(exist_ok=True)
        os.link(file, target, follow_symlinks=False)
    copy_lfs_objects(earlier, git_dir)
    _copy_entries(earlier, git_dir, ["modules", "shallow", "logs/refs/stash"])


def _copy_config(earlier: Path, git_dir: Path, heading: bytes) -> None:
    """Copy the configuration, with what commands have added, if it still begins with our `heading`."""
    for file in _regular_files(earlier, ["config"]):
        if file.read_bytes().startswith(heading):
            shutil.copyfile(file, git_dir / "config")


def _read_refs(earlier: Path) -> dict[str, str]:
    """List the refs that can still be read. Their objects may be missing."""
    lines = [file.read_bytes() for file in _regular_files(earlier, ["packed-refs"])]
    for file in _regular_files(earlier, ["refs"]):
        if file.suffix != ".lock":
            lines.append(file.read_bytes().strip() + b" " + bytes(file.relative_to(earlier)))
    return {os.fsdecode(ref): value.decode() for value, ref in _REF.findall(b"\n".join(lines))}


def _copy_linked_state(linked: Path, git_dir: Path) -> None:
    """Copy a linked worktree's HEAD, index, and any merge or rebase in progress."""
    left_out = (*_LINK_FILES, *(_REFTABLE_FILES if (linked / "reftable").exists() else ()))
    names = [each.name for each in linked.iterdir() if each.name not in left_out and each.suffix != ".lock"]
    _copy_entries(linked, git_dir, names)


def _copy_entries(earlier: Path, git_dir: Path, names: Sequence[str]) -> None:
    """Copy those of the named files and folders that exist."""
    for file in _regular_files(earlier, names):
        (target := git_dir / file.relative_to(earlier)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, target)
    for name in names:  # Git needs the empty `refs` folder of a submodule's repository.
        if (earlier / name).resolve() == earlier / name:
            for folder, _, _ in os.walk(earlier / name):
                (git_dir / Path(folder).relative_to(earlier)).mkdir(parents=True, exist_ok=True)


def _regular_files(earlier: Path, names: Iterable[str]) -> Iterator[Path]:
    """List the regular files that have those names, or lie in folders that do."""
    for top in (earlier / name for name in names):
        if top.resolve() == top:
            below = (Path(folder, name) for folder, _, files in os.walk(top) for name in files)
            yield from (each for each in (top, *below) if each.is_file() and not each.is_symlink())


def _is_intact(loose_object: Path) -> bool:
    """Tell whether a loose object decompresses. Git never rewrites one whose file exists, even if it is empty."""
    try:
        zlib.decompress(loose_object.read_bytes())
    except (OSError, zlib.error):
        return False
    return True

"""Moves a worktree to a commit that reverts or restores some of its files.

A move changes only the files in which the two commits differ, and deletes nothing that no commit has. What it would
overwrite, expose to git or leave behind is set aside, from where a later move can bring it back.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.linux import memory_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.rewriting import ABSENT, Step, differences
from piewfd.workspaces.set_aside import SetAsideFiles
from piewfd.workspaces.staging import is_covered
from piewfd.workspaces.workspace import update_submodules


async def move_files(repository: Repository, step: Step) -> list[Path]:
    """Take HEAD, the index and the files from one commit to the other. Return where files were set aside."""
    git, set_aside = repository.git, SetAsideFiles(repository)
    changed = (await differences(git, [step]))[step].values()
    added = [new.path for old, new in changed if old.mode == ABSENT]
    removed = {old.path for old, new in changed if new.mode == ABSENT}
    changes_rules = any(PurePosixPath(new.path).name == ".gitignore" for _, new in changed)
    ignored = await _untracked(git, "--ignored", "--directory") if changes_rules else []

    places = await anyio.to_thread.run_sync(set_aside.put, await _in_the_way(repository, added, removed))
    await git("read-tree", "--reset", "-u", *step)
    await git("update-ref", "-m", "piewf", "HEAD", step[1])
    await update_submodules(repository, step[1])
    if changes_rules:
        await _keep_newly_ignored(git, step[0], removed, added)

    exposed = _covering(await _untracked(git), ignored, await _untracked(git, "--ignored")) if ignored else []
    places += await anyio.to_thread.run_sync(
        set_aside.put, [*exposed, *await _emptied_repositories(repository, removed)]
    )
    await _bring_back(git, set_aside, besides=places)
    return places


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {str(folder) for each in paths for folder in PurePosixPath(each).parents[:-1]}


async def _in_the_way(repository: Repository, added: list[str], removed: set[str]) -> list[str]:
    """List what no commit has at the place of an added file, or of one of its folders."""
    emptied, root = _folders_of(removed), repository.root
    replaced = [f":(literal){each}" for each in added if each in emptied]
    inside = await repository.git.fields("ls-files", "-z", "--others", "--", *replaced) if replaced else []
    non_folders = await anyio.to_thread.run_sync(
        lambda: [each for each in sorted(_folders_of(added)) if (root / each).is_symlink() or (root / each).is_file()]
    )
    untracked = (each for each in (*non_folders, *added) if each not in emptied and not is_covered(each, removed))
    return [*untracked, *(each.rstrip("/") for each in inside)]


async def _keep_newly_ignored(git: Git, commit: str, removed: set[str], added: list[str]) -> None:
    """Put back the removed files that are ignored now. They may be older than the work that exposed them."""
    files = set(added)
    free = (each for each in removed - _folders_of(files) if not is_covered(each, files))
    if hidden := await _ignored_among(git, free):
        paths = "".join(f":(literal){each}\0" for each in hidden)
        await git.with_input(paths, "restore", f"--source={commit}", "--pathspec-from-file=-", "--pathspec-file-nul")


async def _ignored_among(git: Git, paths: Iterable[str]) -> list[str]:
    # Git refuses a path that lies beyond a symlink.
    with memory_file(os.fsencode("".join(f"./{each}\0" for each in paths))) as stdin, suppress(WorkflowError):
        return [each[2:].rstrip("/") for each in await git.fields("check-ignore", "-z", "--stdin", stdin=stdin, also=1)]
    return []


async def _untracked(git: Git, *options: str) -> list[str]:
    return [each.rstrip("/") for each in await git.fields("ls-files", "-z", "--others", "--exclude-standard", *options)]


def _covering(untracked: list[str], were_ignored: list[str], are_ignored: list[str]) -> list[str]:
    """List what git has ceased to ignore, by its whole folder where nothing in that is still ignored."""
    before, mixed = set(were_ignored), _folders_of(are_ignored)
    exposed: dict[str, None] = {}
    for path in untracked:
        if is_covered(path, before):
            folders = (str(each) for each in reversed(PurePosixPath(path).parents))
            exposed[next((each for each in folders if each in before and each not in mixed), path)] = None
    return list(exposed)


async def _emptied_repositories(repository: Repository, removed: set[str]) -> list[str]:
    """List what remains in the nested repositories that have lost all their files, such as a discarded clone."""
    folders = removed | _folders_of(removed)
    nested = await anyio.to_thread.run_sync(
        lambda: [each for each in sorted(folders) if os.path.lexists(repository.root / each / ".git")]
    )
    left = []
    for folder in nested:
        if not await repository.git.fields("ls-files", "-z", "--", f":(literal){folder}"):
            left += [f"{folder}/{each.name}" async for each in anyio.Path(repository.root, folder).iterdir()]
    return left


async def _bring_back(git: Git, set_aside: SetAsideFiles, besides: list[Path]) -> None:
    """Put back what was set aside earlier, where git ignores it again, or its nested repository has files again."""
    held = await anyio.to_thread.run_sync(set_aside.contents)
    if held := {path: place for path, place in held.items() if place not in besides}:
        names = [f"{path}/" if await anyio.Path(place).is_dir() else path for path, place in held.items()]
        due = {*await _ignored_among(git, names), *(path for path in held if path.endswith("/.git"))}
        await anyio.to_thread.run_sync(set_aside.take, {path: held[path] for path in due})

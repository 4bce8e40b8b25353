"""Builds the commits that revert or restore some of a worktree's files, and moves the worktree to one.

A move changes only the files in which the two commits differ, and deletes nothing that no commit has. What it would
overwrite, expose to git or leave behind is set aside in the sidecar, from where a later move can bring it back.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.files import make_folder, printable
from piewfd.system.linux import memory_file
from piewfd.workspaces.exclusions import is_regenerated
from piewfd.workspaces.git import Git
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.staging import is_covered, set_entries, write_tree
from piewfd.workspaces.workspace import update_submodules

Step = tuple[str, str]
"""Two commits, the earlier first."""
_ABSENT = "000000"


class Entry(NamedTuple):
    """A file's version, in the form that `set_entries` takes."""

    mode: str
    blob: str
    path: str


Difference = dict[str, tuple[Entry, Entry]]
"""Each file's version before and after, by its printable name."""


async def differences(git: Git, steps: Iterable[Step]) -> dict[Step, Difference]:
    """Compare each pair of commits, with one command."""
    found: dict[Step, Difference] = {step: {} for step in steps}
    with memory_file("".join(f"{after} {before}\n" for before, after in found).encode()) as stdin:
        fields = iter(await git.fields("diff-tree", "-r", "-z", "--no-renames", "--always", "--stdin", stdin=stdin))
    remaining, current = iter(found.values()), Difference()
    for field in fields:
        if field.startswith(":"):
            current.update([_parsed(field, next(fields))])
        else:
            current = next(remaining)
    return found


def _parsed(facts: str, path: str) -> tuple[str, tuple[Entry, Entry]]:
    old_mode, new_mode, old_blob, new_blob, _ = facts[1:].split()
    return printable(path), (Entry(old_mode, old_blob, path), Entry(new_mode, new_blob, path))


async def tree_with(repository: Repository, tip: str, entries: Iterable[Entry]) -> str:
    """Return the tree of `tip` with those versions of its files."""
    git = await _scratch_index(repository, tip)
    await set_entries(git, sorted(entries, key=lambda each: each.mode != _ABSENT))
    return await write_tree(git)


async def reapply(
    repository: Repository, tip: str, step: Step, files: Sequence[str], *, may_merge: bool
) -> tuple[str, list[str]]:
    """Apply to `tip` what a step did to those files. Return the tree, and the files for which that was possible."""
    compared = await differences(repository.git, [step, (step[0], tip)])
    made, since = compared[step], compared[step[0], tip]
    fitting = [file for file in files if file in made and (file not in since or since[file][1] == made[file][1])]
    tree = await tree_with(repository, tip, (made[file][1] for file in fitting))
    for file in sorted(made.keys() & set(files) - set(fitting)) if may_merge else ():
        with suppress(WorkflowError):  # it conflicts
            git, path = await _scratch_index(repository, tree), f":(literal){made[file][1].path}"
            patch = await git.bytes("diff-tree", "-r", "--patch", "--binary", "--full-index", *step, "--", path)
            await git.with_input(bytes(patch), "apply", "--cached", "--3way", "--whitespace=nowarn")
            tree = await write_tree(git)
            fitting.append(file)
    return tree, fitting


async def _scratch_index(repository: Repository, tree: str) -> Git:
    index = anyio.Path(repository.git_dir, "piewf-move-index")
    for file in (index, index.with_suffix(".lock")):
        await file.unlink(missing_ok=True)
    git = repository.git.with_variables(GIT_INDEX_FILE=str(index))
    await git("read-tree", tree)
    return git


async def move_files(repository: Repository, step: Step) -> list[str]:
    """Take HEAD, the index and the files from one commit to the other. Return the paths that were set aside."""
    git, shelf = repository.git, Shelf(repository)
    changed = (await differences(git, [step]))[step].values()
    added = [new.path for old, new in changed if old.mode == _ABSENT]
    removed = {old.path for old, new in changed if new.mode == _ABSENT}
    changes_rules = any(PurePosixPath(new.path).name == ".gitignore" for _, new in changed)
    ignored = await _untracked(git, "--ignored", "--directory") if changes_rules else []

    aside = await anyio.to_thread.run_sync(
        shelf.put, [each for each in added if not is_covered(each, removed)], removed
    )
    await git("read-tree", "--reset", "-u", *step)
    await git("update-ref", "-m", "piewf", "HEAD", step[1])
    await update_submodules(repository, step[1])

    exposed = _covering(await _untracked(git), ignored, await _untracked(git, "--ignored")) if ignored else []
    aside += await anyio.to_thread.run_sync(shelf.put, [*exposed, *await _emptied_repositories(repository, removed)])
    await _bring_back(git, shelf, besides=aside)
    return aside


async def _untracked(git: Git, *options: str) -> list[str]:
    return [each.rstrip("/") for each in await git.fields("ls-files", "-z", "--others", "--exclude-standard", *options)]


def _covering(untracked: list[str], were_ignored: list[str], are_ignored: list[str]) -> list[str]:
    """List what git has ceased to ignore, by its whole folder where nothing in that is still ignored."""
    before, mixed = set(were_ignored), {str(folder) for each in are_ignored for folder in PurePosixPath(each).parents}
    exposed: dict[str, None] = {}
    for path in untracked:
        if is_covered(path, before):
            folders = (str(each) for each in reversed(PurePosixPath(path).parents))
            exposed[next((each for each in folders if each in before and each not in mixed), path)] = None
    return list(exposed)


async def _emptied_repositories(repository: Repository, removed: set[str]) -> list[str]:
    """List what remains in the nested repositories that have lost all their files, such as a discarded clone."""
    folders = {str(folder) for each in removed for folder in (PurePosixPath(each), *PurePosixPath(each).parents[:-1])}
    nested = await anyio.to_thread.run_sync(
        lambda: [each for each in sorted(folders) if os.path.lexists(repository.root / each / ".git")]
    )
    left = []
    for folder in nested:
        if not await repository.git.fields("ls-files", "-z", "--", f":(literal){folder}"):
            left += [f"{folder}/{each.name}" async for each in anyio.Path(repository.root, folder).iterdir()]
    return left


async def _bring_back(git: Git, shelf: "Shelf", besides: list[str]) -> None:
    """Put back what was set aside earlier, where git ignores it again, or its nested repository has files again."""
    held = await anyio.to_thread.run_sync(shelf.contents)
    if not (held := {path: place for path, place in held.items() if path not in besides}):
        return
    names = [f"{path}/" if await anyio.Path(place).is_dir() else path for path, place in held.items()]
    # Git refuses a path that now lies beyond a symlink.
    with memory_file(os.fsencode("".join(f"./{name}\0" for name in names))) as stdin, suppress(WorkflowError):
        ignored = await git.fields("check-ignore", "-z", "--stdin", stdin=stdin, also=1)
        due = {each[2:].rstrip("/") for each in ignored} | {path for path in held if path.endswith("/.git")}
        await anyio.to_thread.run_sync(shelf.take, {path: held[path] for path in due})


class Shelf:
    """The files that moves have set aside. Each batch has a numbered folder, and a list of its paths. Methods block."""

    def __init__(self, repository: Repository) -> None:
        self._root, self._folder = repository.root, repository.sidecar.set_aside

    def put(self, paths: Iterable[str], tracked: Iterable[str] = ()) -> list[str]:
        """Set aside those of the paths that exist, except for folders of `tracked` files, and list them."""
        folders = {str(folder) for each in tracked for folder in PurePosixPath(each).parents}
        found = [each for each in paths if each not in folders and os.path.lexists(self._root / each)]
        if not (found := [each for each in found if self._is_inside(each)]):
            return []
        make_folder(batch := self._folder / str(len(self._batches()) + 1))
        batch.with_suffix(".list").write_bytes(os.fsencode("\0".join(found)))
        for path in found:
            (batch / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # it went with a folder above it
                (self._root / path).rename(batch / path)
            with suppress(OSError):
                for folder in PurePosixPath(path).parents[:-1]:
                    (self._root / folder).rmdir()
        return found

    def put_all(self) -> None:
        self.put([each.name for each in self._root.glob("*")])

    def contents(self) -> dict[str, Path]:
        """Return where the latest version of each path is kept."""
        return {path: place for path, place in self._listed() if os.path.lexists(place)}

    def irreplaceable(self) -> list[str]:
        return sorted({path for path, place in self._listed() if os.path.lexists(place) and not is_regenerated(place)})

    def take(self, places: dict[str, Path]) -> None:
        for path, place in places.items():
            target = self._root / path
            has_home = target.parent.is_dir() or target.name != ".git"
            if has_home and self._is_inside(path) and not os.path.lexists(target):
                with suppress(OSError):  # a file now stands where its folder was
                    target.parent.mkdir(parents=True, exist_ok=True)
                    place.rename(target)

    def _listed(self) -> Iterator[tuple[str, Path]]:
        for batch in self._batches():
            for path in os.fsdecode(batch.read_bytes()).split("\0"):
                yield path, batch.with_suffix("") / path

    def _batches(self) -> list[Path]:
        return sorted(self._folder.glob("*.list"), key=lambda each: int(each.stem))

    def _is_inside(self, path: str) -> bool:
        """Tell whether no link leads out of the worktree on the way there, as a sandboxed command could arrange."""
        return (self._root / path).parent.resolve() == (self._root.resolve() / path).parent

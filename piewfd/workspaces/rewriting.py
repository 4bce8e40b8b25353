"""Builds the commits that revert or restore some of a worktree's files. It touches no file and no branch."""

import itertools
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.system.files import printable
from piewfd.system.linux import memory_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.staging import set_entries, write_tree

Step = tuple[str, str]
"""Two commits, the earlier first."""
ABSENT = "000000"
_SCRATCH_REF = "refs/piewf/rewritten"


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
    await set_entries(git, sorted(entries, key=lambda each: each.mode != ABSENT))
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


class _Commit(NamedTuple):
    id: str
    parents: str
    author: str
    committer: str
    message: str

    @property
    def step(self) -> Step:
        return self.parents.partition(" ")[0], self.id


async def history_without(git: Git, base: str, tip: str, versions: Mapping[str, Entry]) -> str:
    """Rewrite the commits since `base` without the changes that took some files away from those versions.

    A commit that is left empty goes. A revert on top would not do: git would refuse to merge a discarded merge again.
    """
    options = ("-z", "--first-parent", "--date=raw", "--no-show-signature", "--encoding=UTF-8")
    form = "--format=%H%x00%P%x00%an <%ae> %ad%x00%cn <%ce> %cd%x00%B"
    fields = iter(await git.fields("log", *options, form, f"{base}..{tip}", "--"))
    commits = [each for each in itertools.starmap(_Commit, zip(*[fields] * 5, strict=True)) if each.parents]
    compared = await differences(git, (each.step for each in commits))
    start, kept = _without_changes([(each, compared[each.step]) for each in commits], versions, tip)
    if not kept:
        return start
    merged = {parent for commit, _ in kept for parent in commit.parents.split()[1:]}
    whole = {each for each in merged if await _is_unaffected(git, start, each, versions)}
    stream = await anyio.to_thread.run_sync(b"".join, _import_stream(start, kept, whole))
    return await git.with_input(stream, "fast-import", "--quiet", "--force", "--date-format=raw-permissive")


async def _is_unaffected(git: Git, start: str, merged: str, files: Container[str]) -> bool:
    """Tell whether a merged commit changed none of those files.

    If it did, it cannot stay a parent: the history would say that its changes to them were undone on purpose, and a
    landing would undo them on the user's branch.
    """
    changed = await git.maybe("diff-tree", "-r", "-z", "--name-only", "--merge-base", start, merged)
    return changed is not None and not any(printable(each) in files for each in changed.split("\0"))


def _without_changes(
    newest_first: list[tuple[_Commit, Difference]], versions: Mapping[str, Entry], tip: str
) -> tuple[str, list[tuple[_Commit, list[Entry]]]]:
    """Return the last commit that stays as it is, and what remains of each later one, oldest first."""
    start, kept = tip, []
    latest = {file: after for _, changes in reversed(newest_first) for file, (_, after) in changes.items()}
    pending = {file: version for file, version in versions.items() if latest.get(file, version) != version}
    for commit, changes in newest_first:
        if not pending:
            break
        start = commit.step[0]
        if entries := [after for file, (_, after) in changes.items() if file not in pending]:
            kept.append((commit, entries))
        for file in changes.keys() & pending.keys():
            if changes[file][0] == pending[file]:
                del pending[file]
    return start, kept[::-1]


def _import_stream(start: str, commits: list[tuple[_Commit, list[Entry]]], whole: Container[str]) -> Iterator[bytes]:
    yield f"reset {_SCRATCH_REF}\nfrom {start}\n".encode()
    for commit, entries in commits:
        message = os.fsencode(commit.message)
        yield os.fsencode(f"commit {_SCRATCH_REF}\nmark :1\nauthor {commit.author}\ncommitter {commit.committer}\n")
        yield b"data %d\n%b\n" % (len(message), message)
        yield from (f"merge {parent}\n".encode() for parent in commit.parents.split()[1:] if parent in whole)
        for mode, blob, path in sorted(entries, key=lambda each: each.mode != ABSENT):
            quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
            yield (f'D "{quoted}"\n' if mode == ABSENT else f'M {mode} {blob} "{quoted}"\n').encode()
        yield b"\n"
    yield f"get-mark :1\nreset {_SCRATCH_REF}\nfrom {'0' * len(start)}\n".encode()

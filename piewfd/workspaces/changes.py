"""Tells a worktree's own changes from what else its history holds. It writes only objects that no ref names.

Besides its own work, the history may have a snapshot of the user's uncommitted files, work that has landed already,
and commits of the user's that a merge or a rebase brought in.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import anyio

from piewf_protocol.events import Worktree
from piewfd.workspaces.git import Git
from piewfd.workspaces.rewriting import ABSENT, Entry, differences
from piewfd.workspaces.staging import set_entries, write_tree

REBASED = "Workflow-Rebased-Onto"
"""The trailer of a commit that has only the worktree's own changes on top of the user's commits."""
_PLAIN_MARKERS = "merge.conflictStyle=merge"


class Merged(NamedTuple):
    tree: str
    """It has conflict markers if there are `conflicts`."""
    conflicts: list[str]


async def merge_commits(git: Git, ours: str, theirs: str) -> Merged:
    """Merge two commits without a checkout."""
    options = ("--write-tree", "--name-only", "--no-messages", "-z", "--allow-unrelated-histories")
    tree, *conflicts = await git.fields("merge-tree", *options, ours, theirs, also=1)
    return Merged(tree, conflicts)


async def apply_changes(git: Git, start: str, end: str, onto: str) -> Merged:
    """Apply to the commit `onto` what has changed from `start` to `end`, as a cherry-pick does."""
    # Git before 2.40 cannot be told the merge base, so both sides are committed anew on top of it.
    ours, theirs = [await git.commit_tree(f"{each}^{{tree}}", [start], each) for each in (onto, end)]
    return await merge_commits(git, ours, theirs)


async def upstream_commits(git: Git, branches: Iterable[str | None]) -> list[str]:
    """List the commits of those of the user's branches that exist, and of their counterparts on remotes."""
    return list((await _upstream_refs(git, branches)).values())


async def fetched_commits(git: Git, branches: Iterable[str | None]) -> list[str]:
    """List what a worktree's own repository has fetched for those branches, which may be ahead of the user's copies.

    A push moves a remote branch too, but to the worktree's own work. Its local branches may have that as well.
    """
    found = []
    for ref in await _upstream_refs(git, branches):
        if ref.startswith("refs/remotes/"):
            moves = await git.fields("reflog", "show", "--no-show-signature", "--format=%H %gs", ref, separator="\n")
            found += [each.partition(" ")[0] for each in moves if not each.endswith(" update by push")][:1]
    return found


async def _upstream_refs(git: Git, branches: Iterable[str | None]) -> dict[str, str]:
    if not (names := [each for each in branches if each]):
        return {}
    local = [f"refs/heads/{each}" for each in names]
    tracked = await git.fields("for-each-ref", "--format=%(upstream)", *local, separator="\n")
    remote = [f"refs/remotes/{prefix}{each}" for each in names for prefix in ("", "*/")]
    wanted = {*local, *remote, *filter(None, tracked)}
    found = await git.refs(*wanted)  # a pattern also matches the refs in a folder of its name
    return {ref: commit for ref, commit in found.items() if ref in wanted or _any_remote(ref) in wanted}


def _any_remote(ref: str) -> str:
    return re.sub(r"^refs/remotes/[^/]+/", "refs/remotes/*/", ref)


async def bases_of(git: Git, worktree: Worktree, tip: str, upstream: Sequence[str]) -> list[str]:
    """List the newest commits in the history of `tip` that are not the worktree's own. Its base, if one, is last."""
    logged = [each for each in worktree.upstream if await git.has_commit(each)]
    bases = await git.fields("merge-base", "--all", tip, *upstream, *logged, worktree.base, separator="\n", also=1)
    return sorted(bases, key=lambda each: (each == worktree.base, each)) or [worktree.base]


async def start_of_changes(
    git: Git, worktree: Worktree, tip: str, upstream: Sequence[str], landed: Sequence[str]
) -> str:
    """Return a commit whose difference from `tip` is the worktree's own work.

    `upstream` are commits of the user's. `landed` are earlier tips whose changes are to be left out too.
    """
    start, *others = bases = await bases_of(git, worktree, tip, upstream)
    for other in others:
        start = await _with_changes_of(git, start, other)
    # Such a base has changes that no branch of the user's need have. A rebase copies them, and a squash absorbs them.
    may_have_copy = bool(worktree.snapshot or worktree.started_from) and not await git.is_ancestor(worktree.base, start)
    if (may_have_copy or landed) and await git("rev-list", "-1", f"--grep=^{REBASED}: ", tip, "--not", *bases, "--"):
        may_have_copy, landed = False, [each for each in landed if await git.is_ancestor(each, tip)]
    if may_have_copy:
        joined = start
        if not await git.maybe("merge-base", start, worktree.base):  # a shallow fetch has cut the history
            parents = await git.fields("rev-parse", f"{worktree.base}^@", separator="\n")
            joined = await git.commit_tree(f"{start}^{{tree}}", [start, *parents], "Merge")
        start = await _only_kept(git, start, await _with_changes_of(git, joined, worktree.base), tip)
    for each in landed:
        start = await _with_changes_of(git, start, each)
    return start


async def _with_changes_of(git: Git, start: str, other: str) -> str:
    """Merge `other` into `start`, except for the hunks that conflict, which whoever merged them has decided about."""
    if await git.is_ancestor(other, start):
        return start
    if await git.is_ancestor(start, other):
        return other
    tree, conflicts = await merge_commits(replace(git, settings=(*git.settings, _PLAIN_MARKERS)), start, other)
    if conflicts:
        versions = await _versions(git, start, await git.commit_tree(tree, [], "Merge"), conflicts)
        tree = await tree_with_entries(git, tree, [await _our_side(git, *each, start, other) for each in versions])
    return await git.commit_tree(tree, [start, other], "Merge")


async def _our_side(git: Git, before: Entry, marked: Entry, ours: str, theirs: str) -> Entry:
    """Resolve a file's conflicts as `-X ours` does, which `merge-tree` takes only from git 2.43."""
    if not (before.mode.startswith("100") and marked.mode.startswith("100")):
        return before
    conflict = rf"^<+ {ours}[^\n]*\n(.*?)^={{7,}}\r?\n.*?^>+ {theirs}[^\n]*\n".encode()
    text, count = re.subn(conflict, rb"\1", await git.bytes("cat-file", "blob", marked.blob), flags=re.M | re.S)
    return marked._replace(blob=await git.with_input(text, "hash-object", "-w", "--stdin")) if count else before


async def _only_kept(git: Git, start: str, changed: str, tip: str) -> str:
    """Return `start` with those of the changes up to `changed` that `tip` still has, as after a reset it may not.

    They are what reverting all of them takes out of `tip`. Where that conflicts, the file counts as having them all.
    """
    reverted = await apply_changes(git, changed, start, onto=tip)
    kept = await apply_changes(git, await git.commit_tree(reverted.tree, [], "Revert"), tip, onto=start)
    commit = await git.commit_tree(kept.tree, [start], "Merge")
    if unclear := [*reverted.conflicts, *kept.conflicts]:
        whole = [version for version, _ in await _versions(git, changed, commit, unclear)]
        return await git.commit_tree(await tree_with_entries(git, kept.tree, whole), [start], "Merge")
    return commit


async def _versions(git: Git, one: str, other: str, paths: Iterable[str]) -> list[tuple[Entry, Entry]]:
    """Return what two commits have at each of those paths where they differ."""
    compared, wanted = await differences(git, [(one, other)]), set(paths)
    return [pair for pair in compared[one, other].values() if pair[0].path in wanted]


async def tree_with_entries(git: Git, tree: str, entries: list[Entry]) -> str:
    async with anyio.TemporaryDirectory() as folder:
        git = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        await git("read-tree", tree)
        await set_entries(git, sorted(entries, key=lambda each: each.mode != ABSENT))
        return await write_tree(git)

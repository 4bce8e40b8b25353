"""Tells a worktree's own changes from what else its history holds. It writes only objects that no ref names.

Besides its own work, the history may have a snapshot of the user's uncommitted files, work that has landed already,
and commits of the user's that a merge or a rebase brought in.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import anyio

from piewf_protocol.events import Worktree
from piewfd.workspaces.git import Git
from piewfd.workspaces.rewriting import ABSENT, Entry, differences
from piewfd.workspaces.staging import set_entries, write_tree

REBASED = "Workflow-Rebased-Onto"
"""The trailer of a commit that has only the worktree's own changes on top of the user's commits."""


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
    """List the commits of those of the user's branches that exist, and of the remote branches that they track."""
    refs = [f"refs/heads/{each}" for each in branches if each]
    lines = await git.fields("for-each-ref", "--format=%(upstream)", *refs, separator="\n") if refs else []
    wanted = {*refs, *filter(None, lines)}
    return [commit for ref, commit in (await git.refs(*wanted)).items() if ref in wanted] if wanted else []


async def start_of_changes(
    git: Git, worktree: Worktree, tip: str, upstream: Sequence[str], landed: Sequence[str]
) -> str:
    """Return a commit whose difference from `tip` is the worktree's own work.

    `upstream` are commits of the user's. `landed` are earlier tips whose changes are to be left out too.
    """
    snapshot = worktree.base if worktree.snapshot else None
    beneath = await git.fields("rev-parse", f"{snapshot}^@", separator="\n") if snapshot else [worktree.base]
    bases = await git.fields("merge-base", "--all", tip, *upstream, *beneath or [worktree.base], separator="\n", also=1)
    start, *others = bases or [worktree.base]
    for other in others:
        start = await _with_changes_of(git, start, other)
    if (snapshot or landed) and await git("rev-list", "-1", f"--grep=^{REBASED}: ", tip, "--not", *bases, "--"):
        snapshot, landed = None, [each for each in landed if await git.is_ancestor(each, tip)]
    if snapshot:
        start = await _with_changes_of(git, start, snapshot, if_kept_in=tip)
    for each in landed:
        start = await _with_changes_of(git, start, each)
    return start


async def _with_changes_of(git: Git, start: str, other: str, if_kept_in: str | None = None) -> str:
    """Merge `other` into `start`, except in the files that conflict, which whoever merged them has decided about.

    A rebase or a squash leaves no trace of `other` in the history, and a reset none in the files. So a file is also
    left out if `if_kept_in` has it as `start` does.
    """
    if await git.is_ancestor(start, other) and (not if_kept_in or await git.is_ancestor(other, if_kept_in)):
        return other
    tree, conflicts = await merge_commits(git, start, other)
    merged = await git.commit_tree(tree, [start, other], "Merge")
    steps = (start, merged), (start, if_kept_in or merged)
    compared, left_out = await differences(git, steps), set(conflicts)
    undone = [
        old for file, (old, _) in compared[steps[0]].items() if old.path in left_out or file not in compared[steps[1]]
    ]
    return await git.commit_tree(await _tree_with(git, tree, undone), [start, other], "Merge") if undone else merged


async def _tree_with(git: Git, tree: str, entries: list[Entry]) -> str:
    async with anyio.TemporaryDirectory() as folder:
        git = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        await git("read-tree", tree)
        await set_entries(git, sorted(entries, key=lambda each: each.mode != ABSENT))
        return await write_tree(git)

"""Puts a worktree's own changes on top of a target's tip, and commits the result as the user. It moves no ref."""

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.system.files import printable
from piewfd.workspaces.changes import Merged, apply_changes, start_of_changes, tree_with_entries, upstream_commits
from piewfd.workspaces.git import Git
from piewfd.workspaces.landing.landed import landed_commits, landed_tips, stack_of
from piewfd.workspaces.launch_snapshots import SNAPSHOT_SUBJECT
from piewfd.workspaces.repository import GITLINK
from piewfd.workspaces.rewriting import ABSENT, Entry, differences

_NOTE = """\
{path} was deleted or renamed on one side, or is no text. Make it right, and then delete this note.
<<<<<<< the target
git show {target}:{path}
=======
git show {tip}:{path}
>>>>>>> the work
"""


class Step(NamedTuple):
    """The files after one commit, and its message."""

    tree: str
    message: str


@dataclass(frozen=True)
class OwnWork:
    """The commits of a worktree that a target lacks."""

    git: Git
    root: Worktree
    """The worktree itself or, if it was started from another's branch, the first of those."""
    tip: str
    upstream: list[str]
    commits: dict[str, str]
    """The message of each commit since `upstream`, oldest first."""
    left_out: list[str]
    """The other snapshots in its history, of any run, and the commits there whose changes have landed."""

    @classmethod
    async def read(
        cls,
        git: Git,
        worktree: Worktree,
        others: Sequence[Worktree],
        onto: str,
        target: str,
        proposed: Container[str] = (),
    ) -> "OwnWork":
        """Read the work that the branch `onto` lacks when it is at the commit `target`.

        `proposed` are the URLs of the worktree's pull requests whose changes that has, whatever became of the commits.
        """
        *_, root = stack = stack_of(worktree, others)
        upstream = [target, *await upstream_commits(git, {onto, worktree.launch_branch}), *await _pulled(git, stack)]
        besides, tips = [root.base, *upstream], await landed_tips(git, others, root.base, target, proposed)
        left_out = await _snapshots_in(git, worktree.tip, besides)
        left_out += await landed_commits(git, worktree, others, besides, tips)
        options = ("-z", "--first-parent", "--reverse", "--no-show-signature", "--encoding=UTF-8", "--format=%H%x00%B")
        fields = await git.fields("log", *options, worktree.tip, "--not", *besides, *left_out, "--")
        commits = dict(zip(fields[::2], fields[1::2], strict=True))
        return cls(git, root, worktree.tip, upstream, commits, list(dict.fromkeys(left_out)))

    async def applied_to(self, target: str) -> Merged:
        """Apply all the work to that commit. A file that has conflict markers already counts as a conflict."""
        return await self._applied(self.tip, self.left_out, target)

    async def uncommitted_work(self, merged: Merged, target: str, snapshots: Collection[str]) -> list[str]:
        """List the files in which a merge would carry the user's uncommitted work after all, or depends on it.

        The work may have its own version of an untracked file, or copied a snapshot's version, as a squash does.
        And a conflict shows the work's side, with what it built on, unless the user has committed that file since.
        """
        if not snapshots:
            return []
        git, found, conflicts = self.git, set[str](), set(map(printable, merged.conflicts))
        listing = await git("rev-list", "--ignore-missing", "--no-walk", "--parents", *snapshots, "--")
        pairs = [(each[1], each[0]) for each in map(str.split, listing.splitlines()) if each[1:]]
        work = await start_of_changes(git, self.root, self.tip, self.upstream, self.left_out), self.tip
        result = target, await git.commit_tree(merged.tree, [], "Merge")
        compared = await differences(git, [work, result, *pairs, *((beneath, target) for beneath, _ in pairs)])
        for beneath, snapshot in pairs:
            drafted, committed = compared[beneath, snapshot], compared[beneath, target]
            drafts = {file: new for file, (_, new) in drafted.items() if new.mode not in (ABSENT, GITLINK)}
            private = {file: new for file, new in drafts.items() if file not in committed}
            blobs = {each.blob for each in private.values()}
            untracked = {file for file in private if drafted[file][0].mode == ABSENT}
            found.update(file for file, (_, new) in compared[work].items() if file in untracked and new.mode != ABSENT)
            for file, (_, new) in compared[result].items():
                if new == private.get(file) or (file in conflicts and new.blob in blobs):
                    found.add(file)
            for file in conflicts & drafts.keys():
                if file in private or await git("status", "--porcelain", "--", f":(literal){drafts[file].path}"):
                    found.add(file)
        return sorted(found)

    async def with_markers(self, merged: Merged, target: str) -> str:
        """Add a note with markers beside each conflict that has none, so that no conflict can pass for resolved."""
        marked, notes = await _files_with_markers(self.git, target, merged.tree), []
        for path in (each for each in merged.conflicts if each not in marked):
            note = _NOTE.format(path=path, target=target, tip=self.tip)
            notes.append(
                Entry("100644", await self.git.with_input(note, "hash-object", "-w", "--stdin"), f"{path}.conflict")
            )
        return await tree_with_entries(self.git, merged.tree, notes) if notes else merged.tree

    async def steps_on(self, target: str) -> list[Step]:
        """Apply the work up to each commit. One that would change nothing, or conflicts, is left to the next."""
        steps, [last] = [], await self.git.trees(target)
        for commit, message in self.commits.items():
            left_out = [each for each in self.left_out if await self.git.is_ancestor(each, commit)]
            tree, conflicts = await self._applied(commit, left_out, target)
            if tree != last and not conflicts:
                steps.append(Step(last := tree, message))
        return steps

    async def _applied(self, commit: str, left_out: list[str], target: str) -> Merged:
        start = await start_of_changes(self.git, self.root, commit, self.upstream, left_out)
        tree, conflicts = await apply_changes(self.git, start, commit, target)
        return Merged(tree, conflicts or await _files_with_markers(self.git, target, tree))


async def _snapshots_in(git: Git, tip: str, besides: list[str]) -> list[str]:
    """List the snapshots in a history. One that a command has amended or rebased has another committer."""
    options = ("-z", "--no-show-signature", "--format=%H%x00%B", f"--committer=<{Git.email}>", "--fixed-strings")
    fields = await git.fields("log", *options, f"--grep={SNAPSHOT_SUBJECT}", tip, "--not", *besides, "--")
    return [
        commit for commit, message in zip(fields[::2], fields[1::2], strict=True) if message.strip() == SNAPSHOT_SUBJECT
    ]


async def _pulled(git: Git, stack: list[Worktree]) -> list[str]:
    """List what the worktrees were rebased on or merged with, except each other. The user may not have fetched it."""
    return [
        commit
        for each, below in zip_longest(stack, stack[1:])
        for commit in each.upstream
        if commit != each.base
        and await git.has_commit(commit)
        and not (below and await git.is_ancestor(commit, below.tip))
    ]


async def _files_with_markers(git: Git, before: str, after: str) -> list[str]:
    """List the files that gain conflict markers. Git's check spares those whose `conflict-marker-size` says so."""
    difference = ("diff-tree", "-r", before, after)
    suspects = await git.fields(*difference, "-z", "--name-only", "--diff-filter=d", "-G^<<<<<<< ")
    return [
        path
        for path in suspects
        if b"leftover conflict marker" in await git.bytes(*difference, "--check", "--", f":(literal){path}", also=2)
    ]


async def require_identity(git: Git) -> None:
    """Refuse to land for a user whom git cannot name."""
    if await git.as_user().maybe("var", "GIT_COMMITTER_IDENT") is None:
        raise WorkflowError(
            Code.LAND_FAILED,
            f"Landed commits are made in your name, and git does not know it in {git.cwd}. "
            "Set `user.name` and `user.email` with `git config --global`.",
        )


async def recommit_as_user(git: Git, commits: Iterable[str], parent: str) -> str:
    """Make commits with the files and messages of those, as the user's own repository would, and return the last.

    Nothing else is taken from a worktree, whose commands could have changed its identity or its signing program.
    """
    git = git.as_user()
    signing = ["--gpg-sign"] if await git.maybe("config", "--bool", "commit.gpgSign") == "true" else []
    for commit in commits:
        message = bytes(await git.bytes("cat-file", "commit", commit)).partition(b"\n\n")[2]
        try:
            parent = await git.with_input(message, "commit-tree", *signing, "-p", parent, f"{commit}^{{tree}}")
        except WorkflowError as error:
            if not signing or error.code != Code.WORKTREE_FAILED:
                raise
            cause = error.failure.message.partition("\n")[2]
            raise WorkflowError(
                Code.LAND_FAILED, f"Git could not sign its commit. Is your key there, and unlocked?\n{cause}"
            ) from None
    return parent

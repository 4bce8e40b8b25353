"""Finds which of a worktree's commits a target has the changes of. Git cannot tell, since a landing squashes them.

A landed commit names the worktree's tip in a trailer. That outlasts an amend, a rebase, a cherry-pick and most
squashes, and goes when the user undoes the landing.
"""

import re
from collections.abc import Container, Iterable, Sequence

from piewf_protocol.events import Worktree
from piewfd.workspaces.git import Git

LANDED_TIP = "Workflow-Commit"
"""The trailer that names the worktree's last commit."""
_TIPS = re.compile(rf"^\s*{LANDED_TIP}: ([0-9a-f]{{40,64}})", re.MULTILINE)
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


def stack_of(worktree: Worktree, others: Iterable[Worktree]) -> list[Worktree]:
    """List a worktree, the one from whose branch it was started, and so on."""
    by_start = {name: each for each in others for name in (each.branch, *(old.branch for old in each.formerly))}
    stack = [worktree]
    while below := by_start.pop(stack[-1].started_from or "", None):
        stack.append(below)
    return stack


async def landed_tips(
    git: Git, worktrees: Iterable[Worktree], base: str, target: str, proposed: Container[str] = ()
) -> set[str]:
    """Return the tips, of any worktree, that have landed on the target since `base` and have not been reverted.

    `proposed` are the URLs of pull requests whose changes the target has, whatever became of their commits.
    """
    landings = [landing for each in worktrees for landing in each.landings]
    tips = {each.tip for each in landings if (each.pull_request or "") in proposed}
    logged = {each.commit: each.tip for each in landings}  # A hook may have removed the trailer.
    since = ("--ignore-missing", target, f"^{base}", "--")
    options = ("-z", "--no-show-signature", "--format=%H%x00%B", f"--grep={LANDED_TIP}: ", "--grep=This reverts commit")
    fields = await git.fields("log", *options, *since)
    messages, reverted = dict(zip(fields[::2], fields[1::2], strict=True)), set[str]()
    for commit in (await git("rev-list", *since)).split() if logged else messages:  # newest first
        if commit not in reverted:
            reverted.update(_REVERTS.findall(messages.get(commit, "")))
            tips.update(_TIPS.findall(messages.get(commit, "")), [logged[commit]] if commit in logged else [])
    return tips


async def landed_commits(
    git: Git, worktree: Worktree, others: Sequence[Worktree], besides: list[str], tips: set[str]
) -> list[str]:
    """List the newest commits of a worktree, leaving out those of `besides`, that landed with one of the `tips`.

    Only commits of its own history count, so what it has never had, or has lost in a rollback, is never reverted. What
    it shares with another worktree counts if they are stacked, or if it has all that the other has landed. Another may
    have merged its commits only to take them out again.
    """
    if not tips:
        return []
    history = set((await git("rev-list", worktree.tip, "--not", *besides, "--")).split())
    stacked = {each.name for each in stack_of(worktree, others)}
    for each in (each for each in others if each.started_from):
        stacked |= {each.name} if worktree.name in (below.name for below in stack_of(each, others)) else set()
    taken = tips & history
    for each in others:
        commits = {commit for landing in each.landings if landing.tip in tips for commit in landing.tips}
        taken |= commits if each.name in stacked else commits & history
    if not taken:
        return []
    rest = await git.fields(
        "rev-list", "--ignore-missing", "--boundary", worktree.tip, "--not", *besides, *taken, "--", separator="\n"
    )
    newest = [each.removeprefix("-") for each in rest if each.startswith("-")] if rest else [worktree.tip]
    return [each for each in newest if each in history]

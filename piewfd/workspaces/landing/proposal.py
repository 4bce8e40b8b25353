"""Proposes a worktree's changes in a pull request: which commit to build on, the push, and the request itself.

All that it needs to know is on the forge, so any step can be repeated after a crash. No push is ever forced.
"""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewfd.workspaces.git import Git
from piewfd.workspaces.landing.forge import Forge, PullRequest, find_forge
from piewfd.workspaces.landing.remotes import Route, find_route

_BEGIN, _END = "<!-- piewf: begin -->", "<!-- piewf: end -->"
_OUR_PART = re.compile(f"{_BEGIN}.*{_END}", re.DOTALL)
_BODY_LENGTH = 65_536  # GitHub's limit. GitLab's is larger.


class Start(NamedTuple):
    """The commit that the changes are to be put on."""

    commit: str
    target: str
    """The tip of the remote's target branch. `commit` is another if the request's branch is there already."""


@dataclass(frozen=True)
class Proposal:
    """One worktree's pull request for one branch, which may not be open yet."""

    route: Route
    forge: Forge
    branch: str
    """The remote branch that it comes from."""
    standing: dict[str, PullRequest]
    """The worktree's open and merged pull requests, by URL. It builds on their changes, even if squashed."""
    opened: PullRequest | None

    @classmethod
    async def find(cls, git: Git, onto: str, worktree_branch: str) -> "Proposal":
        """Look it up, which also shows that the user has a remote, its forge's program and a login."""
        route = await find_route(git, onto)
        forge = await find_forge(route.base.address, route.head.address, git.env)
        # The worktree's own branch has other commits, and the user may push that too.
        stem, standing = "-".join(worktree_branch.rsplit("/", 1)), dict[str, PullRequest]()
        for number in itertools.count(1):
            branch = stem if number == 1 else f"{stem}.{number}"
            earlier = await forge.pull_requests(branch)
            ours = {each.state: each for each in earlier if each.base == route.branch}
            standing |= {each.url: each for each in ours.values() if each.state != "closed"}
            if "open" in ours or not earlier or ours.keys() == {"closed"}:
                break
        return cls(route, forge, branch, standing, ours.get("open"))

    async def start(self) -> Start:
        """Fetch what to build on. That is never the user's own branch, which may have commits that are not pushed."""
        base, name, head = self.route
        if not (target := await base.fetch(name)):
            raise WorkflowError(
                Code.LAND_FAILED,
                f"{base.name} has no branch {name} to open a pull request for. Push it with "
                f"`git push {word(base.name)} {word(name)}`, or land onto another branch.",
            )
        return Start(await head.fetch(self.branch) or target, target)

    async def publish(self, commit: str, title: str, body: str, *, draft: bool) -> str | None:
        """Push the commit, and open or update the pull request. Return its URL, or None if the branch has moved."""
        for each in self.standing.values():
            if each.state == "merged" and each.commit == commit:  # That happened while the daemon was down.
                return each.url
        head = self.route.head
        if not await head.push(commit, self.branch):
            pushed = await head.fetch(self.branch)
            if not (pushed and await head.git.is_ancestor(commit, pushed)):
                return None
        body = f"{_BEGIN}\n{body}\n{_END}"
        if self.opened:
            edited = _OUR_PART.sub(lambda _: body, self.opened.body)  # What people have written around it stays.
            if edited != self.opened.body and len(edited) <= _BODY_LENGTH:
                await self.forge.edit(self.opened.number, edited)
            return self.opened.url
        try:
            return await self.forge.open(self.branch, self.route.branch, title, body, draft=draft)
        except WorkflowError:  # The answer may have been lost, or a killed daemon's request may have come first.
            for each in await self.forge.pull_requests(self.branch):
                if each.state == "open" and each.base == self.route.branch:
                    return each.url
            raise

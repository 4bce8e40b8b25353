"""A pull request as the target of a landing."""

from collections.abc import Sequence
from dataclasses import dataclass

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.engine.live.context import LiveContext
from piewfd.views.pull_request import Exchange, PullRequestText
from piewfd.workspaces.git import Git
from piewfd.workspaces.landing.branch import Taken
from piewfd.workspaces.landing.proposal import Proposal, Start

_PATHS = 1000


class Submission(Message, frozen=True):
    """What a pull request is opened with."""

    message: str = ""
    """What the changes are for. Its first line is the title."""
    check: str | None = None
    draft: bool = False


@dataclass(frozen=True)
class PullRequestTarget:
    """A `Target` that is the remote branch of a worktree's pull request, as it was when it was looked up."""

    context: LiveContext
    worktree: Worktree
    onto: str
    git: Git
    proposal: Proposal
    start: Start
    submission: Submission

    @classmethod
    async def find(
        cls,
        context: LiveContext,
        name: str,
        onto: str,
        submission: Submission = Submission(),  # noqa: B008 - it is immutable
    ) -> "PullRequestTarget":
        """Look it up on the forge, and fetch what it builds on."""
        created, worktree = context.state.created, context.state.worktrees[name]
        if created.sandbox.provider != "local" and not created.lands:
            problem = "A sandboxed run cannot open a pull request: the push has your logins and runs your hooks."
            raise WorkflowError(Code.LAND_FAILED, problem)
        git = (await context.worktrees.origin_of(name)).git
        proposal = await Proposal.find(git, onto, worktree.branch)
        return cls(context, worktree, onto, git, proposal, await proposal.start(), submission)

    @property
    def is_pushed(self) -> bool:
        """Whether an earlier landing has pushed its branch."""
        return self.start.commit != self.start.target

    async def tip(self) -> str:
        return self.start.commit

    async def require_clear(self, tip: str, commit: str, conflicts: Sequence[str] = ()) -> None:
        """Refuse work that conflicts because it builds on unpushed commits, which mending it would publish."""
        git, branch = self.git, self.proposal.route.branch
        if conflicts and (own := await git.maybe("merge-base", f"refs/heads/{self.onto}", self.worktree.latest)):
            paths = [f":(literal){each}" for each in conflicts[:_PATHS]]
            if unpushed := await git("rev-list", "-1", "--abbrev-commit", own, f"^{tip}", "--", *paths):
                cause = f"It builds on your commit {unpushed}, which the remote's {branch} lacks. Push that first."
                raise WorkflowError(Code.LAND_BLOCKED, cause)

    async def take(self, parent: str, commit: str, *, is_repeat: bool) -> Taken | None:
        if not await self.git.is_ancestor(parent, self.start.commit):  # It was merged or rewritten meanwhile.
            return None
        title, body = await self._texts(commit)
        url = await self.proposal.publish(commit, title, body, draft=self.submission.draft)
        return Taken(url) if url else None

    async def _texts(self, commit: str) -> tuple[str, str]:
        context, submission = self.context, self.submission
        run = await context.other_run(context.state.created.lands or context.run_id)
        text = PullRequestText(run.state, self.worktree, context.state, context.env)
        exchanges = []
        for agent in text.quoted_agents():
            assert agent.value
            request = await run.journal.read(agent.request.request, dict[str, Json])
            exchanges.append(Exchange(agent.title, request["subject"], await run.journal.unpack(agent.value)))
        base = await self.git("merge-base", self.start.target, commit)
        files = await self.git.fields("diff-tree", "-r", "-z", "--name-only", "--find-renames", base, commit)
        return text.title(submission.message), text.body(exchanges, files, submission.check)

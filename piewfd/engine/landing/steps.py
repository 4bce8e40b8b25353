"""The steps of a landing that use the user's repository. Each is an operation, so a recovery sees what it saw.

A step's subject is the name of the worktree that is landing.
"""

from contextlib import nullcontext

import msgspec
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationStarted, Worktree, WorktreeLanded
from piewf_protocol.landing import Landed
from piewfd.engine.landing.commit_message import cleaned, commit_message
from piewfd.engine.landing.pull_request import PullRequestTarget, Submission
from piewfd.engine.live.context import LiveContext
from piewfd.operations.handler import Handler
from piewfd.system.files import name_list, printable
from piewfd.workspaces.changes import REBASED
from piewfd.workspaces.landing.applying import OwnWork, Step, recommit_as_user, require_identity
from piewfd.workspaces.landing.branch import LocalBranch, Target
from piewfd.workspaces.landing.landed import landed_tips


class Apply(Message, frozen=True):
    worktree: str
    onto: str
    message: str | None
    with_steps: bool
    target: str | None = None
    """The commit to apply the changes to, if not the target's present tip."""
    pr: bool = False


class Applied(Message, frozen=True):
    """A worktree's changes on top of the target."""

    tip: str
    """The worktree's last commit."""
    target: str
    commit: str | None
    """It has the files that would land, with markers if there are `conflicts`. None if the target has them all."""
    steps: list[Step] = []
    """The commits to make."""
    conflicts: list[str] = []
    message: str = ""
    """What the changes are for."""
    earlier: list[str] = []
    """As in `Landed`."""
    overtaken_by: str | None = None
    """The short ID of a run that has added work which the run being landed lacks. Nothing is applied then."""


class ApplyHandler(Handler[Apply, LiveContext]):
    """Applies a worktree's own changes to the target's tip, and moves nothing."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> Apply:
        return msgspec.convert({**options, "worktree": subject}, Apply)

    async def run(self) -> Applied:
        worktree = _unless_discarded(self.context, self.request.worktree)
        earlier, overtaken_by = await self._other_tips(worktree)
        if overtaken_by:
            return Applied(worktree.tip, worktree.tip, None, overtaken_by=overtaken_by)
        return replace(await self._apply(replace(worktree, tip=worktree.latest)), earlier=earlier)

    async def _other_tips(self, worktree: Worktree) -> tuple[list[str], str | None]:
        """List the tips that other runs know and this one includes, and name a run whose work it should not take."""
        name, git = worktree.name, (await self.context.worktrees.origin_of(worktree.name)).git
        lent = worktree.lent_at if self.context.state.created.lands else None
        included = [*(worktree.landed.tips if worktree.landed else ()), *filter(None, [lent]), worktree.tip]
        for run in (each.state for each in (await self.context.sharers_of(name)).of(name)):
            tip, landed = run.worktrees[name].tip, run.worktrees[name].landed
            if tip == lent or not await git.is_ancestor(tip, worktree.tip):
                continue
            is_later = lent and (tip == worktree.tip or not await git.is_ancestor(tip, lent))
            if is_later and not run.created.lands and not (landed and lent in landed.tips):
                return [], run.short_id
            included.append(tip)
        return [each for each in dict.fromkeys(included) if each != worktree.latest], None

    async def _apply(self, worktree: Worktree) -> Applied:
        context, request, worktrees = self.context, self.request, self.context.state.worktrees
        origin = await context.worktrees.origin_of(worktree.name)
        pull = await PullRequestTarget.find(context, worktree.name, request.onto) if request.pr else None
        git, target = origin.git, pull or LocalBranch(origin, request.onto)
        tip = request.target or await target.tip()
        has_landed = (
            worktree.landed and not pull and worktree.tip in await landed_tips(git, [worktree], worktree.base, tip)
        )
        if has_landed or worktree.tip == worktree.base:
            return Applied(worktree.tip, tip, None)
        if worktree.dropped and not await git.has_commit(worktree.tip):
            raise WorkflowError(Code.LAND_FAILED, "It was dropped, and git has since pruned its commits.")
        proposed = pull.proposal.standing if pull else ()
        work = await OwnWork.read(git, worktree, list(worktrees.values()), request.onto, tip, proposed)
        tree, conflicts = merged = await work.applied_to(tip)
        is_there = [tree] == await git.trees(tip) and not conflicts
        if is_there and not (pull and pull.is_pushed):
            return Applied(worktree.tip, tip, None)
        await require_identity(git)
        run = await context.other_run(context.state.created.lands or context.run_id)
        message = request.message or await commit_message(run, worktree, work, context.env)
        if is_there:  # What was pushed may still lack its pull request.
            return Applied(worktree.tip, tip, tip, message=message)
        snapshots = {each.base for each in worktrees.values() if each.snapshot}
        if files := await work.uncommitted_work(merged, tip, snapshots):
            cause = f"It builds on your uncommitted work in {name_list(files)}, which never lands. Commit that first."
            raise WorkflowError(Code.LAND_BLOCKED, cause)
        steps = await work.steps_on(tip) if request.with_steps else []
        steps = [each._replace(message=cleaned(each.message, context.env)) for each in steps]
        if not steps or steps[-1].tree != tree:
            steps.append(Step(await work.with_markers(merged, tip) if conflicts else tree, message))
        commit = tip
        for step in steps:
            commit = await git.commit_tree(step.tree, [commit], f"{step.message.rstrip()}\n\n{REBASED}: {tip}")
        await target.require_clear(tip, commit, conflicts)
        return Applied(worktree.tip, tip, commit, steps, list(map(printable, conflicts)), message)


class Sign(Message, frozen=True):
    worktree: str
    commits: list[str]
    parent: str


class SignHandler(Handler[Sign, LiveContext]):
    """Makes the commits that will land, in the user's name and with their signature, and returns the last."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> Sign:
        return msgspec.convert({**options, "worktree": subject}, Sign)

    async def run(self) -> str:
        origin = await self.context.worktrees.origin_of(self.request.worktree)
        return await recommit_as_user(origin.git, self.request.commits, self.request.parent)


class Inspect(Message, frozen=True):
    scratch: str
    parent: str


class InspectHandler(Handler[Inspect, LiveContext]):
    """Lists the files that a commit changes and its check has then edited. The subject is the scratch worktree."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> Inspect:
        return msgspec.convert({**options, "scratch": subject}, Inspect)

    async def run(self) -> list[str]:
        return await self.context.worktrees.edited_again(self.request.scratch, since=self.request.parent)


class Advance(Message, frozen=True):
    worktree: str
    parent: str
    landed: Landed
    pr: Submission | None = None


class AdvanceHandler(Handler[Advance, LiveContext]):
    """Gives the target a checked commit. Returns where that has landed, or null if the target has moved meanwhile."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> Advance:
        return msgspec.convert({**options, "worktree": subject}, Advance)

    async def run(self) -> Landed | None:
        context, request, landed = self.context, self.request, self.request.landed
        assert landed.commit
        if not context.operation.starts:
            _unless_discarded(context, request.worktree)
        target: Target = LocalBranch(await context.worktrees.origin_of(request.worktree), landed.onto)
        if request.pr:
            target = await PullRequestTarget.find(context, request.worktree, landed.onto, request.pr)
        context.emit(OperationStarted(path=context.path))
        await context.flush()
        # A stop must not come between the branch's move and its record. A push may be slow, and is found again.
        with nullcontext() if request.pr else context.shielded():
            if taken := await target.take(request.parent, landed.commit, is_repeat=context.operation.starts > 1):
                landed = replace(landed, pull_request=taken.pull_request)
                context.emit(WorktreeLanded(name=request.worktree, landed=landed))
        await checkpoint()
        return landed if taken else None


def _unless_discarded(context: LiveContext, name: str) -> Worktree:
    """Return a worktree, unless a person has dropped its changes, which they may do while `piewfctl land` runs."""
    worktree = context.state.worktrees[name]
    if context.state.created.lands and worktree.dropped and not worktree.landed and worktree.tip != worktree.base:
        raise WorkflowError(Code.LAND_FAILED, "It was dropped.")
    return worktree

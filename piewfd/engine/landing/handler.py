"""Handles `land(name, options)`: commits a worktree's changes on the target's tip, checks them, and moves the target.

Every step is a child operation, and the next follows from the outcomes of those before it. So after a crash the
handler starts from the top, is given the logged outcomes, and goes on where it was.
"""

import shlex
from pathlib import Path
from typing import Annotated, NamedTuple

import anyio
import msgspec
from msgspec import Meta

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import (
    CallPolicy,
    FunctionStarted,
    RunConfig,
    WorktreeCheckFailed,
    WorktreeLanded,
    WorktreeLocation,
)
from piewf_protocol.landing import Landed, LastCommand
from piewf_protocol.scope import Frame
from piewfd.engine.landing import refusals
from piewfd.engine.landing.commit_message import with_trailers
from piewfd.engine.landing.pull_request import Submission
from piewfd.engine.landing.refusals import Refusal
from piewfd.engine.landing.steps import AdvanceHandler, Applied, ApplyHandler, InspectHandler, SignHandler
from piewfd.engine.live.context import LiveContext
from piewfd.operations.handler import Handler, Handlers
from piewfd.settings.files import project_file
from piewfd.settings.options import bad_option, read_options
from piewfd.system.files import name_list
from piewfd.views.worktrees import default_target

_TRIES = 10
"""How often the target may move under one landing."""
_MENDS = 2
_MEND_TURNS = 50
_MESSAGE_LENGTH = 30_000
_COMMIT = Path(__file__).with_name("commit.sh").read_text("utf-8")
_BAD_MESSAGE = 65
"""Its exit code when a hook refuses the message."""

# What the children did is of no use to a retry, which meets another target. What they mended stays in the worktree.
_POLICY = CallPolicy(reuse="never", local=True)

_Words = Annotated[str, Meta(pattern=r"\S")]


class LandOptions(Message, frozen=True, forbid_unknown_fields=True):
    onto: _Words | None = None
    check: _Words | None = None
    resolve: bool = False
    keep_commits: bool = False
    message: _Words | None = None
    pr: bool = False
    draft: bool = False


class LandRequest(NamedTuple):
    name: str
    options: LandOptions


class LandHandler(Handler[LandRequest, LiveContext]):
    """Lands one worktree, and returns `{name, landed, onto, commit}`. If it does not land, the operation fails."""

    pool = None

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> LandRequest:
        given = read_options("land", options, LandOptions)
        if any("\0" in (each or "") for each in (given.onto, given.check, given.message)):
            raise bad_option("land", "no option can hold a NUL character")
        if len(given.message or "") > _MESSAGE_LENGTH:
            raise bad_option("land", f"`message` is limited to {_MESSAGE_LENGTH:,} characters")
        if given.message and given.keep_commits:
            raise bad_option("land", "`message` is for one commit, so it cannot go with `keepCommits`")
        if given.draft and not given.pr:
            raise bad_option("land", "`draft` is for a pull request, so it needs `pr`")
        return LandRequest(subject, given)

    async def simulate(self) -> Json:
        self.context.emit(FunctionStarted(path=self.context.path))
        return {"name": self.request.name, **self.placeholder(None)}

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return {"landed": True, "onto": None, "commit": None}

    async def run(self) -> Json:
        context, (name, options) = self.context, self.request
        if name not in context.state.worktrees or context.state.worktrees[name].scratch:
            known = [each.name for each in context.state.worktrees.values() if not each.scratch]
            has = f"It has: {name_list(known)}." if known else "Await withWorktree() first."
            raise WorkflowError(Code.INVALID_METADATA, f"The run has no worktree {name!r} to land. {has}")
        if (onto := options.onto or default_target(context.state, name)) is None:
            raise WorkflowError(
                Code.LAND_FAILED, f"@{name} was made on no branch, so name one with `--onto` (`onto` in a script)."
            )
        try:
            landed = await _Landing(context, name, onto, options).run()
        except WorkflowError as error:
            await context.children.cancel()
            raise refusals.explained(error, context.state, name, msgspec.to_builtins(options), onto) from None
        await context.children.cancel()
        result = {"name": name, "landed": True, "onto": landed.onto, "commit": landed.commit}
        return result | ({"pullRequest": landed.pull_request} if landed.pull_request else {})


class _Landing:
    """The steps that land one worktree."""

    def __init__(self, context: LiveContext, name: str, onto: str, options: LandOptions) -> None:
        self._context, self._state, self._calls = context, context.state, context.child_calls(_POLICY)
        self._name, self._onto, self._options = name, onto, options
        self._check = options.check or (context.config.settings.land_check or "").strip() or None
        self._mended: list[Refusal] = []

    async def run(self) -> Landed:
        """Land the worktree. Other landings on the branch wait, except while an agent mends this one."""
        context = self._context
        if not self._check:
            await refuse_ignored_check(context.config, context.launch_folder)
        origin = await context.worktrees.origin_of(self._name)
        queue = origin.landing_lock(self._state.worktrees[self._name].branch if self._options.pr else self._onto)
        if queue.locked() and self._state.created.lands:
            context.warn("Another landing has its turn, so this one waits. `piewfctl list` shows it.")
        mended = self._mended
        while True:
            try:
                async with queue:
                    if not mended:
                        context.emit(FunctionStarted(path=context.path))
                        await self._take_in()
                    landed = await self._land()
                break
            except Refusal as refusal:
                if mended and refusal.applied.steps[-1].tree == mended[-1].applied.steps[-1].tree:
                    await self._reset(self._name, mended[-1].applied.tip, "Undo the rebase")
                    raise refusals.unmended(mended[-1], "changed nothing") from None
                if len(mended) == (_MENDS if self._options.resolve else 0):
                    raise
                await self._mend(refusal)
        await self._finish(landed)
        return landed

    async def _take_in(self) -> None:
        """Take in what a person has committed in the worktree, or to its branch."""
        if not self._state.worktrees[self._name].dropped:
            if not self._calls.is_replaying:
                await self._require_idle()
            await self._ask("commit", self._name, within=self._name)

    async def _require_idle(self) -> None:
        """Refuse work that is not finished. What a person has left uncommitted after the run, no diff has shown."""
        context, name = self._context, self._name
        if busy := [each for each in self._state.unsettled.values() if each.worktree == name and each.is_work]:
            raise WorkflowError(Code.LAND_FAILED, f"`{busy[0].title}` is still at work in it. Await that first.")
        if runs := (await context.sharers_of(name)).others_at_work(name):
            raise WorkflowError(Code.LAND_BLOCKED, f"The run {runs[0]} is at work in it. Wait for that.")
        if self._state.created.lands and (files := await context.worktrees.uncommitted_files(name)):
            cause = f"It has uncommitted edits: {name_list(files)}. Commit, remove or ignore them, in"
            raise WorkflowError(Code.LAND_BLOCKED, f"{cause} {self._state.worktrees[name].root}")

    async def _land(self) -> Landed:
        for _ in range(_TRIES):
            applied = await self._apply(with_steps=self._options.keep_commits)
            if applied.overtaken_by:
                raise refusals.Overtaken(applied.overtaken_by)
            if applied.conflicts:
                raise refusals.conflict(applied, self._onto)
            before_mending = [tip for each in self._mended for tip in (*each.applied.earlier, each.applied.tip)]
            earlier = [*dict.fromkeys([*before_mending, *applied.earlier])]
            if applied.commit is None:
                return Landed(applied.tip, self._onto, None, earlier=earlier)
            landed = Landed(
                applied.tip, self._onto, await self._commit_and_check(applied), self._check, earlier=earlier
            )
            pr = Submission(applied.message, self._check, self._options.draft) if self._options.pr else None
            if taken := await self._ask("advance", self._name, parent=applied.target, landed=landed, pr=pr):
                return msgspec.convert(taken, Landed)
        raise WorkflowError(Code.LAND_BLOCKED, f"{self._onto} moved during each of {_TRIES} checks. Wait for a lull.")

    async def _apply(self, *, with_steps: bool, target: str | None = None) -> Applied:
        options: dict[str, Json] = {"onto": self._onto, "message": self._options.message, "pr": self._options.pr}
        applied = await self._ask("apply", self._name, withSteps=with_steps, target=target, **options)
        return msgspec.convert(applied, Applied)

    async def _commit_and_check(self, applied: Applied) -> str:
        """Make the commits in a scratch worktree, and return the last if the check passes on it.

        The commit comes first, since a hook may change the files.
        """
        assert applied.commit
        scratch, steps = f"land-{self._name}-{applied.commit[:7]}", self._state.worktrees[self._name].preparation
        policy = self._context.spec.policy(self._state.created)
        steps = list(policy.prepare_steps) if self._name == policy.prepared_worktree else steps
        try:
            await self._ask("worktree", scratch, within=scratch, base=applied.commit, scratch=True, preparation=steps)
            commit = await self._commit(applied, scratch) if applied.steps else applied.commit
            if self._check:
                if (checked := await self._shell(self._check, scratch))["exitCode"] != 0:
                    await self._log_failed_check()
                    raise refusals.failed_check(applied, self._onto, self._check, checked)
                if edited := await self._ask("inspect", scratch, parent=applied.target):
                    raise refusals.editing_check(applied, self._check, edited)
        except WorkflowError:
            await self._drop_scratch(scratch)
            raise
        await self._drop_scratch(scratch)
        return commit

    async def _commit(self, applied: Applied, scratch: str) -> str:
        commits, run_id = [applied.target], self._state.created.lands or self._state.run_id
        for number, (tree, message) in enumerate(applied.steps, 1):
            whole = with_trailers(
                message[:_MESSAGE_LENGTH], run_id, applied.tip if number == len(applied.steps) else None
            )
            command = _commit_command(tree=tree, parent=commits[-1], message=whole, bad_message=_BAD_MESSAGE)
            made = await self._shell(command, scratch, label="git commit")
            if made["exitCode"] == _BAD_MESSAGE:
                raise refusals.RefusedMessage(message, made)
            if made["exitCode"] != 0:
                raise refusals.refused_commit(applied, made)
            commit, *left_over = made["stdout"].splitlines()
            commits.append(commit)
        if self._check and left_over:  # The check must see only what lands.
            await self._reset(scratch, commits[-1], "Undo the hooks' unstaged edits")
        signed: str = await self._ask("sign", self._name, commits=commits[1:], parent=applied.target)
        return signed

    async def _log_failed_check(self) -> None:
        """Tell the runs that share the worktree, so that none lands it unchecked or shows it as passing."""
        if (check := self._calls.last) and not self._calls.is_replaying:
            failure = LastCommand(check.title, check.exit_code)
            await self._context.log_in_all_runs(WorktreeCheckFailed(name=self._name, check=failure))

    async def _drop_scratch(self, scratch: str) -> None:
        if scratch in self._state.worktrees:
            await self._context.drop_worktree(scratch, force=True)

    async def _mend(self, refusal: Refusal) -> None:
        """Rebase the worktree itself on the target, and have an agent mend it there, where its work is kept."""
        await self._take_in()
        applied = await self._apply(with_steps=True, target=refusal.applied.target)
        if applied.tip != refusal.applied.tip or not applied.commit:
            raise WorkflowError(Code.LAND_BLOCKED, "It has changed during the check.")
        self._mended.append(refusal)
        await self._reset(self._name, applied.commit, f"Rebase on {self._onto}")
        task = refusals.mending_prompt(refusal, self._onto, self._check)
        try:
            await self._ask("agent", task, within=self._name, label=f"resolve {self._name}", maxTurns=_MEND_TURNS)
        except WorkflowError as error:
            await self._reset(self._name, applied.tip, "Undo the rebase")
            raise refusals.unmended(refusal, f"failed, with {error}") from None

    async def _finish(self, landed: Landed) -> None:
        """Tell the runs that share the worktree, and drop it unless it is in use or holds something else."""
        worktree = self._state.worktrees[self._name]
        if landed.commit or not (worktree.landed or worktree.tip == worktree.base):
            await self._context.log_in_all_runs(WorktreeLanded(name=self._name, landed=landed))
        frame = Frame("worktree", self._name)
        is_open = any(count and frame in scope for scope, count in self._state.open_scopes.items())
        if is_open or worktree.tip != landed.tip:
            return
        if kept := await self._context.drop_worktree(self._name):
            self._context.warn(refusals.kept_warning(self._state, self._name, kept))

    async def _reset(self, worktree: str, commit: str, label: str) -> None:
        if (result := await self._shell(f"git reset --quiet --keep {commit}", worktree, label=label))["exitCode"] != 0:
            raise WorkflowError(Code.LAND_FAILED, f"`git reset` failed in {worktree!r}.\n{result['stderr']}")

    async def _shell(self, command: str, worktree: str, **options: Json) -> Json:
        return await self._ask("shell", command, within=worktree, **options)

    async def _ask(self, kind: str, subject: str, *, within: str | None = None, **options: Json) -> Json:
        frames = () if within is None else (Frame("worktree", within),)
        return await self._calls.ask(kind, subject, msgspec.to_builtins(options), frames)


async def refuse_ignored_check(config: RunConfig, cwd: str) -> None:
    """Refuse to land unchecked only because the project, whose settings have a check, is not trusted."""
    file = anyio.Path(project_file(cwd))
    is_ignored = config.trusted is False and config.choices.trusted is None and await file.is_file()
    if is_ignored and b'"landCheck"' in await file.read_bytes():
        raise WorkflowError(
            Code.LAND_FAILED,
            f"{file} has a `landCheck`, but Pi does not trust the project. Add `--approve` to run that check, "
            "`--no-approve` to land without it, or give a check.",
        )


def _commit_command(**variables: str | int) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items()) + _COMMIT


LANDING_HANDLERS: Handlers = {
    "land": LandHandler,
    "apply": ApplyHandler,
    "sign": SignHandler,
    "inspect": InspectHandler,
    "advance": AdvanceHandler,
}
"""What a language adds to its own handlers, so that its programs can land."""

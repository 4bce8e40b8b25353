"""A run's worktrees. Files follow the log: each operation's edits are committed before its outcome is logged."""

import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint
from msgspec import convert
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import (
    OperationRequested,
    Rollback,
    Worktree,
    WorktreeCreated,
    WorktreeSetUp,
)
from piewf_protocol.graph import Command
from piewf_protocol.scope import SANDBOX_READY
from piewfd.operations.job import Job, Site
from piewfd.operations.marks import git_mark_of
from piewfd.operations.shell.command import run_logged
from piewfd.operations.shell.options import ShellOptions
from piewfd.operations.worktree.commits import adopt, commit_edits
from piewfd.operations.worktree.copies import furnish
from piewfd.operations.worktree.merging import bring_in, land
from piewfd.operations.worktree.rollback import roll_back
from piewfd.operations.worktree.snapshot import snapshot
from piewfd.store.layout import WORKTREES
from piewfd.system.files import make_folder
from piewfd.system.locks import Locks
from piewfd.system.processes import MARK, sweep
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import branch_prefix, slug


class Worktrees:
    def __init__(self, site: Site, locks: Locks) -> None:
        """`locks` is shared by all runs, as repositories are."""
        self._site = site
        self._locks = locks

    @property
    def _git(self) -> Git:
        return Git(self._site.state.created.cwd, {**self._site.env, MARK: git_mark_of(self._site.state)})

    async def _git_in(self, root: str, branch: str) -> Git:
        return self._git.in_worktree(root).within(await self._site.confinement.of_git(root, branch))

    async def open(self, job: Job) -> Json:
        async with self._opened(job.subject, job.options) as worktree:
            if not worktree.ready and worktree.preparation:
                await furnish(await self._git_in(worktree.root, worktree.branch), job, worktree)
            elif not worktree.ready:
                await self._set_up(job)
        return {"path": worktree.root, "branch": worktree.branch}

    @asynccontextmanager
    async def _opened(self, name: str, options: dict[str, Json]) -> AsyncIterator[Worktree]:
        state, root = self._site.state, self._site.journal.directory / WORKTREES / slug(name)
        async with self._locks.on(str(root)):
            if name not in state.worktrees:
                await self._site.journal.durable()
                with self._site.grace.to_finish():  # a branch that is made is logged, so that none goes astray
                    self._site.journal.append(await self._create(name, root, options))
                await checkpoint()
            await require_present(state.worktrees[name])
            yield state.worktrees[name]

    async def _set_up(self, job: Job) -> None:
        state = self._site.state
        if command := state.footing.settings.worktree_setup:
            result = await run_logged(job, command, ShellOptions(env={"PIEWF_PROJECT": state.created.cwd}))
            if result["exitCode"] != 0:
                said = "\n".join((result["stderr"] or result["stdout"])[-2000:].splitlines()[-10:])
                raise WorkflowError(
                    Code.WORKTREE_FAILED,
                    f"The `worktreeSetup` command in {state.footing.settings.sources['worktreeSetup']} exited with "
                    f"{result['exitCode']}. Fix it, and retry the run.\n{said}".rstrip(),
                )
        self._site.journal.append(WorktreeSetUp(name=job.subject))

    async def make_copies(self) -> None:
        """A fork's first deed. It comes before any outcome is handed over, so that their order is as it was."""
        if not (copies := [each for each in self._site.state.worktrees.values() if not each.checked_out]):
            return
        await sweep(git_mark_of(self._site.state).__eq__)  # a git that outlived a killed daemon may be at it still
        repository, _ = await self._locate()
        for copy in copies:
            await self._remove_locks(self._git, [f"refs/heads/{copy.branch}"])
            with self._site.grace.to_finish():
                await self._check_out(repository, Path(copy.root), copy.branch, copy.tip, copy.cwd)
                self._site.journal.append(WorktreeCreated(worktree=replace(copy, checked_out=True)))
            await checkpoint()

    async def furnish_copy(self, job: Job) -> None:
        """Only once there is work for it, since most of a late fork's copies are done with."""
        worktrees, name = self._site.state.worktrees, job.operation.worktree
        if (
            job.operation.request.scope[-1:] == (SANDBOX_READY,)
            and not self._site.state.footing.settings.worktree_setup
        ):
            return  # the prepare steps come after that hook, and may need it
        if name and not job.operation.is_bookkeeping and worktrees[name].formerly and not worktrees[name].ready:
            async with self._holding(name) as git:
                if not worktrees[name].ready:
                    await furnish(git, job, worktrees[name])

    async def roll_back(self, rollback: Rollback) -> None:
        worktree = self._site.state.worktrees[rollback.worktree]
        await self._site.journal.durable()
        with self._site.grace.to_finish():
            async with self._locks.on(worktree.root):
                git = await self._git_in(worktree.root, worktree.branch)
                self._site.journal.append(await roll_back(git, worktree, rollback))
        await checkpoint()

    async def unlock(self) -> None:
        """Remove the lock files of a git that was killed with the daemon. Call it before any operation starts."""
        state = self._site.state
        in_use = {operation.worktree for operation in state.unsettled.values() if operation.worktree}
        in_use |= {each.trip.dispatch.worktree for each in state.unsettled.values() if each.trip}
        for name in in_use | state.rollbacks.keys():
            worktree = state.worktrees.get(name)
            files = (
                ["index", "HEAD", f"refs/heads/{worktree.branch}"] if worktree else [f"refs/heads/{self._branch(name)}"]
            )
            await self._remove_locks(self._git.in_worktree(worktree.root) if worktree else self._git, files)

    async def _remove_locks(self, git: Git, files: list[str]) -> None:
        asked = (word for file in files for word in ("--git-path", f"{file}.lock"))
        for path in (await git.maybe("rev-parse", "--path-format=absolute", *asked) or "").splitlines():
            await anyio.Path(path).unlink(missing_ok=True)

    def _branch(self, name: str) -> str:
        return f"{branch_prefix(self._site.state.run_id)}/{slug(name)}"

    async def _create(self, name: str, root: Path, options: dict[str, Json]) -> WorktreeCreated:
        """Only a graph gives options."""
        git, branch, state = self._git, self._branch(name), self._site.state
        repository, prefix = await self._locate()
        base = options.get("base") or await self._snapshot(repository, prefix)
        await self._check_out(repository, root, branch, base, str(root / prefix))
        return WorktreeCreated(
            worktree=Worktree(
                name=name,
                owner=state.run_id,
                root=str(root),
                cwd=str(root / prefix),
                branch=branch,
                base=base,
                tip=base,
                snapshot="base" not in options and base != await git.maybe("rev-parse", "HEAD"),
                ready=not (state.footing.settings.worktree_setup or options.get("preparation")),
                preparation=convert(options.get("preparation", []), list[Command]),
                excluded=options.get("excluded", []),
                author_name=options.get("authorName"),
                author_email=options.get("authorEmail"),
            )
        )

    async def _snapshot(self, repository: str, prefix: str) -> str:
        created, walls = self._site.state.created, await self._site.confinement.of_snapshot(repository)
        # A repository that has appeared in the launch folder could have any folder for its objects.
        if walls and not (created.checkout and Path(created.checkout.root, prefix) == Path(created.cwd)):
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                "In the sandbox, a worktree can only be of a repository that had a commit when the run was launched. "
                "Commit something, and launch it again.",
            )
        return await snapshot(self._git.within(walls), "Snapshot the uncommitted work of the launch folder")

    async def _check_out(self, repository: str, root: Path, branch: str, commit: str, cwd: str) -> None:
        try:
            await self._add(repository, root, branch, commit)
        except WorkflowError:  # what a crash left half made is in the way the first time, and gone the second
            await self._add(repository, root, branch, commit)
        await anyio.Path(cwd).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder

    async def _add(self, repository: str, root: Path, branch: str, base: str) -> None:
        """If it fails, it leaves neither a worktree nor a branch of that name."""
        git = self._git
        await anyio.to_thread.run_sync(_clear, root)
        try:
            # Git can trip over another half-registered worktree, but the slow part, the files, needs no lock.
            async with self._locks.on(repository):
                await git("worktree", "add", "--no-checkout", "-b", branch, str(root), base)
            await (await self._git_in(str(root), branch))("reset", "--hard", "--quiet", "--no-recurse-submodules")
        except WorkflowError:
            async with self._locks.on(repository):
                await git.maybe("worktree", "remove", "--force", "--force", str(root))
                await git.maybe("branch", "--delete", "--force", branch)
            raise

    async def _locate(self) -> tuple[str, str]:
        """The repository's shared folder, and the launch folder's place in its checkout."""
        try:
            answer = await self._git("rev-parse", "--path-format=absolute", "--git-common-dir", "--show-prefix")
        except WorkflowError as error:
            if "not a git repository" not in error.failure.message:
                raise
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"withWorktree() needs a git repository, and {self._git.cwd} is not in one. "
                "Run `git init` there, or launch the workflow from your project.",
            ) from None
        repository, _, prefix = answer.partition("\n")
        return repository, prefix

    async def commit_before(self, job: Job) -> None:
        """Edits that no operation made, such as a person's fixes, must not pass for the next one's."""
        state, name = self._site.state, job.operation.worktree
        if name is None or job.operation.is_bookkeeping or job.operation.starts:
            return
        if not any(state.operations[path].worktree == name for path in state.running):
            parent = state.parent_agent(job.operation.request)  # it waits, and so does not count as running
            await self._commit(name, parent.request if parent else None)

    async def commit_after(self, job: Job) -> None:
        if job.operation.worktree is not None:
            await self._commit(job.operation.worktree, job.operation.request)

    async def checkpoint(self, job: Job, *, even_if_empty: bool) -> str:
        """Gives the commit that a graph's stage ends on."""
        name = job.operation.worktree
        assert name
        await self._commit(name, job.operation.request, even_if_empty=even_if_empty and not job.operation.commits)
        return self._site.state.worktrees[name].tip

    async def take(self, job: Job, commit: str) -> None:
        """Make the worktree's files those of another's commit."""
        name = job.operation.worktree
        assert name
        await self._commit(name, None)
        async with self._holding(name) as git:
            await adopt(git, commit)
        await self._commit(name, job.operation.request)

    async def export(self, name: str, *, follows_launch_folder: bool) -> str:
        """Gives a commit of the worktree's files, for work elsewhere. It is made if need be, and not set up."""
        async with self._opened(name, {}):
            pass
        async with self._holding(name) as git:
            await commit_edits(git, self._site, self._site.state.worktrees[name], None, even_if_empty=False)
            if follows_launch_folder:
                await bring_in(self._git, git, self._site, self._site.state.worktrees[name])
            return self._site.state.worktrees[name].tip

    async def receive(self, job: Job, name: str, commit: str) -> None:
        """Merge what the operation has done elsewhere. To do so twice changes nothing."""
        await require_present(self._site.state.worktrees[name])
        async with self._holding(name) as git:
            await land(git, job, name, commit)

    async def _commit(self, name: str, author: OperationRequested | None, *, even_if_empty: bool = False) -> None:
        async with self._holding(name) as git:
            await commit_edits(git, self._site, self._site.state.worktrees[name], author, even_if_empty)

    @asynccontextmanager
    async def _holding(self, name: str) -> AsyncIterator[Git]:
        worktree = self._site.state.worktrees[name]
        async with self._locks.on(worktree.root):
            git = await self._git_in(worktree.root, worktree.branch)
            yield git.signed(worktree.author_name, worktree.author_email)


async def require_present(worktree: Worktree) -> None:
    if not await anyio.Path(worktree.root, ".git").exists():
        restore = shlex.join(["git", "worktree", "add", "--force", worktree.root, worktree.branch])
        raise WorkflowError(
            Code.WORKTREE_FAILED,
            f"The worktree {worktree.name!r} is gone. To restore it: {restore}\n"
            f"If its branch is gone too, first: git branch {worktree.branch} {worktree.tip[:12]}",
        )


def _clear(root: Path) -> None:
    """A crash may have left half a worktree. It was never logged, so nothing has run in it."""
    shutil.rmtree(root, ignore_errors=True)
    make_folder(root.parent)

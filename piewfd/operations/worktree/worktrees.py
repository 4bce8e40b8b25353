"""A run's worktrees. Files follow the log: each operation's edits are committed before its outcome is logged."""

import shutil
from pathlib import Path

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import WorktreeCommitted, WorktreeCreated
from piewfd.operations.job import Job, Site
from piewfd.operations.worktree.git import Git, slug
from piewfd.operations.worktree.snapshot import snapshot
from piewfd.store.layout import WORKTREES
from piewfd.system.files import make_folder
from piewfd.system.locks import Locks
from piewfd.views.state import Worktree

_COMMIT_TRIES = 3


class Worktrees:
    def __init__(self, site: Site, locks: Locks) -> None:
        """`locks` is shared by all runs, as repositories are."""
        self._site = site
        self._locks = locks
        self._git = Git(site.state.created.cwd, site.env)

    async def open(self, job: Job) -> Json:
        state, name = self._site.state, job.subject
        root = self._site.journal.directory / WORKTREES / slug(name)
        async with self._locks.on(str(root)):
            if name not in state.worktrees:
                await self._site.journal.durable()
                with anyio.CancelScope(shield=True):  # a branch that is made is logged, so that none goes astray
                    self._site.journal.append(await self._create(name, root))
        created = state.worktrees[name].created
        return {"path": created.root, "branch": created.branch}

    async def _create(self, name: str, root: Path) -> WorktreeCreated:
        git, branch = self._git, f"piewf/{self._site.state.short_id}/{root.name}"
        repository, prefix = await self._locate()
        base = await snapshot(git, "Snapshot the uncommitted work of the launch folder")
        await anyio.to_thread.run_sync(_clear, root)
        try:
            # Git can trip over another half-registered worktree, but the slow part, the files, needs no lock.
            async with self._locks.on(repository):
                await git("worktree", "add", "--force", "--force", "--no-checkout", "-B", branch, str(root), base)
            await git.at(str(root))("reset", "--hard", "--quiet", "--no-recurse-submodules")
        except WorkflowError:
            async with self._locks.on(repository):
                await git.maybe("worktree", "remove", "--force", "--force", str(root))
                await git.maybe("branch", "--delete", "--force", branch)
            raise
        await anyio.Path(root, prefix).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        return WorktreeCreated(name=name, root=str(root), cwd=str(root / prefix), branch=branch, base=base)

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

    async def commit(self, job: Job) -> None:
        """Put the edits in the job's worktree, if it has one, on the branch."""
        if job.operation.worktree is None:
            return
        worktree = self._site.state.worktrees[job.operation.worktree]
        async with self._locks.on(worktree.created.root):
            for tries_left in reversed(range(_COMMIT_TRIES)):
                try:
                    await self._commit(job, worktree)
                    return
                except WorkflowError:
                    if not tries_left:
                        raise
                    await anyio.sleep(0.2)  # a neighbour's own git command may hold the index

    async def _commit(self, job: Job, worktree: Worktree) -> None:
        git, request = self._git.at(worktree.created.root), job.operation.request
        report = await git(
            "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--ignore-submodules=dirty"
        )
        lines = report.splitlines()
        headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
        head, branch = headers["branch.oid"], headers["branch.head"]
        # A commit would wreck a merge or a rebase that the next operation is meant to finish.
        unfinished = branch == "(detached)" or any(line.startswith("u ") for line in lines)
        if unfinished and request.kind != "commit":
            return
        if len(lines) > len(headers):
            subject = f"{request.kind}: {request.title}" if request.kind != "commit" else "Keep the remaining edits"
            await git("add", "--all")
            await git("commit", "--quiet", "--allow-empty", "-m", subject, "-m", self._trailers(job))
            head = await git("rev-parse", "HEAD")
        if branch != worktree.created.branch:
            await self._catch_up(git, worktree, head, branch)
        if head != worktree.tip:
            await self._record(git, job, worktree, head)

    def _trailers(self, job: Job) -> str:
        return f"Workflow-Run: {self._site.state.run_id}\nWorkflow-Operation: {job.path[-1000:]}"

    async def _catch_up(self, git: Git, worktree: Worktree, head: str, branch: str) -> None:
        """An agent has switched branches. Ours follows, unless that would drop commits from it."""
        ours = worktree.created.branch
        if await git.maybe("merge-base", "--is-ancestor", f"refs/heads/{ours}", head) is None:
            self._site.warn(f"The worktree {worktree.created.name!r} left {ours}, so its edits are on {branch}.")
        else:
            await git("update-ref", f"refs/heads/{ours}", head)

    async def _record(self, git: Git, job: Job, worktree: Worktree, head: str) -> None:
        difference = ("diff-tree", "-r", worktree.tip, head)
        files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
        patch = await git.maybe(*difference, "--patch", "--binary")
        changes = self._site.journal.pack({"files": files, "patch": patch and patch + "\n"})
        self._site.journal.append(
            WorktreeCommitted(
                path=job.path, name=worktree.created.name, previous=worktree.tip, commit=head, changes=changes
            )
        )


def _clear(root: Path) -> None:
    """A crash may have left half a worktree. It was never logged, so nothing has run in it."""
    shutil.rmtree(root, ignore_errors=True)
    make_folder(root.parent)

"""Commits what an operation did in its worktree, and logs the commit with its diff."""

import base64

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Worktree, WorktreeCommitted
from piewfd.operations.job import Job
from piewfd.operations.worktree.git import Git

_TRIES = 3


async def commit_edits(git: Git, job: Job, worktree: Worktree) -> None:
    for _ in range(_TRIES - 1):
        try:
            return await _commit(git, job, worktree)
        except WorkflowError:
            await anyio.sleep(0.2)  # a neighbour's own git command may hold the index
    return await _commit(git, job, worktree)


async def _commit(git: Git, job: Job, worktree: Worktree) -> None:
    request = job.operation.request
    report = await git("status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--ignore-submodules=dirty")
    lines = report.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    head, branch = headers["branch.oid"], headers["branch.head"]
    # A commit would wreck a merge or a rebase that the next operation is meant to finish.
    conflicted = [line.split(" ", 10)[10] for line in lines if line.startswith("u ")]
    if (conflicted or branch == "(detached)") and request.kind != "commit":
        return
    if conflicted and (marked := await git.maybe("grep", "--files-with-matches", "^<<<<<<< ", "--", *conflicted)):
        job.site.warn(f"{worktree.branch} ends on conflicts that nobody resolved, in: {', '.join(marked.splitlines())}")
    if len(lines) > len(headers):
        subject = f"{request.kind}: {request.title}" if request.kind != "commit" else "Keep the remaining edits"
        await git("add", "--all")
        await git("commit", "--quiet", "--allow-empty", "-m", subject, "-m", _trailers(job))
        head = await git("rev-parse", "HEAD")
    if branch != worktree.branch:
        await _catch_up(git, job, worktree, head)
    if head != worktree.tip:
        await _record(git, job, worktree, head)


def _trailers(job: Job) -> str:
    return f"Workflow-Run: {job.site.state.run_id}\nWorkflow-Operation: {job.path[-1000:]}"


async def _catch_up(git: Git, job: Job, worktree: Worktree, head: str) -> None:
    """An agent has switched branches. Ours follows, unless that would drop commits from it."""
    ours = worktree.branch
    if await git.maybe("merge-base", "--is-ancestor", f"refs/heads/{ours}", head) is None:
        await git("update-ref", f"refs/heads/{ours}+astray", head)
        job.site.warn(f"The worktree {worktree.name!r} has left {ours}, so its later edits are on {ours}+astray.")
    else:
        await git("update-ref", f"refs/heads/{ours}", head)


async def _record(git: Git, job: Job, worktree: Worktree, head: str) -> None:
    difference = ("diff-tree", "-r", worktree.tip, head)
    files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
    changes = job.site.journal.pack({"files": files} | await _patch(git, difference))
    job.site.journal.append(
        WorktreeCommitted(path=job.path, name=worktree.name, previous=worktree.tip, commit=head, changes=changes)
    )


async def _patch(git: Git, difference: tuple[str, ...]) -> dict[str, str | None]:
    try:
        patch = await git.bytes(*difference, "--patch", "--binary")
        return {"patch": patch.decode()}
    except UnicodeDecodeError:
        return {"patchBase64": base64.b64encode(patch).decode()}
    except WorkflowError:  # it is over the limit
        return {"patch": None}

"""Merges commits that were made elsewhere into a worktree. A conflict leaves the worktree as it was."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.operations.job import Job, Site
from piewfd.operations.worktree.commits import commit_edits
from piewfd.operations.worktree.snapshot import snapshot
from piewfd.workspaces.git import Git

_BROUGHT_IN = "Bring in the launch folder's changes"
_NAMED_FILES = 10


async def land(git: Git, job: Job, name: str, commit: str) -> None:
    """The caller holds the worktree."""
    site, request = job.site, job.operation.request
    if await git.maybe("merge-base", "--is-ancestor", commit, site.state.worktrees[name].tip) is not None:
        return
    if await git.maybe("merge-base", "--is-ancestor", commit, "HEAD") is None:  # else a crash kept it from the log
        await commit_edits(git, site, site.state.worktrees[name], None, even_if_empty=False)
        if conflicts := await _merge(git, commit, f"Merge {request.kind}: {request.title}"):
            ours = site.state.worktrees[name].branch
            theirs = f"{ours}+{request.kind}-{job.operation.number}-{commit[:7]}"
            await git("update-ref", f"refs/heads/{theirs}", commit)
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The edits of `{request.title}` conflict with others that were made meanwhile, in {conflicts}. "
                f"Its own are on {theirs}, and the others on {ours}. Merge them, or retry the run to redo it.",
            )
    await commit_edits(git, site, site.state.worktrees[name], request, even_if_empty=False)


async def bring_in(launch_folder: Git, git: Git, site: Site, worktree: Worktree) -> None:
    """Merge what has changed in the launch folder since the worktree last saw it.

    The history says when that was, so it stays true through a rollback or a fork.
    """
    seen = (
        await git("rev-list", "-1", "--topo-order", f"--grep=^{_BROUGHT_IN}$", f"{worktree.base}..HEAD")
        or worktree.base
    )
    now = await snapshot(launch_folder, _BROUGHT_IN)
    tree, earlier = (await git("rev-parse", f"{now}^{{tree}}", f"{seen}^{{tree}}")).split()
    if tree == earlier:
        return
    changes = await git("commit-tree", tree, "-p", seen, "-m", _BROUGHT_IN)
    if conflicts := await _merge(git, changes, "Merge the launch folder"):
        site.warn(f"Workers do not see the launch folder's changes, which conflict with their own in {conflicts}.")
    await commit_edits(git, site, worktree, None, even_if_empty=False)


async def _merge(git: Git, commit: str, subject: str) -> str | None:
    """Names the files that conflict, if any do."""
    if await git.maybe("merge-base", "--is-ancestor", "HEAD", commit) is None:
        merged = await git.bytes("merge-tree", "--write-tree", "--name-only", "--no-messages", "HEAD", commit, also=1)
        tree, *conflicts = merged.decode(errors="replace").splitlines()
        if conflicts:
            return ", ".join(conflicts[:_NAMED_FILES]) + " and more" * (len(conflicts) > _NAMED_FILES)
        commit = await git("commit-tree", tree, "-p", "HEAD", "-p", commit, "-m", subject)
    await git("merge", "--quiet", "--ff-only", "--no-verify-signatures", commit)
    return None

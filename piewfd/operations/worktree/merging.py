"""Brings commits that were made elsewhere into a worktree. A conflict leaves the worktree as it was."""

from piewf_protocol.errors import Code, WorkflowError
from piewfd.model.operation import Operation
from piewfd.operations.worktree.recording import Recorder
from piewfd.system.files import named
from piewfd.workspaces.checkouts import merge
from piewfd.workspaces.exclusions import without_setup

_BROUGHT_IN = "Bring in the launch folder's changes"


async def adopt(recorder: Recorder, commit: str) -> None:
    """Move on to that commit's files, keeping both histories."""
    git = recorder.workspace.repository.git
    if not await git.is_ancestor("HEAD", commit):
        commit = await git.commit_tree(f"{commit}^{{tree}}", ["HEAD", commit], "Take the files of another branch")
    await recorder.workspace.check_out(commit)


async def land(recorder: Recorder, operation: Operation, commit: str) -> None:
    """Merge a remote operation's commit. Doing so twice changes nothing."""
    repository, request = await without_setup(recorder.workspace.repository), operation.request
    if await repository.git.is_ancestor(commit, recorder.worktree.tip):
        return
    if not await repository.git.is_ancestor(commit, "HEAD"):  # else a crash kept the merge from the log
        await recorder.record(None)
        if conflicts := await merge(repository, commit, f"Merge {request.kind}: {request.title}"):
            ours = recorder.worktree.branch
            theirs = f"{ours}+{request.kind}-{operation.number}-{commit[:7]}"
            await recorder.workspace.origin.keep(theirs, commit)
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The edits of `{request.title}` conflict with others that were made meanwhile, in {named(conflicts)}. "
                f"Its own are on {theirs}, and the others on {ours}. Merge them, or retry the run to redo it.",
            )
    await recorder.record(request)


async def bring_in(recorder: Recorder, launch_folder: str) -> None:
    """Merge what has changed in the launch folder since the worktree last saw it, given a commit of it as it is now.

    The history says when that was, so it stays true through a rollback or a fork.
    """
    repository, base = await without_setup(recorder.workspace.repository), recorder.worktree.base
    git = repository.git
    seen = await git("rev-list", "-1", "--topo-order", f"--grep=^{_BROUGHT_IN}$", f"{base}..HEAD") or base
    tree, earlier = await git.trees(launch_folder, seen)
    if tree == earlier:
        return
    if conflicts := await merge(
        repository, await git.commit_tree(tree, [seen], _BROUGHT_IN), "Merge the launch folder"
    ):
        recorder.run.warn(
            f"Workers do not see the launch folder's changes, which conflict with their own in {named(conflicts)}."
        )
    await recorder.record(None)

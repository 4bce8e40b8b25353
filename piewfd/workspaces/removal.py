"""Removes a run's refs from the user's repository."""

from contextlib import suppress
from pathlib import Path

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.workspaces.names import branch_prefix, cluster_refs, namespaces
from piewfd.workspaces.origin import Origin


async def remove_refs(origin: Origin, run_id: str, roots: list[str]) -> None:
    """Delete the run's refs, except for a branch that the user has checked out."""
    for root in roots:
        await anyio.to_thread.run_sync(origin.unlink_worktree, Path(root))
    for each in await origin.with_submodules():
        with suppress(WorkflowError):
            refs = await each.git.refs(*namespaces(run_id), cluster_refs(run_id))
            branches = await each.branches(branch_prefix(run_id))
            in_use = {f"refs/heads/{name}" for name, branch in branches.items() if branch.is_checked_out}
            if unused := refs.keys() - in_use:
                await each.set_refs(dict.fromkeys(unused))

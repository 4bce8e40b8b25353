"""A family is a run and all its retries. Only one of them is live at a time. A fork starts a family of its own."""

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.views.advice import step


def family_lock(cwd: str) -> str:
    """Name the lock that is held while a run comes to depend on another of that folder, or one is deleted."""
    return f"runs of {cwd}"


async def ended_latest_of(source: StoredRun, supervisor: Supervisor) -> StoredRun:
    """Return the latest run of `source`'s family, or refuse if that has not ended."""
    latest = await latest_of(source, supervisor)
    if (state := latest.state).state not in ENDED:
        fact = f"The run already has a retry, {state.short_id}, which is {state.state}. "
        refusal = Failure(Code.RESUME_INCOMPATIBLE.value, fact)
        raise WorkflowError.of(refusal.with_next_step("Go on with that one, or end it: ", step("stop", state)))
    await supervisor.wait_until_inactive(latest)
    return latest


async def superseding_retry(source: StoredRun, supervisor: Supervisor) -> str | None:
    """Return the short ID of the later retry that now has a completed run's branches, and may have reset them."""
    if source.state.state != "completed" or not source.state.worktrees:
        return None
    latest = await latest_of(source, supervisor)
    return None if latest is source else latest.state.short_id


async def latest_of(source: StoredRun, supervisor: Supervisor) -> StoredRun:
    """Return the newest readable run of `source`'s family, preferring one that has not ended."""
    ancestry = source.state.created.ancestry
    first = ancestry.family[0] if ancestry and ancestry.family else source.state.run_id
    retries = [
        entry.summary for entry in await supervisor.archive.index.dependents_of(first) if entry.retry_of == first
    ]
    for retry in sorted(retries, key=lambda run: (run.state in ENDED, -run.created_at)):
        if retry.run_id == source.state.run_id:
            break
        try:
            return await supervisor.open(retry.run_id)
        except WorkflowError as error:
            if error.code not in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
                raise
    return source

"""Ends a stage: keeps its artifacts, and commits its files."""

from piewf_protocol.base import Json
from piewfd.languages.graph.operations.artifacts import keep_artifacts
from piewfd.languages.graph.operations.traces import work_of_stage
from piewfd.operations.job import Job
from piewfd.operations.worktree.worktrees import Worktrees


async def close_stage(job: Job, worktrees: Worktrees) -> Json:
    if commit := job.options.get("take"):
        return await worktrees.take(job, commit)
    work = list(work_of_stage(job))
    if (patterns := job.options.get("artifacts")) and (starts := [each.started_at for each in work if each.started_at]):
        await keep_artifacts(job, patterns, min(starts))
    elapsed = sum(each.usage.duration_ms for each in work)
    if job.operation.worktree is None:
        return {"elapsedMs": elapsed}
    commit = await worktrees.checkpoint(
        job, even_if_empty=job.options["always"] and not any(each.changes for each in work)
    )
    return {"commit": commit, "elapsedMs": elapsed}

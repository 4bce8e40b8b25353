"""What is done in the workspace after a graph's stage: looking for its agent's report, and keeping what it made."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

import anyio
from wcmatch import glob

from piewf_protocol.base import Json
from piewf_protocol.events import ArtifactsKept
from piewfd.operations.job import Job
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.views.operation import Operation

_REPORT_BYTES = 256 * 1024
_ARTIFACT_BYTES = 10 * 1024 * 1024
_ARTIFACTS = 100
_CLOCK_SLACK_MS = 20  # a file's time comes from a coarser clock
_UNSEARCHED = ["**/.git/**", "**/node_modules/**", "**/.venv/**"]


async def find_reports(job: Job) -> list[str]:
    """The texts of `status.json` and of the agent's last file, if it wrote them and they name one of the keys."""
    agent = next(each for each in _work_of_stage(job) if each.request.kind == "agent" or each.request.kind == "shell")
    paths = [Path(job.cwd, name) for name in dict.fromkeys(["status.json", agent.last_file or "status.json"])]

    def read() -> Iterator[str]:
        for path in paths:
            with suppress(OSError):
                if _is_fresh(path, agent.started_at or 0) and path.stat().st_size <= _REPORT_BYTES:
                    yield path.read_text("utf-8-sig", errors="replace")

    texts = await anyio.to_thread.run_sync(lambda: list(read()))
    return [text for text in texts if any(f'"{key}"' in text for key in job.options["keys"])]


async def close_stage(job: Job, worktrees: Worktrees) -> Json:
    if commit := job.options.get("take"):
        return await worktrees.take(job, commit)
    work = list(_work_of_stage(job))
    if (patterns := job.options.get("artifacts")) and (starts := [each.started_at for each in work if each.started_at]):
        await _keep_artifacts(job, patterns, min(starts))
    elapsed = sum(each.usage.duration_ms for each in work)
    if job.operation.worktree is None:
        return {"elapsedMs": elapsed}
    commit = await worktrees.checkpoint(
        job, even_if_empty=job.options["always"] and not any(each.commits for each in work)
    )
    return {"commit": commit, "elapsedMs": elapsed}


def _work_of_stage(job: Job) -> Iterator[Operation]:
    """The latest first."""
    scope, began = job.operation.request.scope, job.site.state.stage_starts[job.operation.request.scope]
    recent = takewhile(lambda each: each.request.seq > began, reversed(job.site.state.operations.values()))
    return (each for each in list(recent) if each.request.scope == scope and each is not job.operation)


async def _keep_artifacts(job: Job, patterns: list[str], since: int) -> None:
    def read() -> Iterator[tuple[str, bytes | None]]:
        flags, root = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.MATCHBASE, os.path.realpath(job.cwd)
        for name in glob.iglob(patterns, flags=flags, root_dir=root, exclude=_UNSEARCHED):
            with suppress(OSError):
                if (path := Path(root, name).resolve()).is_relative_to(root) and _is_fresh(path, since):
                    content = path.read_bytes() if path.stat().st_size <= _ARTIFACT_BYTES else None
                    yield os.fsencode(path.relative_to(root)).decode(errors="replace"), content

    found = await anyio.to_thread.run_sync(lambda: list(islice(read(), _ARTIFACTS + 1)))
    kept = {name: content for name, content in found[:_ARTIFACTS] if content is not None}
    if len(kept) < len(found):
        job.site.warn(f"Not all the artifacts of {job.subject} are kept: a stage may have 100, of up to 10 MB each.")
    if kept:
        files = {name: job.site.journal.pack(base64.b64encode(content).decode()) for name, content in kept.items()}
        job.site.journal.append(ArtifactsKept(scope=job.operation.request.scope, files=files, path=job.path))


def _is_fresh(path: Path, since: int) -> bool:
    return path.is_file() and path.stat().st_mtime * 1000 >= since - _CLOCK_SLACK_MS

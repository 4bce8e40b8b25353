"""What belongs to a stage: its operations, and the files that were written during them."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from piewfd.model.operation import Operation
from piewfd.operations.job import Job

_CLOCK_SLACK_MS = 20  # a file's time comes from a coarser clock


def work_of_stage(job: Job) -> Iterator[Operation]:
    """The latest first."""
    scope, began = job.operation.request.scope, job.site.state.stage_starts[job.operation.request.scope]
    recent = takewhile(lambda each: each.request.seq > began, reversed(job.site.state.operations.values()))
    return (each for each in list(recent) if each.request.scope == scope and each is not job.operation)


def is_fresh(path: Path, since: int) -> bool:
    return path.is_file() and path.stat().st_mtime * 1000 >= since - _CLOCK_SLACK_MS

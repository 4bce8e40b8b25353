"""Looks for the report that a stage's agent left in a file."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from piewfd.languages.graph.operations.traces import is_fresh, work_of_stage
from piewfd.operations.job import Job

_REPORT_BYTES = 256 * 1024


async def find_reports(job: Job) -> list[str]:
    """The texts of `status.json` and of the agent's last file, if it wrote them and they name one of the keys."""
    agent = next(each for each in work_of_stage(job) if each.request.kind == "agent" or each.request.kind == "shell")
    paths = [Path(job.cwd, name) for name in dict.fromkeys(["status.json", agent.agent.last_file or "status.json"])]

    def read() -> Iterator[str]:
        for path in paths:
            with suppress(OSError):
                if is_fresh(path, agent.started_at or 0) and path.stat().st_size <= _REPORT_BYTES:
                    yield path.read_text("utf-8-sig", errors="replace")

    texts = await anyio.to_thread.run_sync(lambda: list(read()))
    return [text for text in texts if any(f'"{key}"' in text for key in job.options["keys"])]

"""A graph's waits and draws. They are operations so that a replay has the same time and the same luck."""

import random

from piewf_protocol.events import WaitStarted
from piewfd.operations.job import Job
from piewfd.system.clock import now, sleep_until


async def wait(job: Job) -> int:
    """Gives the time at which it was over. It holds no slot, and the time that a daemon is down counts towards it."""
    async with job.site.admission.slot(job.operation):
        jitter = random.uniform(0.5, 1.5) if job.options.get("jitter") else 1
        until = job.operation.wait_until or now() + round(job.options["ms"] * jitter)
        job.site.journal.append(WaitStarted(path=job.path, until=until))
    await sleep_until(until)
    return until


async def draw() -> float:
    return random.random()

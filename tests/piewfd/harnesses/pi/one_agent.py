"""Stands in for a daemon that a test can kill: `one_agent.py FOLDER ORDER` runs one agent and opens its gates."""

import sys
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.agents import Gate, Proceed, Proposed, Verdict
from piewf_protocol.host import RunAgent
from piewfd.harnesses.pi.pool import HostPool


async def main(folder, request):
    async with (
        anyio.create_task_group() as tasks,
        HostPool(tasks, folder).lease(request.env, request.cwd) as host,
        host.session(request) as conversation,
    ):
        while not conversation.outcome:
            if isinstance(event := await conversation.receive(), Gate | Proposed):
                conversation.send(Proceed() if isinstance(event, Gate) else Verdict(None))
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=RunAgent))

"""Fails a graph's run whose agents and commands have all been silent for its `stall_timeout`."""

from collections.abc import Mapping

import anyio

from piewf_protocol.errors import Code, Failure
from piewfd.engine.program import Threw
from piewfd.model.state import RunState
from piewfd.system.processes import Output

_LOOKS = 10


async def stall(state: RunState, outputs: Mapping[str, Output], timeout_ms: int) -> Threw:
    """Waits, questions and pauses are silent on purpose, and do not count."""
    seen, silent_looks = (0, 0), 0
    while True:
        await anyio.sleep(timeout_ms / 1000 / _LOOKS)
        busy = [each for path in state.running if (each := state.operations[path]).request.kind in ("agent", "shell")]
        signs = state.seq, sum(hash((len(it.stdout), len(it.stderr), it.tail)) for it in outputs.values())
        seen, silent_looks = signs, silent_looks + 1 if busy and signs == seen else 0
        if silent_looks == _LOOKS:
            stalled = min(busy, key=lambda each: each.request.seq)
            message = (
                f"`{stalled.request.title}` has given no sign of life for {timeout_ms / 1000:g} s, the graph's "
                "`stall_timeout`. A retry goes on from there."
            )
            return Threw(Failure(Code.GRAPH_FAILED, message), stalled.path)

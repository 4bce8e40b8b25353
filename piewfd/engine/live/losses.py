"""A program whose worker is lost is opened again and replayed, while its operations carry on."""

from collections.abc import Awaitable, Callable, Sized
from typing import TypeVar

from piewf_protocol.errors import Code, WorkflowError
from piewfd.engine.program import ProgramLost

Result = TypeVar("Result")

_LOSSES_TO_FAIL = 5


async def through_losses(play: Callable[[], Awaitable[Result]], asked: Sized) -> Result:
    """`asked` holds the program's operations. A loss counts against it only if it has asked for nothing since."""
    losses, progress = 0, 0
    while losses < _LOSSES_TO_FAIL:
        try:
            return await play()
        except ProgramLost:
            losses, progress = losses + 1 if len(asked) == progress else 1, len(asked)
    message = f"The process that runs the script died {losses} times at the same point. Is memory short?"
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, message)

"""Resource limits for scripts. Time is CPU time, so a stopped process or a sleeping laptop does not fail a run."""

from piewf_protocol.base import Message
from piewf_protocol.errors import Code, Failure


class Limits(Message, frozen=True):
    cpu_seconds: float = 5.0
    """The CPU time allowed from receiving an outcome until the script has to wait again."""
    grace_seconds: float = 2.0
    """Extra time before the worker is killed, for a script that is stuck where it cannot be interrupted."""
    analysis_seconds: float = 60.0
    """The CPU time allowed for checking and rewriting the source."""
    heap_bytes: int = 128 * 1024 * 1024
    stack_bytes: int = 16 * 1024 * 1024
    """Enough for about 10,000 nested calls, as in Node, or 3,000 nested async calls."""
    workers: int = 4
    idle_seconds: float = 60.0
    """How long an idle worker is kept. The last worker is never stopped."""

    def out_of_time(self) -> Failure:
        return Failure(
            Code.WORKER_UNRESPONSIVE,
            f"The script computed for over {self.cpu_seconds:g} s without waiting for an operation. "
            "Look for an endless loop, or move heavy work into shell().",
        )

    def out_of_memory(self) -> Failure:
        return Failure(
            Code.SCRIPT_ERROR,
            f"The script ran out of memory ({self.heap_bytes / 2**20:g} MB). "
            "Look for something that grows without end, or keep large data in files.",
        )

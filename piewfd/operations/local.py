"""What the daemon offers an operation beyond what a remote worker can."""

from abc import abstractmethod
from contextlib import AbstractAsyncContextManager

from piewf_protocol.events import Payload, QuestionAsked
from piewf_protocol.methods import AnswerTool
from piewf_protocol.session import CallTool
from piewfd.model.operation import Operation
from piewfd.operations.context import OperationContext, Pool
from piewfd.operations.worktree.worktrees import Worktrees


class LocalContext(OperationContext):
    """The context of an operation in the daemon. Handlers that need it cannot run on a remote worker."""

    worktrees: Worktrees
    is_dry_run: bool
    has_harness: bool
    """Whether the launch found Pi. A dry run, or one of commands alone, can do without."""

    @abstractmethod
    def slot(self, pool: Pool, *, is_remote: bool = False) -> AbstractAsyncContextManager[None]:
        """Hold a slot during the block. This machine's ceiling on agents does not apply to work that `is_remote`."""

    @property
    @abstractmethod
    def is_over_daily_cap(self) -> bool: ...

    @abstractmethod
    async def wait_out_daily_cap(self) -> None: ...

    @property
    @abstractmethod
    def open_question(self) -> QuestionAsked | None:
        """The question that the operation has logged, if that still waits for an answer."""

    @abstractmethod
    async def call_session_tool(self, call: CallTool) -> AnswerTool | None:
        """Have the Pi that launched the run call one of its tools. Return None if that Pi is gone."""

    @abstractmethod
    def stage_operations(self) -> list[Operation]:
        """List the other operations in its scope since a stage last began there, the latest first."""

    @abstractmethod
    async def pack_large(self, value: object) -> Payload:
        """Like `pack`, for one of many large values, which is on disk and out of memory on return."""

"""Saves an agent's progress between turns, so that after a power cut its transcript and its files still agree."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.job import Job

_POWER_CUT = (
    "The machine stopped while you were working, and what you did after this point is missing from the conversation. "
    "Some of it may still have taken effect, so check before you repeat anything that is not safe to do twice."
)


@dataclass(frozen=True)
class Saver:
    job: Job
    save_files: Callable[[Job], Awaitable[None]]

    @property
    def notes(self) -> list[str]:
        return [_POWER_CUT] * self.job.operation.power_cuts

    async def before_start(self) -> None:
        """Save what an earlier start has written, which its transcript may already tell of."""
        if self.job.operation.has_unsaved_edits:
            await self._save_files()

    async def after_turn(self) -> None:
        agent = self.job.operation
        if agent.has_unsaved_edits and not await self._save_files():
            return
        if (length := self.transcript_length(agent.attempts[-1].transcript)) != agent.attempts[-1].saved:
            self.job.site.journal.append(events.AgentSaved(path=agent.path, length=length))

    def transcript_length(self, transcript: str) -> int:
        """Measure a transcript, which is then synced before the next event is stored."""
        file = self.job.site.journal.directory / transcript
        try:
            length = file.stat().st_size
        except FileNotFoundError:
            return 0
        self.job.site.journal.writeback.sync_first(file)
        return length

    def after_end(self) -> None:
        """Have the transcript synced before the agent's outcome is stored."""
        if attempts := self.job.operation.attempts:
            self.transcript_length(attempts[-1].transcript)

    async def _save_files(self) -> bool:
        """A failure costs no turn: a power cut would only go back further. The commit at the end reports the cause."""
        try:
            await self.save_files(self.job)
        except WorkflowError as error:
            if error.code not in (Code.WORKTREE_FAILED, Code.STORAGE_FAILED):
                raise
            return False
        return True

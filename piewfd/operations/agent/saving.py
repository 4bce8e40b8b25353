"""Saves an agent's progress between turns, so that after a power cut its transcript and its files still agree."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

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

    async def save(self) -> None:
        """Log that the transcript and the files are on disk as they stand, unless neither has changed."""
        agent, attempt = self.job.operation, self.job.operation.agent.attempts[-1]
        length = await anyio.to_thread.run_sync(_length_of, self.job.site.journal.directory / attempt.transcript)
        if not agent.agent.has_unsaved_edits and length == attempt.saved:
            return
        if not agent.agent.has_unsaved_edits or await self._save_files():
            self.sync_transcript()
            self.job.site.journal.append(events.AgentSaved(path=agent.path, length=length))

    def sync_transcript(self) -> None:
        """Have the transcript synced before the next event is stored."""
        journal = self.job.site.journal
        for attempt in self.job.operation.agent.attempts[-1:]:
            journal.writeback.sync_first(journal.directory / attempt.transcript)

    async def _save_files(self) -> bool:
        """Snapshot the worktree. If that fails a power cut only goes back further, and the last commit reports why."""
        try:
            await self.save_files(self.job)
        except WorkflowError as error:
            if error.code not in (Code.WORKTREE_FAILED, Code.STORAGE_FAILED):
                raise
            return False
        return True


def _length_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0

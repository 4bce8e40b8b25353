"""Saves an agent's progress between turns, so that after a power cut its transcript and its files still agree."""

from dataclasses import dataclass
from pathlib import Path

import anyio

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.context import OperationContext

_POWER_CUT = (
    "The machine stopped while you were working, and what you did after this point is missing from the conversation. "
    "Some of it may still have taken effect, so check before you repeat anything that is not safe to do twice."
)


@dataclass(frozen=True)
class Saver:
    context: OperationContext

    @property
    def notes(self) -> list[str]:
        return [_POWER_CUT] * self.context.operation.power_cuts

    async def save(self) -> None:
        """Log that the transcript and the files are on disk as they stand, unless neither has changed."""
        agent, attempt = self.context.operation, self.context.operation.agent.attempts[-1]
        length = await anyio.to_thread.run_sync(_length_of, self.context.directory / attempt.transcript)
        if not agent.agent.has_unsaved_edits and length == attempt.saved:
            return
        if not agent.agent.has_unsaved_edits or await self._save_files():
            self.sync_transcript()
            self.context.emit(events.AgentSaved(path=agent.path, length=length))

    def sync_transcript(self) -> None:
        """Have the transcript synced before the next event is stored."""
        for attempt in self.context.operation.agent.attempts[-1:]:
            self.context.sync_with_next_event(attempt.transcript)

    async def _save_files(self) -> bool:
        """Snapshot the worktree. If that fails a power cut only goes back further, and the last commit reports why."""
        try:
            await self.context.save_files()
        except WorkflowError as error:
            if error.code not in (Code.WORKTREE_FAILED, Code.STORAGE_FAILED):
                raise
            return False
        return True


def _length_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0

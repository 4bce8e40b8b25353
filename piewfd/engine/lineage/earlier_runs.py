"""Reads the earlier runs of a retry or a fork from disk, and copies what it reuses into its own log and files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, ForkPoint, OperationEffects, Payload
from piewfd.engine.archive.archive import Archive
from piewfd.engine.archive.record import StoredRun, read_events
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.records import Record, is_worth_continuing
from piewfd.model.operation import Operation
from piewfd.store import blobs, layout
from piewfd.store.journal import Journal


@dataclass
class EarlierRuns:
    """The folders and the concatenated events of the earlier runs, with a warning for each unreadable one."""

    directories: dict[str, Path] = field(default_factory=dict)
    history: list[Event] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @classmethod
    async def of(cls, run_ids: Iterable[str], cuts: Iterable[ForkPoint], archive: Archive) -> "EarlierRuns":
        """Load those runs. A damaged one is skipped, which loses no result, since each log holds all that it reused."""
        earlier_runs, ends = cls(), {cut.run_id: cut.seq for cut in cuts}
        for run_id in run_ids:
            try:
                directory = Path((await archive.find(run_id)).summary.run_directory)
                earlier_runs.history += await anyio.to_thread.run_sync(read_events, directory, ends.get(run_id))
                earlier_runs.directories[run_id] = directory
            except WorkflowError as error:
                if error.code not in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
                    raise
                earlier_runs.unreadable.append(
                    f"The earlier run {run_id[:8]} is left out, so its edits cannot be rolled back. {error}"
                )
        return earlier_runs

    @classmethod
    async def before(cls, run: StoredRun, archive: Archive) -> "EarlierRuns":
        """Load the runs that this one builds on."""
        ancestry = run.state.created.ancestry
        return await cls.of(ancestry.runs, ancestry.cuts, archive) if ancestry else cls()

    async def lineage(self, own: Iterable[Event]) -> Lineage:
        """Fold the earlier events, and then the present run's `own`, into a `Lineage`."""
        return await anyio.to_thread.run_sync(Lineage, chain(self.history, own))

    async def value_from(self, run_id: str, payload: Payload) -> bytes:
        """Return the JSON of a value in that run's log."""
        return await blobs.fetch(self.directories[run_id], payload)

    async def effects_of(self, cached: Record, pack: Callable[[object], Payload]) -> OperationEffects:
        """Copy the effects of a cached operation and its descendants, so that the retry's log stands alone."""

        async def copied(payload: Payload) -> Payload:
            return pack(msgspec.Raw(await self.value_from(cached.run_id, payload)))

        family = sorted([*cached.operation.descendants(), cached.operation], key=lambda each: each.last_event_at)
        effects = [each.effects for each in family]
        return msgspec.structs.replace(
            cached.operation.effects,
            written=sorted({name for each in effects for name in each.written}),
            changes=[await copied(change) for each in effects for change in each.changes],
            artifacts={name: await copied(content) for each in effects for name, content in each.artifacts.items()},
        )

    async def carry_over(self, cached: Record, agent: Operation, journal: Journal) -> None:
        """Give an unfinished agent the model and tools that it had, and its session if that is worth continuing."""
        if agent.agent.prepared or agent.agent.attempts or (prepared := cached.operation.agent.prepared) is None:
            return
        resources = msgspec.Raw(await self.value_from(cached.run_id, prepared.resources))
        if is_worth_continuing(cached.operation):
            attempt, transcript = cached.operation.agent.attempts[-1], layout.transcript(agent.number, 1)
            source = anyio.Path(self.directories[cached.run_id], attempt.transcript)
            if await source.exists():
                await journal.store_file(transcript, await source.read_bytes())
                carried = partial(events.AgentCarried, path=agent.path, source=cached.run_id, transcript=transcript)
                out_of_turns = bool((error := cached.operation.error) and error.code == Code.AGENT_TURN_LIMIT)
                journal.append(carried(spent=attempt.spent, section=attempt.section, out_of_turns=out_of_turns))
        if not cached.operation.remote:  # a worker's tools and paths are its own
            packed = journal.pack(resources, repeats=True)
            journal.append(msgspec.structs.replace(prepared, path=agent.path, resources=packed))

"""All that a run's program is made from, and the making of it. The engine asks this, and not which kind it is."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from piewf_protocol.budget import Reading
from piewf_protocol.events import RunCreated
from piewf_protocol.graph import Blueprint, Command
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.programs.graph.machine.program import graph_program
from piewfd.programs.program import Program
from piewfd.programs.script.workers import ScriptWorkers
from piewfd.store.blobs import pack
from piewfd.store.journal import Journal


@dataclass(frozen=True)
class ProgramSpec:
    source: str
    args: bytes = field(compare=False)
    """No retry can change them."""
    blueprint: Blueprint | None = None

    @classmethod
    async def of(cls, created: RunCreated, journal: Journal) -> "ProgramSpec":
        source = await journal.read(created.source, str)
        blueprint = await journal.unpack(created.blueprint) if created.blueprint else b"null"
        return cls(source, await journal.unpack(created.args), msgspec.json.decode(blueprint, type=Blueprint | None))

    @property
    def auto_approves(self) -> bool:
        return self.blueprint is not None and self.blueprint.configuration.auto_approve

    @property
    def preparations(self) -> dict[str, list[Command]]:
        """The commands that make a new checkout fit to work in, by worktree."""
        return {GRAPH_WORKTREE: self.blueprint.configuration.prepare} if self.blueprint else {}

    def stored_in(self, created: RunCreated, blobs: dict[str, bytes]) -> RunCreated:
        return replace(
            created,
            language="dot" if self.blueprint else "javascript",
            source=pack(msgspec.json.encode(self.source), blobs),
            args=pack(self.args, blobs),
            blueprint=self.blueprint and pack(msgspec.json.encode(self.blueprint), blobs),
        )

    def open(self, created: RunCreated, workers: ScriptWorkers) -> AbstractAsyncContextManager[Program]:
        if self.blueprint is None:
            reading = Reading(created.token_limit, 0)
            return workers.open(self.source, self.args, created.functions, created.dialect, reading)
        run_id = created.origin or created.run_id
        return nullcontext(graph_program(self.blueprint, run_id, created.cwd, is_dry=created.dry_run))

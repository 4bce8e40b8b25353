"""All that a run's program is made from, and the making of it. The engine asks this, and not which kind it is."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.events import RunCreated
from piewf_protocol.graph import CompiledGraph
from piewfd.engine.program import Program
from piewfd.languages.graph.interpreter.program import graph_program
from piewfd.languages.graph.operations.policy import graph_policy
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.operations.run_context import RunPolicy
from piewfd.store.blobs import pack
from piewfd.store.journal import Journal


@dataclass(frozen=True)
class ProgramSpec:
    source: str
    args: bytes = field(compare=False)
    """No retry can change them."""
    compiled: CompiledGraph | None = None

    @classmethod
    async def of(cls, created: RunCreated, journal: Journal) -> "ProgramSpec":
        source = await journal.read(created.source, str)
        compiled = await journal.unpack(created.compiled) if created.compiled else b"null"
        return cls(source, await journal.unpack(created.args), msgspec.json.decode(compiled, type=CompiledGraph | None))

    @property
    def auto_approves(self) -> bool:
        return self.compiled is not None and self.compiled.configuration.auto_approve

    def policy(self, created: RunCreated) -> RunPolicy:
        return graph_policy(self.compiled, created) if self.compiled else RunPolicy()

    def stored_in(self, created: RunCreated, blobs: dict[str, bytes]) -> RunCreated:
        return replace(
            created,
            language="dot" if self.compiled else "javascript",
            source=pack(msgspec.json.encode(self.source), blobs),
            args=pack(self.args, blobs),
            compiled=self.compiled and pack(msgspec.json.encode(self.compiled), blobs),
        )

    def open(self, created: RunCreated, workers: ScriptWorkers) -> AbstractAsyncContextManager[Program]:
        if self.compiled is None:
            reading = BudgetSnapshot(created.token_limit, 0)
            return workers.open(self.source, self.args, created.functions, created.dialect, reading)
        run_id = created.origin or created.run_id
        return nullcontext(graph_program(self.compiled, run_id, created.cwd, is_dry=created.dry_run))

"""What is put forward to be run, and the verdict on it. `check` reports a verdict, and a launch obeys it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from piewf_protocol.base import Dialect, Json
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Choices, RunCreated
from piewf_protocol.graph import CompiledGraph
from piewf_protocol.results import Checked
from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.program import Header
from piewfd.engine.scripts.source import Source


@dataclass(frozen=True)
class Submission:
    script: str | None
    script_path: str | None
    found_in: str
    """The folder that the path starts from. A retry's caller may be elsewhere than its run."""
    caller: Caller
    choices: Choices
    args: Json = None
    goal: str | None = None
    is_dry: bool = False
    is_retry: bool = False
    """If so, the caller is already in the folder that the run works in."""
    earlier: ProgramSpec | None = None
    """That of the run which is retried or forked."""
    sandbox: str | None = None
    network: bool | None = None

    @property
    def earlier_graph(self) -> CompiledGraph | None:
        return self.earlier.compiled if self.earlier else None


@dataclass(frozen=True)
class ValidatedLaunch:
    source: Source
    context: LaunchContext
    phases: list[str] = field(default_factory=list)
    compiled: CompiledGraph | None = None
    dialect: Dialect = "pi"
    header: Header = Header()  # noqa: RUF009 - it is frozen
    has_worktrees: bool = False

    def spec(self, args: bytes) -> ProgramSpec:
        return ProgramSpec(self.source.text, args, self.compiled)

    def facts_in(self, created: RunCreated) -> RunCreated:
        return replace(
            created,
            source_path=self.source.path,
            phases=self.phases,
            has_agents=self.context.has_agents,
            has_worktrees=self.has_worktrees or bool(self.context.config.choices.on or self.context.names_queues),
            functions=self.context.functions,
            dialect=self.dialect,
        )


@dataclass(frozen=True)
class Validation:
    report: Checked
    result: ValidatedLaunch | WorkflowError

    def unwrap(self) -> ValidatedLaunch:
        if isinstance(self.result, WorkflowError):
            raise self.result
        return self.result

"""The interface that each workflow language implements. The engine is given a table of them, and names none."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from anyio.abc import TaskGroup

from piewf_protocol.base import Dialect, Json
from piewf_protocol.catalog import ScriptEntry
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Choices, RunCreated
from piewf_protocol.results import Checked
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller, LaunchContext
from piewfd.engine.program import Program
from piewfd.engine.services import Services
from piewfd.operations.handler import Handlers
from piewfd.operations.run_context import RunPolicy
from piewfd.operations.table import HANDLERS
from piewfd.sandbox.confinement import SandboxPolicy


@dataclass(frozen=True)
class ProgramSpec(ABC):
    """Everything that a run's program is made from. A retry counts as an edit if its spec differs from the last."""

    language: ClassVar[str]
    own_handlers: ClassVar[Handlers] = {}
    """The kinds of operation that only this language has, or has in its own way."""

    source: str
    args: bytes = field(compare=False)
    """As JSON. No retry can change them."""

    @classmethod
    def handlers(cls) -> Handlers:
        return {**HANDLERS, **cls.own_handlers}

    @abstractmethod
    def open(self, created: RunCreated) -> AbstractAsyncContextManager[Program]:
        """Make a new instance of the program, for the run that has this first event."""

    def policy(self, created: RunCreated) -> RunPolicy:
        return RunPolicy()

    def compiled_form(self) -> object:
        """Return what to store beside the source, if the source alone would not do to run it again."""
        return None

    async def configure(self, created: RunCreated, sandbox: SandboxPolicy) -> tuple["ProgramSpec", RunCreated]:
        """Apply the program's own configuration to a run that is about to be stored, once its sandbox is known."""
        return self, created

    def warn_of_edit(self, created: RunCreated, context: LaunchContext, method: str) -> None:  # noqa: B027
        """Warn of what this edited program asks for, and a retry or a fork of that run cannot change."""


@dataclass(frozen=True)
class Submission:
    """A workflow that is put forward to be checked or launched, as text or by its path or name."""

    script: str | None
    script_path: str | None
    found_in: str
    """The folder that the path starts from. A retry's caller may be elsewhere than its run."""
    caller: Caller
    choices: Choices
    args: Json = None
    goal: str | None = None
    is_dry: bool = False
    earlier: ProgramSpec | None = None
    """For a retry or a fork, the program that it replaces. The caller is then in the folder that the run works in."""
    sandbox: str | None = None
    network: bool | None = None


@dataclass(frozen=True)
class ValidatedLaunch:
    """A program that may be launched, and what validating it has found out."""

    spec: ProgramSpec
    """Its `args` are yet to be filled in."""
    source_path: str | None
    context: LaunchContext
    name: str | None = None
    description: str | None = None
    phases: list[str] = field(default_factory=list)
    dialect: Dialect = "pi"
    has_worktrees: bool = False
    sandbox: str | None = None
    network: bool = True
    """These two are what the program's own configuration asks for."""


class Validation(NamedTuple):
    """The result of validating a submission: a report for `check`, and the launch or the reason to refuse it."""

    report: Checked
    result: ValidatedLaunch | WorkflowError

    def unwrap(self) -> ValidatedLaunch:
        """Return the launch, or raise the refusal."""
        if isinstance(self.result, WorkflowError):
            raise self.result
        return self.result


class Language(ABC):
    """Recognises, validates and loads the workflows of one language."""

    spec_type: ClassVar[type[ProgramSpec]]

    def __init__(self, tasks: TaskGroup, services: Services) -> None:
        """`tasks` outlasts every run, and is for the language's own helper processes."""
        self.services = services

    @abstractmethod
    async def validate(self, submission: Submission, *, thoroughly: bool) -> Validation | None:
        """Validate a submission, or return None if it is in another language. `thoroughly` goes on past errors."""

    @abstractmethod
    def load(self, source: str, args: bytes, compiled: bytes | None) -> ProgramSpec:
        """Rebuild a program from what its run has stored."""

    async def saved_workflows(self, context: LaunchContext) -> list[ScriptEntry]:
        """List the workflows that can be launched by name, for the catalog."""
        return []

    @staticmethod
    async def options_on_worker(kind: str, options: dict[str, Json], context: LaunchContext) -> dict[str, Json]:
        """Complete a call's options with what only the remote worker that runs it can know."""
        return options


class Languages:
    """One instance of each language, in the order in which they are offered a submission."""

    def __init__(self, table: Mapping[str, type[Language]], tasks: TaskGroup, services: Services) -> None:
        self.by_name = {name: language(tasks, services) for name, language in table.items()}

    async def validate(self, submission: Submission, *, thoroughly: bool = False) -> Validation:
        for language in self.by_name.values():
            if validation := await language.validate(submission, thoroughly=thoroughly):
                return validation
        raise AssertionError("the last language takes whatever the others do not")

    async def saved_workflows(self, context: LaunchContext) -> list[ScriptEntry]:
        return [each for language in self.by_name.values() for each in await language.saved_workflows(context)]

    async def spec_of(self, run: StoredRun) -> ProgramSpec:
        created, journal = run.state.created, run.journal
        source, args = await journal.read(created.source, str), await journal.unpack(created.args)
        compiled = await journal.unpack(created.compiled) if created.compiled else None
        return self.by_name[created.language].load(source, args, compiled)

"""Error codes, and errors as data and as exceptions. A message names the cause and, if there is one, the next step."""

from enum import StrEnum

from msgspec.structs import replace

from piewf_protocol.base import Json, Message


class Code(StrEnum):
    """Clients and scripts match on these, so none is ever renamed or removed."""

    AGENT_FAILED = "AGENT_FAILED"
    AGENT_LOOPING = "AGENT_LOOPING"
    AGENT_RESULT_COLLECTED = "AGENT_RESULT_COLLECTED"
    AGENT_TIMEOUT = "AGENT_TIMEOUT"
    AGENT_TURN_LIMIT = "AGENT_TURN_LIMIT"
    BUDGET_EXHAUSTED = "BUDGET_EXHAUSTED"
    CANCELLED = "CANCELLED"
    CLUSTER_UNAVAILABLE = "CLUSTER_UNAVAILABLE"
    CONFIG_ERROR = "CONFIG_ERROR"
    DAEMON_UNAVAILABLE = "DAEMON_UNAVAILABLE"
    DUPLICATE_NAME = "DUPLICATE_NAME"
    GLOBAL_COLLISION = "GLOBAL_COLLISION"
    GRAPHVIZ_FAILED = "GRAPHVIZ_FAILED"
    GRAPH_FAILED = "GRAPH_FAILED"
    INTERNAL_ERROR = "INTERNAL_ERROR"
    INVALID_GRAPH = "INVALID_GRAPH"
    INVALID_METADATA = "INVALID_METADATA"
    INVALID_REQUEST = "INVALID_REQUEST"
    INVALID_SCHEMA = "INVALID_SCHEMA"
    INVALID_SETTINGS = "INVALID_SETTINGS"
    INVALID_STATE = "INVALID_STATE"
    INVALID_SYNTAX = "INVALID_SYNTAX"
    LAND_BLOCKED = "LAND_BLOCKED"
    LAND_CHECK_FAILED = "LAND_CHECK_FAILED"
    LAND_CONFLICT = "LAND_CONFLICT"
    LAND_FAILED = "LAND_FAILED"
    MISSING_WORKFLOW = "MISSING_WORKFLOW"
    NOT_REMOTE = "NOT_REMOTE"
    PI_UNAVAILABLE = "PI_UNAVAILABLE"
    PROVIDER_UNAVAILABLE = "PROVIDER_UNAVAILABLE"
    REGISTRY_FROZEN = "REGISTRY_FROZEN"
    RESULT_INVALID = "RESULT_INVALID"
    RESUME_INCOMPATIBLE = "RESUME_INCOMPATIBLE"
    RPC_LIMIT_EXCEEDED = "RPC_LIMIT_EXCEEDED"
    RUN_DAMAGED = "RUN_DAMAGED"
    RUN_NOT_FOUND = "RUN_NOT_FOUND"
    SANDBOX_UNAVAILABLE = "SANDBOX_UNAVAILABLE"
    SCRIPT_ERROR = "SCRIPT_ERROR"
    SHELL_FAILED = "SHELL_FAILED"
    STORAGE_FAILED = "STORAGE_FAILED"
    TOOL_FAILED = "TOOL_FAILED"
    UNKNOWN_AGENT_TYPE = "UNKNOWN_AGENT_TYPE"
    UNKNOWN_METHOD = "UNKNOWN_METHOD"
    UNKNOWN_MODEL = "UNKNOWN_MODEL"
    UNKNOWN_TOOL = "UNKNOWN_TOOL"
    VERSION_MISMATCH = "VERSION_MISMATCH"
    WORKER_UNRESPONSIVE = "WORKER_UNRESPONSIVE"
    WORKTREE_FAILED = "WORKTREE_FAILED"


class NextStep(Message, frozen=True):
    """The action that an error advises, as an RPC call, for clients other than `piewfctl`."""

    command: str
    """The same action as a shell command. The error's message ends with it."""
    method: str
    params: dict[str, Json]


class Failure(Message, frozen=True):
    """An error as data: in an event, an outcome or a status."""

    code: str
    """A `Code`. It is typed as text so that an older reader accepts a newer code."""
    message: str
    line: int | None = None
    """The line of the user's script, when one is to blame."""
    next_step: NextStep | None = None
    before_command: str | None = None
    """The message up to the command of `next_step`, for a client that offers that step in another form."""
    script_fault: bool = False
    """Whether the script is to blame, under a code that has other causes too: a bad option, or an endless loop."""

    def with_next_step(self, words: str, step: NextStep) -> "Failure":
        """Return a copy with `step` as its next step, and with `words` and the step's command after its message."""
        text = self.message + words
        return replace(self, message=text + step.command, next_step=step, before_command=text)

    def __str__(self) -> str:
        first, newline, rest = self.message.partition("\n")
        of_what = " of the workflow" if " /" in first else ""  # After a path, a bare line number would mislead.
        return f"{self.code}: {first}{f' (line {self.line}{of_what})' if self.line else ''}{newline}{rest}"


GENERATED_HEADER = "// Generated, so errors name no line of it."
"""The first line of a script that a client generated, and whose line numbers would mean nothing to the user."""

INTERNAL_FAULT = Failure(
    Code.INTERNAL_ERROR, "piewfd has a fault. Its log, which `piewfctl daemon status` names, has more."
)


class WorkflowError(Exception):
    """An error that a user can act on. Any other exception is a bug in piewfd."""

    def __init__(self, code: str, message: str, line: int | None = None) -> None:
        self.failure = Failure(str(code), message, line)
        super().__init__(str(self.failure))

    @classmethod
    def of(cls, failure: Failure) -> "WorkflowError":
        error = cls(failure.code, failure.message, failure.line)
        error.failure = failure
        return error

    @property
    def code(self) -> str:
        return self.failure.code

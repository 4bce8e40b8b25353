"""The request, events and replies of an agent's session, which are the same for every harness.

A session sends events until it ends with `Answered` or `Failed`. Some events wait for a reply, as their docstrings say.
"""

from typing import Literal

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Accounting
from piewf_protocol.errors import Failure
from piewf_protocol.transport import LOCAL

RESULT_TOOL = "workflow_result"
SPAWN_TOOL = "agent"
CHILD_TOOLS = (SPAWN_TOOL, "get_subagent_result", "steer_subagent")

ContextScope = Literal["global", "project", "cwd"]


class TaggedMessage(Message, frozen=True, tag_field="type"):
    pass


class Skill(Message, frozen=True):
    name: str
    path: str


class Continuation(Message, frozen=True):
    """The place of a handle's later turn in the session file. Only entries in `section` count as its work and cost."""

    section: str
    after: str
    """The entry that a new section branches from."""


class Display(Message, frozen=True):
    """How a terminal shows its agent."""

    title: str
    held: bool
    """Whether the agent waits for a person's input, rather than work by itself."""


class ToolSandbox(Message, frozen=True):
    """The sandbox for an agent's `bash`, `write` and `edit`."""

    command: list[str]
    """`bwrap` with its options. The harness appends `--chdir`, `--` and a command."""
    workspace: str
    network: bool


class InWorktree(Message, frozen=True):
    """The top folders of an agent's worktree, of the user's checkout that it replaces, and of the store."""

    root: str
    checkout: str
    store: str
    earlier: list[str] = []
    """The top folders of the other worktrees that its conversation has worked in, as a fork's may have."""


class SessionRequest(Message, frozen=True, kw_only=True):
    """A task and the configuration to work on it with. If `session_file` already holds the task, it is resumed."""

    cwd: str
    env: dict[str, str]
    """The whole environment of the agent's commands."""
    session_file: str
    prompt: str
    notes: list[str]
    """Messages from the daemon, which follow the prompt separately so that it stays exactly as written."""
    model: str
    """`provider/id`."""
    thinking: str
    tools: list[str]
    extensions: list[str]
    skills: list[Skill]
    context_files: list[ContextScope]
    output_schema: dict[str, Json] | None
    continuation: Continuation | None = None
    child_tools: list[str] = []
    """The members of `CHILD_TOOLS` that the harness must supply."""
    system_prompt: str | None = None
    """Replaces the harness's own prompt and any SYSTEM.md."""
    base_prompt: str | None = None
    """Replaces the harness's own prompt if there is no `system_prompt`."""
    system_prompt_append: str = ""
    settings: dict[str, Json] = {}
    """The effective `extensionSettings`."""
    display: Display | None = None
    sandbox: ToolSandbox | None = None
    worktree: InWorktree | None = None
    has_tool_hooks: bool = False
    """Whether to send a `ToolUse` for each call and each result of a tool."""
    is_out_of_turns: bool = False
    """Whether even its first request needs a `Gate`. It is resumed only because it may already hold a result."""


# Events


class SetUp(TaggedMessage, frozen=True, tag="setUp"):
    """The setup hooks have run, and left this configuration."""

    hooks: list[str]
    transport: str
    model: str
    thinking: str
    tools: list[str]
    cwd: str
    removed_skills: list[str] = []
    removed_extensions: list[str] = []
    guards: list[str] = []
    replaced_tools: list[str] = []


class Opened(TaggedMessage, frozen=True, tag="opened"):
    """The session has been created or resumed."""

    session_id: str
    thinking: str
    """The level in force, which the harness may have clamped."""
    spent: Accounting
    """In every event, this is the session's total so far, including what it spent before it was resumed."""
    transport: str = LOCAL
    locator: Json = None


class Warned(TaggedMessage, frozen=True, tag="warned"):
    message: str


class Metered(TaggedMessage, frozen=True, tag="metered"):
    """The session has spent more between two replies."""

    spent: Accounting


class Active(TaggedMessage, frozen=True, tag="active"):
    """A reply is streaming, a tool is printing, or Pi waits to retry. It is sent at most a few times a second."""


class SystemPrompt(TaggedMessage, frozen=True, tag="systemPrompt"):
    """The system prompt as the model gets it. It is sent again only if it changes."""

    text: str


class PromptPrefix(Message, frozen=True):
    """A beginning of a prompt at which the provider caches it."""

    key: str
    """A hash that is equal for prompts that are equal this far."""
    tokens: int
    """An estimate."""


class Responding(TaggedMessage, frozen=True, tag="responding"):
    """The response to a request whose `Gate` had prefixes has begun, so others can read its prompt from the cache."""


class Replied(TaggedMessage, frozen=True, tag="replied"):
    """The model has finished a reply."""

    text: str
    spent: Accounting


class Refused(TaggedMessage, frozen=True, tag="refused"):
    """A model request has failed. The session waits for `Retry` or `Proceed`."""

    message: str
    spent: Accounting
    status: int | None = None
    headers: dict[str, str] = {}
    """The headers that say when to retry."""
    is_transient: bool = False


class Gate(TaggedMessage, frozen=True, tag="gate"):
    """The session is about to run tools or ask the model again, and waits for `Proceed`. A result is never gated."""

    before: Literal["tools", "turn"]
    tools: list[str] = []
    """The names of those tools, if they are known."""
    prefixes: list[PromptPrefix] = []
    """Those of the request, shortest first, if its provider caches prompts."""


class Held(TaggedMessage, frozen=True, tag="held"):
    """A person has interrupted an agent in a terminal, and it now waits for their input."""


class ToolStarted(TaggedMessage, frozen=True, tag="toolStarted"):
    call: str
    name: str
    file: str | None = None
    """The absolute path that `write` or `edit` is about to change. Other arguments may hold secrets."""


class ToolEnded(TaggedMessage, frozen=True, tag="toolEnded"):
    call: str
    failed: bool
    digest: str | None = None
    """For a call that ended by itself, a hash of its tool, arguments and output."""


class ToolUse(TaggedMessage, frozen=True, tag="toolUse"):
    """A tool's call or result, which waits for a `Verdict`. An error refuses a call, and is appended to a result."""

    event: Literal["pre_tool_use", "post_tool_use", "post_tool_use_failure"]
    call: str
    name: str
    input: dict[str, Json]
    output: str | None = None


class Proposed(TaggedMessage, frozen=True, tag="proposed"):
    """A result, which waits for a `Verdict`. If it is refused, a lossless coercion may follow."""

    value: Json
    is_steered: bool = False
    """Whether a person has typed steering in its terminal that the model has not read yet."""


class KnownChildren(TaggedMessage, frozen=True, tag="knownChildren"):
    """The IDs of the children in a resumed session's history, and of those that it knows to have failed."""

    children: list[str]
    given_up: list[str]


class ChildRequest(TaggedMessage, frozen=True):
    """A call of one of the `CHILD_TOOLS`, which waits for a `ChildResponse`."""

    call: int


class StartChild(ChildRequest, frozen=True, tag="startChild"):
    prompt: str
    options: dict[str, Json]


class AwaitChild(ChildRequest, frozen=True, tag="awaitChild"):
    id: str


class SteerChild(ChildRequest, frozen=True, tag="steerChild"):
    id: str
    message: str
    occurrence: int | None = None
    """For a replayed call, which may have been served already: how many identical calls the session has made."""


class Answered(TaggedMessage, frozen=True, tag="answered"):
    """The session has ended with a result."""

    value: Json
    spent: Accounting


class Failed(TaggedMessage, frozen=True, tag="failed"):
    """The work has ended without a result. After CANCELLED or STORAGE_FAILED, a session can be resumed."""

    failure: Failure
    spent: Accounting | None = None
    hook: str | None = None
    """The setup hook that caused the failure."""


# Replies


class Proceed(TaggedMessage, frozen=True, tag="proceed"):
    """Opens a `Gate`, or leaves a `Refused` request to the harness's own retries."""


class Retry(TaggedMessage, frozen=True, tag="retry"):
    """Tells a `Refused` session to send a `Gate` at once, because the governor decides when it tries again."""


class Verdict(TaggedMessage, frozen=True, tag="verdict"):
    """Says what is wrong with a `Proposed` or a `ToolUse`, or accepts it with None."""

    error: str | None
    is_postponed: bool = False
    """Whether the result is valid, but the model must first read new steering. That is not one of its tries."""
    misquoted: list[list[str | int]] = []
    """The places in a refused result that hold text where a list or an object belongs."""


class Steer(TaggedMessage, frozen=True, tag="steer"):
    """Text for the model to read before its next turn."""

    text: str


class ChildResponse(TaggedMessage, frozen=True, tag="childResponse"):
    """The answer to a `ChildRequest`. Encode `value` with msgspec, since it may hold structs and raw JSON."""

    call: int
    value: Json
    failure: Failure | None = None


_Progress = SetUp | Opened | Warned | Metered | SystemPrompt | Replied | Held | ToolStarted | ToolEnded | KnownChildren
_Question = Refused | Gate | ToolUse | Proposed | StartChild | AwaitChild | SteerChild
SessionEvent = _Progress | Responding | Active | _Question | Answered | Failed
SessionReply = Proceed | Retry | Verdict | Steer | ChildResponse

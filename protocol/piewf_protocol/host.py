"""What the daemon and an agent host say to each other.

`make types` turns this into the host's `messages.ts`. The host's first line is a `Greeting`.
Each other line is an envelope: the number of an exchange, and one order or report that belongs to it.
An exchange begins with an `Opening`, and the host closes it with its answer or `Failed`.
"""

from typing import Literal

from piewf_protocol.actions import Dialog, OfferedActions
from piewf_protocol.base import Json, Message
from piewf_protocol.catalog import AliasEntry, FunctionEntry, Problem, RoleEntry
from piewf_protocol.errors import Failure
from piewf_protocol.settings import Layer
from piewf_protocol.transport import LOCAL, SessionReference
from piewf_protocol.usage import Accounting

BUNDLED = "builtin:"
"""How the `file` of what we register ourselves begins."""
RESULT_TOOL = "workflow_result"
SPAWN_TOOL = "agent"
CHILD_TOOLS = (SPAWN_TOOL, "get_subagent_result", "steer_subagent")

ContextScope = Literal["global", "project", "cwd"]


class HostMessage(Message, frozen=True, tag_field="type"):
    pass


class Greeting(Message, frozen=True):
    """The versions that the host turned out to run on."""

    pi: str
    node: str | None
    """None in a Pi that is one binary."""


class Project(Message, frozen=True):
    """A launch folder, and the extensions that may run there. Their providers serve all its agents."""

    cwd: str
    trusted: bool
    extensions: list[str]
    keeper: str | None = None
    """Names the `Keep` that holds it, if one does."""
    unasked: bool = False
    """As it was `Discovered`."""


class RunFacts(Message, frozen=True):
    run_id: str
    session_id: str
    name: str
    description: str | None
    args: Json


class Preparer(Message, frozen=True):
    """A preparation hook."""

    name: str
    file: str
    options_schema: dict[str, Json] = {}
    opt_in: bool = False
    """Whether it is only for calls that give an option which it declares."""


class Role(Message, frozen=True):
    entry: RoleEntry
    bundled: bool = False
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    doubts: list[str] = []
    """What its file says to no effect. Each goes on from the file's name."""


class Registered(Message, frozen=True):
    """What a project's extensions have registered."""

    custom: bool
    """Whether any of it is the user's own, and so can change."""
    functions: list[FunctionEntry]
    aliases: list[AliasEntry] = []
    validates_settings: bool = False
    preparers: list[Preparer] = []
    """In the order in which they run."""
    roles: list[Role] = []
    casts: dict[str, list[str]] = {}
    """The roles that a function is known to use, by its name."""
    failed: list[str] = []
    """The extensions that did not load, and so may have had more to register."""
    setup_hooks: list[str] = []
    attempt_actions: list[str] = []


class Skill(Message, frozen=True):
    name: str
    path: str


class Continuation(Message, frozen=True):
    """What makes a task a later turn of a handle. Only the entries of its `section` count as its work and its cost."""

    section: str
    after: str
    """The entry that a new section branches from."""


class Configuration(Message, frozen=True):
    """What preparation hooks work on. The three lists are selectors."""

    tools: list[str]
    skills: list[str]
    extensions: list[str]
    system_prompt_append: str
    settings: dict[str, Json]
    label: str | None = None
    model: str | None = None
    context_files: list[ContextScope] | None = None
    system_prompt: str | None = None


class Capabilities(Message, frozen=True):
    """The names that an agent's selectors choose from."""

    tools: list[str]
    skills: list[str]
    extensions: list[str]


class AgentIdentity(Message, frozen=True):
    structural_path: list[str]
    call_site: str
    occurrence: int
    parent_breadcrumb: str | None = None
    worktree_owner: str | None = None


class Guards(Message, frozen=True):
    """What a child is held to, of all that setup hooks did to its ancestors."""

    hooks: list[str]
    """Those that guarded one. They are run with `options` laid over the child's."""
    options: dict[str, Json]
    stand_ins: list[str]
    """The tools that were replaced. The child has one only if it is replaced again."""


class AgentCall(Message, frozen=True):
    """What setup hooks and transports are told of an agent, and what they are held to."""

    path: str
    label: str
    options: dict[str, Json]
    identity: AgentIdentity
    attempt: int
    excluded_tools: list[str]
    aliases: dict[str, str]
    """Each followed to its end."""
    spent: Accounting | None = None
    """What the log has of this attempt. Another transport's session may count from nothing again."""
    interrupted: SessionReference | None = None
    guards: Guards | None = None
    """For a child."""


class AttemptRecords(Message, frozen=True):
    """What an attempt action is shown, in the shapes of the module's `agents.ts`."""

    run_id: str
    path: str
    agent: dict[str, Json]
    attempt: dict[str, Json]
    run: dict[str, Json] | None = None
    """None for a subagent."""


class Display(Message, frozen=True):
    """How a host that runs in a terminal is to show its one agent."""

    title: str
    held: bool
    """Whether the agent waits for a person, rather than work by itself."""


class Confined(Message, frozen=True):
    """The sandbox of an agent's `bash`, `write` and `edit`."""

    command: list[str]
    """`bwrap` with its options, for `--chdir`, `--` and a command to follow."""
    workspace: str
    network: bool


class InWorktree(Message, frozen=True):
    """The worktree that an agent works in, and the user's checkout that it stands for. All three are top folders."""

    root: str
    checkout: str
    store: str


# Orders


class Discover(HostMessage, frozen=True, tag="discover"):
    """List a folder's extensions without running any. With `trusted` unset, Pi's own decision applies."""

    cwd: str
    trusted: bool | None
    brought: list[str] = []
    """Paths to put first, and `!PATH` for each that is to be left out."""


class Survey(HostMessage, frozen=True, tag="survey"):
    """Load a project afresh, and say what its agents can use."""

    project: Project


class Keep(HostMessage, frozen=True, tag="keep"):
    """Until this is aborted, serve orders for `project` from its last survey, whatever later surveys find."""

    project: Project
    run: RunFacts


class Consult(HostMessage, frozen=True, tag="consult"):
    """Have the validators judge the settings, and resolve these dynamic aliases. The value maps each to its target."""

    project: Project
    layers: list[Layer]
    settings: dict[str, Json]
    aliases: list[str]
    model: str | None


class Prepare(HostMessage, frozen=True, tag="prepare"):
    """Run these preparation hooks, in this order. The value is the `Configuration` that they leave."""

    project: Project
    hooks: list[str]
    custom: bool
    """As the run's survey found it. If it is false, the run sees nothing that the user has added since."""
    configuration: Configuration
    options: dict[str, Json]
    cwd: str
    model: str | None
    """The default, as `provider/id:thinking`."""
    aliases: dict[str, str]
    dynamic_aliases: dict[str, str]
    layers: list[Layer]
    capabilities: Capabilities
    mode: Literal["execution", "inspection"]


class Identify(HostMessage, frozen=True, tag="identify"):
    """The value is the `Account` that this model is asked on."""

    project: Project
    model: str


class Invoke(HostMessage, frozen=True, tag="invoke"):
    """Run a registered function's body from the top."""

    project: Project
    run: RunFacts
    name: str
    input: dict[str, Json]
    settings: dict[str, Json]
    path: str


class Hand(HostMessage, frozen=True, tag="hand"):
    """The outcome of one of a body's calls, or the answer to a `ChildRequest`."""

    call: int
    value: Json
    failure: Failure | None
    path: str


class Converse(HostMessage, frozen=True, tag="converse"):
    """Work on a task until there is a result. If `session_file` already holds the task, go on from there."""

    project: Project
    cwd: str
    """Where the agent works: the project's folder, or its counterpart in a worktree."""
    env: dict[str, str]
    """The whole environment of the agent's commands."""
    session_file: str
    prompt: str
    notes: list[str]
    """Control text. It follows the task as messages of its own, so that the task stays exactly as written."""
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
    """Those of the tools for child agents that the host is to supply."""
    system_prompt: str | None = None
    """In place of Pi's, and of any SYSTEM.md."""
    base_prompt: str | None = None
    """In place of Pi's, for want of a `system_prompt`."""
    system_prompt_append: str = ""
    settings: dict[str, Json] = {}
    """The effective `extensionSettings`."""
    display: Display | None = None
    call: AgentCall | None = None
    """If there is one, the project's setup hooks run, and `SetUp` follows them. The project must be kept."""
    confined: Confined | None = None
    worktree: InWorktree | None = None
    has_tool_hooks: bool = False
    """If so, each call and each result of a tool is reported as a `ToolUse`."""


class Inspect(HostMessage, frozen=True, tag="inspect"):
    """Run the setup hooks for inspection, and say what the agent would have. No model is asked, and no file written."""

    converse: Converse


class Offer(HostMessage, frozen=True, tag="offer"):
    """List the attempt actions that are visible for an agent."""

    project: Project
    records: AttemptRecords


class Act(HostMessage, frozen=True, tag="act"):
    """Run one of those."""

    project: Project
    records: AttemptRecords
    name: str


class Answer(HostMessage, frozen=True, tag="answer"):
    """What a person said to an `Asked`, or None if they dismissed it."""

    dialog: int
    value: bool | str | None


class Proceed(HostMessage, frozen=True, tag="proceed"):
    """The answer to a `Gate`; and to a `Refused` that is left to Pi's own retries."""


class Again(HostMessage, frozen=True, tag="again"):
    """The answer to a `Refused` that the governor sees to: come to the gate again at once."""


class Verdict(HostMessage, frozen=True, tag="verdict"):
    """The answer to a `Proposed` or a `ToolUse`: what is wrong with it, or None to accept it."""

    objection: str | None


class Steer(HostMessage, frozen=True, tag="steer"):
    """Text for the model to read before its next turn."""

    text: str


class Abort(HostMessage, frozen=True, tag="abort"):
    """End the exchange now. A conversation leaves a session that a later `Converse` can continue."""


# Reports


class Discovered(HostMessage, frozen=True, tag="discovered"):
    trusted: bool
    extensions: list[str]
    """Real paths, and `builtin:NAME`."""
    trust_required: bool = False
    """Whether the folder has any of the files that Pi or we load only if it is trusted."""
    trust_source: str = ""
    """What decided `trusted`, in words."""
    registrants: list[str] = []
    """Those of them that are written for workflows."""
    unasked: bool = False
    """Whether it is trusted only because nothing in it makes Pi ask. That trust covers nothing that would."""


class Surveyed(HostMessage, frozen=True, tag="surveyed"):
    pi_version: str
    models: list[str]
    """`provider/id` of each model that has credentials."""
    default_model: str | None
    """`provider/id:thinking`: what Pi itself would start with here."""
    tools: list[str]
    """The tools that Pi would turn on."""
    optional_tools: list[str]
    """Pi's other built-in tools, which an agent gets only by naming them."""
    skills: list[Skill]
    problems: list[Problem]
    registered: Registered
    base_prompt: str | None = None
    """The text of the nearest `SYSTEM.md` for agents."""
    prices: dict[str, float] = {}
    """Of a million tokens of each model's output."""


class Stepped(HostMessage, frozen=True, tag="stepped"):
    """What a function's body has said, as a program would."""

    sayings: list[Json]
    handed: int
    """How many outcomes it has had; or -1, if more of this step follows."""


class Done(HostMessage, frozen=True, tag="done"):
    """Closes an exchange that has no answer of its own."""

    value: Json


class Inspected(HostMessage, frozen=True, tag="inspected"):
    system_prompt: str
    tools: list[str]
    """Those that the model is shown, less the one that it answers with."""
    prompt: str
    model: str
    thinking: str
    cwd: str
    extensions: list[str]
    skills: list[Skill]
    hooks: list[str]
    """In the order in which they ran."""
    transport: str
    warnings: list[str] = []


class Offered(HostMessage, frozen=True, tag="offered"):
    offered: OfferedActions


class Asked(HostMessage, frozen=True, tag="asked"):
    dialog: Dialog


class SetUp(HostMessage, frozen=True, tag="setUp"):
    """The hooks have run, and the agent's time begins."""

    hooks: list[str]
    transport: str
    model: str
    thinking: str
    tools: list[str]
    cwd: str
    removed_skills: list[str] = []
    removed_extensions: list[str] = []
    guards: list[str] = []
    stand_ins: list[str] = []


class Warned(HostMessage, frozen=True, tag="warned"):
    message: str


class Opened(HostMessage, frozen=True, tag="opened"):
    session_id: str
    thinking: str
    """The level in force, which Pi may have clamped."""
    spent: Accounting
    """Here and below: all that the session has cost so far, earlier conversations included."""
    transport: str = LOCAL
    locator: Json = None


class Metered(HostMessage, frozen=True, tag="metered"):
    """Another transport's session may spend between its replies."""

    spent: Accounting


class SystemPrompt(HostMessage, frozen=True, tag="systemPrompt"):
    """The system prompt as the model gets it. Sent again only if it changes."""

    text: str


class Replied(HostMessage, frozen=True, tag="replied"):
    """The model has finished a reply."""

    text: str
    spent: Accounting


class Refused(HostMessage, frozen=True, tag="refused"):
    """A request has failed. It waits for `Again` or `Proceed`."""

    message: str
    spent: Accounting
    status: int | None = None
    headers: dict[str, str] = {}
    """Those that tell when to retry."""
    is_transient: bool = False
    """Whether Pi takes it for a passing fault."""


class Gate(HostMessage, frozen=True, tag="gate"):
    """More work is about to begin, and waits for `Proceed`. A result is never held up."""

    before: Literal["tools", "turn"]


class Held(HostMessage, frozen=True, tag="held"):
    """A person has interrupted an agent that worked by itself in a terminal, and it now waits for them."""


class ToolStarted(HostMessage, frozen=True, tag="toolStarted"):
    call: str
    name: str
    file: str | None = None
    """The absolute path that Pi's own `write` or `edit` is about to change. Other arguments may hold secrets."""


class ToolEnded(HostMessage, frozen=True, tag="toolEnded"):
    call: str
    failed: bool


class ToolUse(HostMessage, frozen=True, tag="toolUse"):
    """Waits for a `Verdict`. An objection refuses a call, and is added to a result."""

    event: Literal["pre_tool_use", "post_tool_use", "post_tool_use_failure"]
    call: str
    name: str
    input: dict[str, Json]
    output: str | None = None


class Proposed(HostMessage, frozen=True, tag="proposed"):
    """A result for `output_schema`, which waits for a `Verdict`. If it is refused, a lossless coercion may follow."""

    value: Json


class Rejoined(HostMessage, frozen=True, tag="rejoined"):
    """The IDs of the children that the session has been told of, and of those that it knows to have failed."""

    children: list[str]
    given_up: list[str]


class ChildRequest(HostMessage, frozen=True):
    """A call of one of the tools for child agents, which waits for a `Hand`."""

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
    """For a call that is replayed, and so may have been served: its number among its equals in the session."""


class Answered(HostMessage, frozen=True, tag="answered"):
    value: Json
    spent: Accounting


class Failed(HostMessage, frozen=True, tag="failed"):
    """Closes any exchange. After `Abort` the code is CANCELLED.

    It is STORAGE_FAILED, with Node's own words, if the session file cannot be written. That session can be continued.
    """

    failure: Failure
    spent: Accounting | None = None
    hook: str | None = None
    """The setup hook that is to blame."""


Opening = Discover | Survey | Keep | Consult | Prepare | Identify | Invoke | Converse | Inspect | Offer | Act
Order = Opening | Hand | Answer | Proceed | Again | Verdict | Steer | Abort
Closing = Discovered | Surveyed | Done | Inspected | Offered | Answered | Failed
OfSession = (
    SetUp | Opened | Metered | SystemPrompt | Replied | Refused | Gate | Held | ToolStarted | ToolEnded | Proposed
)
OfChildren = Rejoined | StartChild | AwaitChild | SteerChild
Report = Closing | Stepped | Asked | OfSession | ToolUse | Warned | OfChildren


class OrderEnvelope(Message, frozen=True):
    exchange: int
    order: Order


class ReportEnvelope(Message, frozen=True):
    exchange: int
    report: Report

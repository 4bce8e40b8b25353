"""The messages between the daemon and a Pi host, apart from those of a session, which are in `agents.py`.

`make types` turns both into the host's `messages.ts`. The host's first line is a `Greeting`. Every other line is an
envelope with the number of an exchange and one message. An `OpeningRequest` begins an exchange, and a `FinalResponse`
ends it.
"""

from typing import Literal

from piewf_protocol import agents
from piewf_protocol.actions import Dialog, OfferedActions
from piewf_protocol.agents import ContextScope, SessionRequest, Skill, TaggedMessage
from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Accounting
from piewf_protocol.catalog import AliasEntry, FunctionEntry, Problem, RoleEntry
from piewf_protocol.errors import Failure
from piewf_protocol.settings import Layer
from piewf_protocol.transport import SessionReference

BUNDLED = "builtin:"
"""The prefix of the `file` of everything that piewfd itself registers."""

RUNNING_CODE_BYTES = 8192
"""The room for a `RunningCode` at the start of a host's status file."""


class RunningCode(Message, frozen=True):
    """The code that a host is running."""

    exchange: int
    """The exchange that it runs for, or 0."""
    extension: str | None = None
    part: str | None = None
    """Which part of the extension, such as "the tool deploy"."""
    is_loading: bool = False
    requests_read: int = 0
    """How many of the daemon's lines the host has read."""


class Greeting(Message, frozen=True):
    """The versions that the host runs on."""

    pi: str
    node: str | None
    """None if Pi is a single binary."""


class Project(Message, frozen=True):
    """A launch folder and the extensions that may run there. Their model providers serve all its agents."""

    cwd: str
    trusted: bool
    extensions: list[str]
    pin_id: str | None = None
    """Identifies the `Pin` that holds it, if there is one."""
    trusted_by_default: bool = False
    """Copied from `Discovered`."""


class RunInfo(Message, frozen=True):
    """What extensions are told about a run."""

    run_id: str
    session_id: str
    name: str
    description: str | None
    args: Json


class PreparationHook(Message, frozen=True):
    name: str
    file: str
    options_schema: dict[str, Json] = {}
    opt_in: bool = False
    """Whether it runs only for calls that use an option which it declares."""


class Role(Message, frozen=True):
    entry: RoleEntry
    bundled: bool = False
    tools: list[str] = []
    skills: list[str] = []
    extensions: list[str] = []
    warnings: list[str] = []
    """The parts of its file that have no effect. Each completes a sentence that begins with the file's name."""


class Registered(Message, frozen=True):
    """What a project's extensions have registered."""

    custom: bool
    """Whether any of it is the user's own, and so can change."""
    functions: list[FunctionEntry]
    aliases: list[AliasEntry] = []
    validates_settings: bool = False
    preparation_hooks: list[PreparationHook] = []
    """In the order in which they run."""
    roles: list[Role] = []
    required_roles: dict[str, list[str]] = {}
    """The roles that each function is known to use."""
    failed: list[str] = []
    """The extensions that did not load, and so may have had more to register."""
    setup_hooks: list[str] = []
    attempt_actions: list[str] = []


class Configuration(Message, frozen=True):
    """The part of an agent's options that preparation hooks can rewrite. The three lists are selectors."""

    tools: list[str]
    skills: list[str]
    extensions: list[str]
    system_prompt_append: str
    settings: dict[str, Json]
    label: str | None = None
    model: str | None = None
    context_files: list[ContextScope] | None = None
    system_prompt: str | None = None
    max_turns: int | None = None


class Candidates(Message, frozen=True):
    """The names that an agent's selectors choose from."""

    tools: list[str]
    skills: list[str]
    extensions: list[str]


class AgentIdentity(Message, frozen=True):
    """An agent's place in its workflow, as setup hooks see it."""

    structural_path: list[str]
    call_site: str
    occurrence: int
    parent_breadcrumb: str | None = None
    worktree_owner: str | None = None


class Guards(Message, frozen=True):
    """The restrictions that setup hooks put on a child's ancestors, which bind the child too."""

    hooks: list[str]
    """The hooks that restricted an ancestor. They run with `options` laid over the child's."""
    options: dict[str, Json]
    replaced_tools: list[str]
    """The tools that a hook replaced. The child gets one only if it is replaced again."""


class AgentCall(Message, frozen=True):
    """What setup hooks and transports are told about an agent, and the limits on what they may change."""

    path: str
    label: str
    options: dict[str, Json]
    identity: AgentIdentity
    attempt: int
    excluded_tools: list[str]
    aliases: dict[str, str]
    """The final target of each model alias."""
    spent: Accounting | None = None
    """This attempt's logged spending. Another transport's session may start counting from zero again."""
    interrupted: SessionReference | None = None
    guards: Guards | None = None


class AttemptRecords(Message, frozen=True):
    """What an attempt action is shown, in the shapes that the module's `agents.ts` defines."""

    run_id: str
    path: str
    agent: dict[str, Json]
    attempt: dict[str, Json]
    run: dict[str, Json] | None = None
    """None for a subagent."""


# Requests


class Discover(TaggedMessage, frozen=True, tag="discover"):
    """List a folder's extensions without running any. If `trusted` is None, Pi decides."""

    cwd: str
    trusted: bool | None
    extra_extensions: list[str] = []
    """Paths to put first, and `!PATH` for each one to leave out."""


class LoadRegistry(TaggedMessage, frozen=True, tag="loadRegistry"):
    """Load a project's extensions afresh, and return a `RegistrySnapshot`."""

    project: Project


class Pin(TaggedMessage, frozen=True, tag="pin"):
    """Serve `project` from the extensions as they were last loaded, and not from later loads, until this is aborted."""

    project: Project
    run: RunInfo


class ResolveSettings(TaggedMessage, frozen=True, tag="resolveSettings"):
    """Run the validators of the settings, and return the target of each of these dynamic aliases."""

    project: Project
    layers: list[Layer]
    settings: dict[str, Json]
    aliases: list[str]
    model: str | None


class Prepare(TaggedMessage, frozen=True, tag="prepare"):
    """Run these preparation hooks in order, and return the resulting `Configuration`."""

    project: Project
    hooks: list[str]
    custom: bool
    """Copied from the run's snapshot. If it is false, the run sees nothing that the user has added since."""
    configuration: Configuration
    options: dict[str, Json]
    cwd: str
    model: str | None
    """The default, as `provider/id:thinking`."""
    aliases: dict[str, str]
    dynamic_aliases: dict[str, str]
    layers: list[Layer]
    capabilities: Candidates
    mode: Literal["execution", "inspection"]


class GetAccount(TaggedMessage, frozen=True, tag="getAccount"):
    """Return the provider `Account` that this model's requests use."""

    project: Project
    model: str


class Invoke(TaggedMessage, frozen=True, tag="invoke"):
    """Run a registered function from its start."""

    project: Project
    run: RunInfo
    name: str
    input: dict[str, Json]
    settings: dict[str, Json]
    path: str


class DeliverOutcome(TaggedMessage, frozen=True, tag="deliver"):
    """The outcome of one of a registered function's calls."""

    call: int
    value: Json
    failure: Failure | None
    path: str


class RunAgent(SessionRequest, frozen=True, kw_only=True, tag_field="type", tag="runAgent"):
    """Open or resume an agent's session, and work until it has a result."""

    project: Project
    call: AgentCall | None = None
    """If this is set, the project's setup hooks run first and `SetUp` follows. The project must be pinned."""


class Inspect(TaggedMessage, frozen=True, tag="inspect"):
    """Run the setup hooks and describe the resulting agent, without asking a model or writing a file."""

    agent: RunAgent
    call: AgentCall


class ListActions(TaggedMessage, frozen=True, tag="listActions"):
    """List the attempt actions that apply to an agent."""

    project: Project
    records: AttemptRecords


class RunAction(TaggedMessage, frozen=True, tag="runAction"):
    project: Project
    records: AttemptRecords
    name: str


class AnswerDialog(TaggedMessage, frozen=True, tag="answerDialog"):
    """A person's answer to a `DialogOpened`, or None if they dismissed it."""

    dialog: int
    value: bool | str | None


class Abort(TaggedMessage, frozen=True, tag="abort"):
    """End the exchange now. An agent's session can be resumed afterwards."""


class Ping(TaggedMessage, frozen=True, tag="ping"):
    """Answer with `Done` at once. It opens no exchange."""


# Responses


class Discovered(TaggedMessage, frozen=True, tag="discovered"):
    """A folder's trust and its extensions."""

    trusted: bool
    extensions: list[str]
    """Real paths, and `builtin:NAME`."""
    trust_required: bool = False
    """Whether the folder has files that are loaded only if it is trusted."""
    trust_source: str = ""
    """What decided `trusted`, in words."""
    workflow_extensions: list[str] = []
    """The extensions that are written for workflows."""
    trusted_by_default: bool = False
    """Whether it is trusted only because it has no file that makes Pi ask. Such files are then still not trusted."""


class RegistrySnapshot(TaggedMessage, frozen=True, tag="registrySnapshot"):
    """The models, tools, skills and registrations that a project had when its extensions were loaded."""

    pi_version: str
    models: list[str]
    """`provider/id` of each model that has credentials."""
    default_model: str | None
    """The model that Pi itself would start with, as `provider/id:thinking`."""
    tools: list[str]
    """The tools that are on by default."""
    optional_tools: list[str]
    """The tools that an agent gets only by naming them."""
    skills: list[Skill]
    problems: list[Problem]
    registered: Registered
    base_prompt: str | None = None
    """The text of the nearest `SYSTEM.md` for agents."""
    prices: dict[str, float] = {}
    """Each model's price for a million output tokens."""


class FunctionCommands(TaggedMessage, frozen=True, tag="commands"):
    """The commands that a registered function has emitted, which have the same form as a script's."""

    commands: list[Json]
    delivered: int
    """How many outcomes it has received, or -1 if more commands of the same step follow."""


class Done(TaggedMessage, frozen=True, tag="done"):
    """The return value of a request that has no response type of its own."""

    value: Json


class Inspected(TaggedMessage, frozen=True, tag="inspected"):
    """An agent's configuration after its setup hooks."""

    system_prompt: str
    tools: list[str]
    """The tools that the model is shown, without the result tool."""
    prompt: str
    model: str
    thinking: str
    extensions: list[str]
    skills: list[Skill]
    hooks: list[str]
    """In the order in which they ran."""
    transport: str
    warnings: list[str] = []


class ActionsListed(TaggedMessage, frozen=True, tag="actionsListed"):
    offered: OfferedActions


class DialogOpened(TaggedMessage, frozen=True, tag="dialogOpened"):
    dialog: Dialog


_AboutProject = Discover | LoadRegistry | Pin | ResolveSettings | GetAccount
OpeningRequest = _AboutProject | Prepare | Invoke | RunAgent | Inspect | ListActions | RunAction
HostRequest = OpeningRequest | DeliverOutcome | AnswerDialog | Abort | Ping | agents.SessionReply
FinalResponse = Discovered | RegistrySnapshot | Done | Inspected | ActionsListed | agents.Answered | agents.Failed
HostResponse = FinalResponse | FunctionCommands | DialogOpened | agents.SessionEvent


class RequestEnvelope(Message, frozen=True):
    exchange: int
    request: HostRequest


class ResponseEnvelope(Message, frozen=True):
    exchange: int
    response: HostResponse

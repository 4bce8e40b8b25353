"""The events of an agent between its request and its outcome."""

from msgspec import field

from piewf_protocol.base import Json
from piewf_protocol.budget import Accounting, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.events.base import OperationEvent, Payload, TranscriptPosition
from piewf_protocol.governor import RefusalCause
from piewf_protocol.terminal import Release
from piewf_protocol.transport import LOCAL


class AgentPrepared(OperationEvent, frozen=True, kw_only=True, tag="agent.prepared"):
    """Fixes the agent's model and capabilities for all its attempts."""

    model: str
    thinking: str
    resources: Payload = field(name="equipment")
    """`{tools, extensions, skills, contextFiles, excludedTools?, systemPrompt?, systemPromptAppend?, settings?}`."""
    label: str | None = None
    """A label that a preparation hook gave."""
    role: str | None = None
    named: str | None = None
    """The model as the call or a hook named it."""
    max_turns: int | None = None
    """The limit that its agent file or a hook gave, which the call's own overrules."""


class AgentCarried(OperationEvent, frozen=True, kw_only=True, tag="agent.carried"):
    """The agent's first attempt continues a copy of a session that an earlier run began, and paid `spent` for."""

    source: str
    transcript: str
    spent: Accounting
    section: str | None = None
    out_of_turns: bool = False
    """Whether `maxTurns` had ended it, so that its model was told to finish."""


class AgentStarted(OperationEvent, frozen=True, kw_only=True, tag="agent.started"):
    """A new attempt begins, or the same attempt continues after an interruption."""

    attempt: int
    transcript: str
    """Pi's session file, relative to the run directory."""
    section: str | None = None
    """Names the attempt's part of that file, if it shares it with a handle's earlier turns."""
    saved: int | None = None
    """0 if that file is new, so that a power cut before the first `agent.saved` empties it."""


class AgentSaved(OperationEvent, frozen=True, kw_only=True, tag="agent.saved"):
    """A turn's files and transcript are both on disk. After a power cut the agent goes on from here."""

    length: int
    """The transcript's length in bytes."""


class AgentSetUp(OperationEvent, frozen=True, kw_only=True, tag="agent.set_up"):
    """The attempt's configuration after the setup hooks. It is logged only if the run has hooks or attempt actions."""

    hooks: list[str]
    transport: str
    model: str
    thinking: str
    tools: list[str]
    cwd: str
    removed_skills: list[str] = []
    removed_extensions: list[str] = []
    guards: list[str] = []
    """The hooks that replaced a tool, added an inline extension, or changed the folder."""
    replaced_tools: list[str] = field(default_factory=list, name="standIns")


class AgentOpened(OperationEvent, frozen=True, kw_only=True, tag="agent.opened"):
    session_id: str
    thinking: str
    transport: str = LOCAL
    locator: Json = None
    """The transport's own way to find the session."""
    forgotten: Accounting | None = None
    """What was paid for and is missing from the session, as when a worker died before it had saved that."""


class AgentPrompted(OperationEvent, frozen=True, kw_only=True, tag="agent.prompted"):
    system_prompt: Payload


class AgentReplied(OperationEvent, frozen=True, kw_only=True, tag="agent.replied"):
    text: Payload
    steers_read: int = 0
    """How many of the agent's `agent.steered` messages the model had been given."""


class AgentActive(OperationEvent, frozen=True, kw_only=True, tag="agent.active"):
    """A reply is streaming or a tool is printing, though the agent has logged nothing else for a while."""


class AgentPostponed(OperationEvent, frozen=True, kw_only=True, tag="agent.postponed"):
    """A valid result is sent back, so that the agent reads new steering. It stands if a limit ends the attempt."""

    value: Payload


class AgentAnswered(OperationEvent, frozen=True, kw_only=True, tag="agent.answered"):
    """The agent's result is final, so it can no longer be steered. Its files may not be committed yet."""


class AgentSpent(OperationEvent, frozen=True, kw_only=True, tag="agent.spent"):
    spent: Accounting
    """The usage since the last such event."""


class ToolStarted(OperationEvent, frozen=True, kw_only=True, tag="agent.tool_started"):
    call: str
    name: str
    file: str | None = None
    """The file that Pi's own `write` or `edit` is about to change."""


class ToolEnded(OperationEvent, frozen=True, kw_only=True, tag="agent.tool_ended"):
    call: str
    failed: bool = False
    digest: str | None = None
    """For a call that ended by itself, a hash of its tool, arguments and output."""


class AgentWaiting(OperationEvent, frozen=True, kw_only=True, tag="agent.waiting"):
    """The agent has released its slot to wait for a child. It is queued again once all such children have ended."""

    child: str


class AgentContinued(OperationEvent, frozen=True, kw_only=True, tag="agent.continued"):
    """The agent has a slot again, after a wait."""


class AgentRefused(OperationEvent, frozen=True, kw_only=True, tag="agent.refused"):
    """A model request has failed, which need not end the attempt."""

    cause: RefusalCause
    message: str
    paid: bool = False


class AgentDeferred(OperationEvent, frozen=True, kw_only=True, tag="agent.deferred"):
    """The agent is queued again, to wait for its provider or the daily cap. The same attempt continues afterwards."""

    for_cache: bool = False
    """Whether it waits for another agent to write their shared prefix to the provider's cache."""


class AgentFailedOver(OperationEvent, frozen=True, kw_only=True, tag="agent.failover"):
    """The agent's session continues with a fallback model."""

    previous: str
    model: str
    thinking: str
    reason: str


class AgentTurnEnded(OperationEvent, frozen=True, kw_only=True, tag="agent.bookmarked"):
    """A handle's turn has its result. The next one branches from exactly here."""

    position: TranscriptPosition = field(name="bookmark")


class AgentRetrying(OperationEvent, frozen=True, kw_only=True, tag="agent.retrying"):
    error: Failure


class AgentPaused(OperationEvent, frozen=True, kw_only=True, tag="agent.paused"):
    """The budget has stopped the agent. It continues in the same session if the budget is raised."""

    dimensions: list[Dimension]


class AgentSteered(OperationEvent, frozen=True, kw_only=True, tag="agent.steered"):
    text: str


class AgentRestarted(OperationEvent, frozen=True, kw_only=True, tag="agent.restarted"):
    """A person has interrupted the agent's request or tool call. The same attempt continues."""


class AgentAttached(OperationEvent, frozen=True, kw_only=True, tag="agent.attached"):
    """The agent's session is open in a terminal's Pi, and in no other, until it is released."""

    held: bool
    """Whether it waits for a person there, rather than work by itself."""


class AgentReleased(OperationEvent, frozen=True, kw_only=True, tag="agent.released"):
    """The run has taken the agent's session back from the terminal."""

    reason: Release

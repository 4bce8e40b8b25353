"""The base classes of events, and the structs that events contain."""

from typing import Literal

from msgspec import field

from piewf_protocol.base import Dialect, Json, Message
from piewf_protocol.budget import Usage
from piewf_protocol.graph import ShellCommand
from piewf_protocol.landing import Landed, LastCommand
from piewf_protocol.settings import SessionTools, Settings


class Payload(Message, frozen=True):
    """A JSON value: inline if it is small, else in the run's `blobs/`, under its SHA-256."""

    value: Json = None
    blob: str | None = None
    size: int | None = None


class BaseEvent(Message, frozen=True, kw_only=True, tag_field="type"):
    seq: int = 0
    """Counts a run's events from 1. The journal fills it in, as it does `at`."""
    at: int = 0
    """Milliseconds since the epoch."""
    slept_ms: int = 0
    """For how much of the time since the previous event the machine was asleep, or the daemon frozen."""


class OperationEvent(BaseEvent, frozen=True, kw_only=True):
    path: str
    """The operation's identity: scope, kind, the start of its digest, and its number among equals."""


Cause = Literal[
    "new",
    "forced",
    "stale",
    "after_removed",  # only in the logs of earlier releases
    "rolled_back",
    "failed",
    "unfinished",
    "reopened",
    "cut",
    "fixture",
    "nulled",
    "revised",
    "outdated",
]


class OperationId(Message, frozen=True, array_like=True):
    """An operation of some run."""

    run_id: str
    path: str


class Checkout(Message, frozen=True):
    """The git repository around the launch folder, as it was at the launch."""

    root: str
    commit: str
    branch: str | None


class Choices(Message, frozen=True):
    """The options that a launcher set explicitly, rather than leave to the settings or to Pi. Retries keep them."""

    concurrency: int | None = None
    trusted: bool | None = None
    model: str | None = None
    tools: SessionTools | None = None
    extensions: list[str] = []
    dialect: Dialect | None = None
    on: str | None = None
    """The queue of the workers that run its agents and commands, unless a call names another."""


class RunConfig(Message, frozen=True):
    """A run's resolved configuration, from a launch or a resume until the next resume."""

    settings: Settings
    choices: Choices = Choices()
    trusted: bool | None = None
    """Whether the project is trusted, or None if nothing in the run depends on that."""
    model: str | None = None
    """The default for agents, as `provider/id:thinking`."""
    pi_version: str | None = None
    launch_mode: Literal["foreground", "background"] = "background"
    auto_approve: bool = False
    extended: bool = False
    """Whether the user's extensions have registered anything, which a host must then keep as it is."""
    dynamic_aliases: dict[str, str] = {}
    """What extensions' aliases resolved to, less those that the settings define too."""
    trust_is_moot: bool = False
    """Whether trust made no difference: nobody chose it, and the project had no file that needs it."""

    @property
    def relies_on_trust(self) -> bool:
        return bool(self.trusted) and not self.trust_is_moot


class WorktreeLocation(Message, frozen=True):
    """A worktree's folder and branch."""

    root: str
    branch: str


class BaseCommit(Message, frozen=True):
    """The launch folder at one moment, as a commit that worktrees can start from."""

    commit: str
    """`head`, or a snapshot of the uncommitted work on top of it."""
    head: str | None
    branch: str | None


class SavedFiles(Message, frozen=True):
    """The state of a worktree that is not simply at its branch's tip. The commits may exist only in its own `.git`."""

    head: str
    files: str
    branch: str | None
    """The branch that HEAD is on."""
    is_busy: bool = False
    """Whether a merge, a rebase or a bisection is in progress."""


class Worktree(Message, frozen=True):
    name: str
    owner: str
    """The run that made it, and whose deletion removes it."""
    root: str
    cwd: str
    """The folder in it that corresponds to the launch folder."""
    branch: str
    base: str
    tip: str
    snapshot: bool = False
    """Whether `base` was made for it, from uncommitted work."""
    ready: bool = True
    """False until its set-up command has succeeded."""
    excluded: list[str] = []
    """Globs of what is never committed."""
    author_name: str | None = None
    author_email: str | None = None
    formerly: list[WorktreeLocation] = []
    """For a fork's worktree, those that it is a copy of, oldest first."""
    checked_out: bool = True
    """False for a copy that is planned, until `worktree.created`."""
    preparation: list[ShellCommand] = []
    """A graph's prepare steps, which a copy or a branch repeats for the sake of the files that git ignores."""
    started_from: str | None = None
    """The `base` option that it was made with."""
    provided: bool | None = None
    """Whether it has been given its dependencies. None if it was made as a linked worktree, and used without them."""
    venv: str | None = None
    """The Python environment that its commands get."""
    saved: SavedFiles | None = None
    """What a power cut brings it back to, if not simply to `tip`."""
    pending: bool = False
    """Whether `branch` is behind `tip`, because a person has checked it out or committed to it."""
    launch_branch: str | None = None
    """The user's branch when it was made, which it lands on by default."""
    upstream: list[str] = []
    """The commits of the user's, or of a remote's, that it was last rebased on or merged with."""
    lent_at: str | None = None
    """Its tip when a parent run lent it."""
    scratch: bool = False
    """Whether a landing made it only to run a check in, so that it holds nobody's work."""
    landings: list[Landed] = []
    """Its landings by any run, oldest first."""
    checked: LastCommand | None = None
    """Its last command, if that ran in another run or was a landing's check."""
    dropped: bool = False
    """Whether its folder and its branch are removed. Using it again checks it out anew."""

    @property
    def landed(self) -> Landed | None:
        """The latest landing that has taken in all that this run has in it."""
        return next((each for each in reversed(self.landings) if self.tip in each.tips), None)

    @property
    def latest(self) -> str:
        """Its last commit, which is not `tip` if another run has changed it and landed that."""
        return self.landed.tip if self.landed else self.tip


class WorktreeStart(Message, frozen=True):
    """Where a worktree starts, as in `Worktree`."""

    base: str
    snapshot: bool
    started_from: str | None


class Sandbox(Message, frozen=True):
    """What confines a run's commands and agents."""

    provider: Literal["local", "bubblewrap"] = "local"
    network: bool = True
    env: dict[str, str] = {}
    """Added to the environment of commands. `{{ env.NAME }}` in a value stands for the launcher's variable."""
    withholds_secrets: bool = False
    """Whether commands go without the launcher's variables that look like credentials."""


class NewStart(Message, frozen=True):
    """Where a worktree's own work starts, after a commit that has changed that, as a rebase or a merge may."""

    commit: str
    """What the worktree would have without its own work. No ref need name it."""
    upstream: list[str]
    """As in `Worktree`."""
    changes: Payload
    """`{files, patch}` of all its own work."""


class Rollback(Message, frozen=True):
    """A planned move of a worktree to a commit that lacks some earlier work, or has it again."""

    worktree: str
    commit: str
    discarded: list[str]
    """The operations whose work is removed."""
    changes: Payload | None = None
    """`{files, patch}` from the tip, and the files that are `reverted` and `restored`, each by the commit that first
    changed them. Without it, the worktree simply goes back to how it was at `commit`."""
    start: NewStart | None = None


class Share(Message, frozen=True):
    """The files of a commit that have the same authors."""

    authors: list[list[str]]
    """One list of operations for each time that the files were seen to change. One or more in each list wrote them."""
    changes: Payload | None = None
    """As for the commit, with `sharedWith` for the titles of the authors if it is unknown which of them wrote.
    None if that is the whole commit."""


class ForkPoint(Message, frozen=True):
    """The point in a run's log that a fork starts from. Events after `seq` are no part of the fork's history."""

    run_id: str
    seq: int
    after: str | None = None
    """The stage or the operation that ends there, if the point was chosen by its name."""


class Ancestry(Message, frozen=True):
    """How a retry or a fork relates to the earlier runs."""

    runs: list[str]
    """The earlier runs that it builds on, oldest first."""
    revision: int = field(name="edition")
    """Is equal for runs with no edit or `--rerun` between them. A run that was launched has 0."""
    usage: Usage
    budget_version: int
    forced: list[str] = []
    rollbacks: list[Rollback] = []
    """For each worktree that has been moved since the last of `runs`, the way back. They precede all other work."""
    cuts: list[ForkPoint] = []
    """A fork point for each of `runs` that was forked, oldest first."""
    revised: list[str] = []
    """The calls of `workflow()` whose script has been edited since."""
    unreached: list[OperationId] = []
    """Agents that its plan does not reach, though one that it does reach wrote a file after them."""
    is_neutral: bool = False
    """Whether its edit changes no call that the retried run had made, and so counts as none for that run's work."""

    @property
    def fork(self) -> ForkPoint | None:
        """The point that this run starts from, if it is a fork."""
        return self.cuts[-1] if self.cuts and not self.family else None

    @property
    def family(self) -> list[str]:
        """Those of `runs` that it is a retry of, and so shares its worktrees and processes with."""
        return self.runs[self.runs.index(self.cuts[-1].run_id) + 1 :] if self.cuts else self.runs


class CallPolicy(Message, frozen=True):
    """How the engine must treat one call, as its program states. It is no part of the operation's identity."""

    reuse: Literal["default", "never", "superseded_failures"] = "default"
    """What a retry does with the outcome. With `never`, each run does it anew and nothing depends on it. With
    `superseded_failures`, a failure is reused too if a later call of the same kind and scope succeeded."""
    local: bool = False
    """Whether it stays on this machine when the run's work goes to remote workers."""
    read_only: bool = False
    """Whether a sandbox must keep it from writing anywhere."""
    best_effort: bool = False
    """Whether it fails rather than wait long for a provider."""
    background: bool = False
    """Whether the program may end without its outcome, as with `setTimeout`."""
    keep_alive: bool = False
    """Whether the processes that it leaves behind outlive the run."""
    before_preparation: bool = False
    """Whether it runs in its worktree before the run's prepare steps have."""


class Turn(Message, frozen=True):
    """An agent operation's place in a handle's conversation."""

    handle: str
    number: int
    follows: str | None = None
    """The path of the turn before it, however that ended. A fork's first turn follows one of another handle."""


class TranscriptPosition(Message, frozen=True):
    """Where a turn's conversation ended: the last entry that it wrote in a session file."""

    run_id: str
    transcript: str
    entry: str


class SavedScript(Message, frozen=True):
    """A script that `workflow()` calls, as it was at the time of the call."""

    file: str
    source: Payload
    dialect: Dialect = "pi"
    functions: list[str] = []


class OperationEffects(Message, frozen=True):
    """What an operation has produced besides its value."""

    model: str | None = None
    """As `provider/id`."""
    ran_ms: int = 0
    """For a command, how long its process lived."""
    written: list[str] = []
    """The files that Pi's own `write` and `edit` changed."""
    changes: list[Payload] = []
    """The `changes` of each of its `worktree.committed` events."""
    artifacts: dict[str, Payload] = {}
    output_tokens: int = 0
    token_limit: int | None = None
    """These two are what a script's `budget` read from its outcome."""

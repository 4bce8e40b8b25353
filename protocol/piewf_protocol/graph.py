"""A compiled graph workflow: parsed, with its files, imports, templates, stylesheet and configuration applied.

It is stored with the run, so a field is never renamed or given a new meaning, and a default never changes.
"""

from typing import Literal

from piewf_protocol.base import Json, Message

NodeType = Literal[
    "start",
    "exit",
    "agent",
    "prompt",
    "command",
    "human",
    "conditional",
    "parallel",
    "parallel.fan_in",
    "wait",
    "stack.manager_loop",
]
SHAPES: dict[str, NodeType] = {
    "Mdiamond": "start",
    "Msquare": "exit",
    "box": "agent",
    "tab": "prompt",
    "parallelogram": "command",
    "hexagon": "human",
    "diamond": "conditional",
    "component": "parallel",
    "tripleoctagon": "parallel.fan_in",
    "insulator": "wait",
    "house": "stack.manager_loop",
}
Fidelity = Literal["full", "truncate", "compact", "summary:low", "summary:medium", "summary:high"]
RetryPolicy = Literal["none", "standard", "aggressive", "linear", "patient"]
HookEvent = Literal[
    "run_start",
    "run_complete",
    "run_failed",
    "sandbox_ready",
    "sandbox_cleanup",
    "stage_start",
    "stage_complete",
    "stage_failed",
    "stage_retrying",
    "edge_selected",
    "parallel_start",
    "parallel_complete",
    "checkpoint_saved",
    "pre_tool_use",
    "post_tool_use",
    "post_tool_use_failure",
]
TOOL_EVENTS = ("pre_tool_use", "post_tool_use", "post_tool_use_failure")


class GraphNode(Message, frozen=True):
    """A node, with its attributes parsed. `handler` is the node's type."""

    id: str
    handler: NodeType
    label: str
    attributes: dict[str, Json] = {}
    """Every attribute as written, including unknown ones. A run uses the typed fields below."""
    classes: list[str] = []
    line: int | None = None
    """The line of its declaration, or of the import that brought it in."""

    timeout_ms: int | None = None
    max_visits: int | None = None
    max_retries: int | None = None
    retry_policy: RetryPolicy | None = None
    retry_target: str | None = None
    fallback_retry_target: str | None = None
    goal_gate: bool = False
    auto_status: bool = False
    allow_partial: bool = False
    selection: Literal["deterministic", "random"] = "deterministic"

    # For the nodes that use a model.
    prompt: str | None = None
    model: str | None = None
    provider: str | None = None
    fallbacks: list[str] | None = None
    reasoning_effort: str | None = None
    fidelity: Fidelity | None = None
    thread_id: str | None = None
    backend: Literal["api", "cli"] = "api"
    project_memory: bool = True

    # Each of these applies to one type of node.
    script: str = ""
    language: Literal["shell", "python"] = "shell"
    default_choice: str | None = None
    duration_ms: int = 0
    join_policy: Literal["wait_all", "first_success"] = "wait_all"
    max_parallel: int = 4
    child: "Graph | None" = None
    poll_interval_ms: int = 45_000
    max_cycles: int = 1000
    stop_condition: str | None = None


class GraphEdge(Message, frozen=True):
    source: str
    target: str
    attributes: dict[str, Json] = {}
    line: int | None = None
    label: str | None = None
    condition: str | None = None
    weight: int = 0
    fidelity: Fidelity | None = None
    thread_id: str | None = None
    loop_restart: bool = False
    freeform: bool = False


class Graph(Message, frozen=True):
    name: str
    nodes: dict[str, GraphNode]
    edges: list[GraphEdge]
    attributes: dict[str, Json] = {}
    goal: str = ""
    default_model: str | None = None
    default_provider: str | None = None
    default_max_retries: int = 0
    default_fidelity: Fidelity = "compact"
    default_thread: str | None = None
    retry_target: str | None = None
    fallback_retry_target: str | None = None
    max_node_visits: int = 0
    stall_timeout_ms: int = 1_800_000
    loop_restart_signature_limit: int = 3


class ShellCommand(Message, frozen=True):
    """A bash command. `{{ env.NAME }}` is kept unexpanded here and in `Configuration.env`, as it may be a secret."""

    script: str
    timeout_ms: int
    env: dict[str, str] = {}


class Hook(Message, frozen=True):
    """A command to run at an event. Only a blocking hook's decision affects the run."""

    event: HookEvent
    name: str
    command: ShellCommand
    blocking: bool
    matcher: str | None = None
    sandboxed: bool = True


class Configuration(Message, frozen=True):
    """The merged settings of a graph's TOML files."""

    text: str | None = None
    """The text of the workflow's own TOML file."""
    merged: dict[str, Json] = {}
    """The merged tables, for display. The values of `env` and `headers` tables are redacted."""
    inputs: dict[str, Json] = {}
    labels: dict[str, str] = {}
    working_dir: str | None = None
    model: str | None = None
    provider: str | None = None
    fallbacks: list[str] = []
    permissions: Literal["read-only", "read-write", "full"] = "full"
    prepare: list[ShellCommand] = []
    hooks: list[Hook] = []
    artifacts: list[str] = []
    dry_run: bool = False
    auto_approve: bool = False
    retro: bool = False
    sandbox: str | None = None
    """The sandbox provider that was requested, which may be unsupported."""
    network: bool = True
    env: dict[str, str] = {}
    worktree_mode: Literal["always", "clean", "dirty", "never"] = "always"
    exclude_globs: list[str] = []
    author_name: str | None = None
    author_email: str | None = None
    pull_request: bool = False
    pull_request_is_draft: bool = True


class CompiledGraph(Message, frozen=True):
    graph: Graph
    configuration: Configuration = Configuration()
    slug: str | None = None


# How a stage ends. A stage is one visit to one of a graph's nodes.
StageStatus = Literal["succeeded", "partially_succeeded", "failed", "skipped"]
FailureClass = Literal["transient_infra", "budget_exhausted", "canceled", "structural", "deterministic"]
EdgeReason = Literal[
    "jump", "condition", "preferred_label", "suggested_next", "unconditional", "retry_target", "goal_gate", "hook"
]


class StageFailure(Message, frozen=True):
    message: str
    failure_class: FailureClass
    signature: str
    """`node|class|text`, without the details that differ between two occurrences of the same failure."""

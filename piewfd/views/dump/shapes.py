"""The JSON files of a dump. Their names and values match Fabro's run directory, so that its tools can read them."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Raw, Struct

from piewf_protocol.base import Json
from piewf_protocol.graph import FailureClass, StageStatus

Status = Literal["success", "partial_success", "fail", "skipped"]
Mode = Literal["agent", "prompt", "cli"]

STATUSES: dict[StageStatus, Status] = {
    "succeeded": "success",
    "partially_succeeded": "partial_success",
    "failed": "fail",
    "skipped": "skipped",
}


def timestamp(at: int) -> str:
    """Format milliseconds since the epoch as ISO 8601 in UTC."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=at)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Init(Struct):
    run_id: str
    created_at: str
    db_prefix: str
    run_dir: str | None


class Run(Struct):
    run_id: str
    created_at: str
    settings: dict[str, Json]
    graph: Json
    workflow_slug: str
    working_directory: str
    host_repo_path: str | None
    base_branch: str | None
    labels: dict[str, str]


class Start(Struct):
    run_id: str
    start_time: str
    run_branch: str | None
    base_sha: str | None


class Sandbox(Struct):
    provider: str
    network: bool
    working_directory: str
    host_working_directory: str
    identifier: None = None
    container_mount_point: None = None


class Failure(Struct):
    message: str
    failure_class: FailureClass
    failure_signature: str


class Usage(Struct):
    model: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost: float
    speed: None = None


class NodeOutcome(Struct, omit_defaults=True):
    """A node's result in a checkpoint. Empty fields are omitted, because every later checkpoint repeats it."""

    status: Status
    duration_ms: int
    preferred_label: str | None = None
    suggested_next_ids: list[str] = []
    context_updates: dict[str, Raw] = {}
    jump_to_node: str | None = None
    notes: str | None = None
    failure: Failure | None = None
    usage: Usage | None = None
    files_touched: list[str] = []


class Checkpoint(Struct):
    timestamp: str = ""
    current_node: str = ""
    completed_nodes: list[str] = []
    node_retries: dict[str, int] = {}
    context_values: dict[str, Raw] = {}
    node_outcomes: dict[str, NodeOutcome] = {}
    next_node_id: str | None = None
    git_commit_sha: str | None = None
    loop_failure_signatures: dict[str, int] = {}
    restart_failure_signatures: dict[str, int] = {}
    node_visits: dict[str, int] = {}


class StageSummary(Struct):
    stage_id: str
    stage_label: str
    duration_ms: int
    cost: float | None
    retries: int


class Conclusion(Struct):
    timestamp: str
    status: Status
    duration_ms: int
    failure_reason: str | None
    final_git_commit_sha: str | None
    stages: list[StageSummary]
    total_cost: float | None
    total_retries: int
    total_input_tokens: int
    total_output_tokens: int
    total_cache_read_tokens: int
    total_cache_write_tokens: int
    total_reasoning_tokens: int
    has_pricing: bool


class NodeStatus(Struct):
    status: Status
    notes: str | None
    failure_reason: str | None
    timestamp: str


class ProviderUsed(Struct):
    mode: Mode
    provider: str | None
    model: str | None
    command: str | None = None


class ScriptInvocation(Struct):
    command: str
    language: Literal["shell", "python"]
    timeout_ms: int | None


class ScriptTiming(Struct):
    duration_ms: int
    exit_code: int | None
    timed_out: bool


class BranchResult(Struct):
    id: str
    status: Status
    head_sha: str | None


class RetroStage(Struct):
    stage_id: str
    stage_label: str
    status: Status
    duration_ms: int
    retries: int
    billing_usd_micros: int | None
    notes: str | None
    failure_reason: str | None
    files_touched: list[str]


class RetroStats(Struct):
    total_duration_ms: int
    total_billing_usd_micros: int
    total_retries: int
    files_touched: list[str]
    stages_completed: int
    stages_failed: int


class Retro(Struct):
    run_id: str
    workflow_name: str
    goal: str
    timestamp: str
    stages: list[RetroStage]
    stats: RetroStats

    # The retro agent writes these.
    smoothness: str | None = None
    intent: str | None = None
    outcome: str | None = None
    learnings: list[dict[str, str]] = []
    friction_points: list[dict[str, str]] = []
    open_items: list[dict[str, str]] = []


class RetroStatus(Struct):
    outcome: Literal["success", "failure"]
    failure_reason: str | None
    timestamp: str

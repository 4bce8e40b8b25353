"""Drafts the run for a subagent: a task that Pi gives to one agent, which `subagent.js` runs."""

import dataclasses
from pathlib import Path

import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Launch, RetrySubagent, RunSubagent
from piewf_protocol.states import INACTIVE
from piewfd.engine.launch.context import Caller
from piewfd.engine.launch.draft import NewRun, draft_launch
from piewfd.engine.launch.preflight import examine
from piewfd.engine.program import LiteralCall
from piewfd.engine.replay.recording import title
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.options import agent_options

_SCRIPT = Path(__file__).with_name("subagent.js").read_text("utf-8")


class Task(Message, frozen=True):
    """The arguments of `subagent.js`."""

    prompt: str
    options: dict[str, Json]
    worktree: str | None = None


async def draft_subagent(
    task: Task, request: RunSubagent | RetrySubagent, caller: Caller, supervisor: Supervisor
) -> NewRun:
    """Validate the task, and draft its run."""
    if not task.prompt.strip() or (task.worktree is not None and not task.worktree.strip()):
        raise WorkflowError(Code.INVALID_METADATA, "Neither a subagent's prompt nor its worktree's name can be blank.")
    launch = Launch(
        name=title(agent_options(task.options).label or task.prompt) or "subagent",
        script=_SCRIPT,
        args=task,
        foreground=request.foreground,
        idempotency_key=request.idempotency_key,
    )
    draft = await draft_launch(launch, caller, None, supervisor.languages, supervisor.services.daemon_paths)
    await examine(LiteralCall("agent", 0, task.options, complete=True), draft.context)
    _require_room(draft.created.config.settings.concurrency, caller, supervisor)
    # Its one worktree, if it has one, is opened at once, so the launch folder need not be followed.
    created = msgspec.structs.replace(draft.created, subagent=True, has_worktrees=False)
    return dataclasses.replace(draft, created=created)


def _require_room(limit: int, caller: Caller, supervisor: Supervisor) -> None:
    """Refuse a subagent if the session has as many as its `concurrency` allows."""
    going = [run.record.state for run in supervisor.live.values() if run.record.state.state not in INACTIVE]
    if sum(run.created.subagent and run.created.session_id == caller.session_id for run in going) >= limit:
        raise WorkflowError(
            Code.AGENT_FAILED,
            f"The `concurrency` setting allows {limit} subagents at once. Wait for one, stop one, or use a workflow.",
        )

"""`tools.name(args)`: a tool of the launching Pi, which runs it as it would for its own model."""

import re
from difflib import get_close_matches

import msgspec

from piewf_protocol.base import VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import ToolCalled
from piewf_protocol.session import CallTool
from piewf_protocol.settings import SessionTools
from piewfd.operations.job import Job
from piewfd.operations.sessions import Sessions
from piewfd.views.failures.messages import TOOL_SAID

_NOT_IN_IDENTIFIERS = re.compile(r"^[0-9]|[^A-Za-z0-9_$]")
_MESSAGE_LENGTH = 16 * 1024


def tool_named(identifier: str, tools: SessionTools | None) -> str:
    """Scripts spell a tool's name as Pi's codemode does."""
    if tools is None:
        message = f"tools.{identifier} needs a Pi to call it in. Launch this workflow with Pi's `workflow` tool."
        raise WorkflowError(Code.UNKNOWN_TOOL, message)
    identifiers = {name: _NOT_IN_IDENTIFIERS.sub("_", name) for name in tools.callable}
    names = [name for name in identifiers if identifiers[name] == identifier]
    if len(names) > 1:
        raise WorkflowError(Code.UNKNOWN_TOOL, f"tools.{identifier} could be {' or '.join(names)}. Turn one off in Pi.")
    if not names:
        near = get_close_matches(identifier, identifiers.values(), n=1)
        hint = f"Did you mean tools.{near[0]}?" if near else f"It has {', '.join(identifiers.values()) or 'none'}."
        raise WorkflowError(
            Code.UNKNOWN_TOOL, f"The launching Pi has no tool that a script can call as {identifier}. {hint}"
        )
    return names[0]


def tool_call(job: Job) -> CallTool:
    state = job.site.state
    if job.operation.worktree:
        raise WorkflowError(
            Code.INVALID_METADATA,
            f"tools.{job.subject} works in Pi's own folder, so it cannot be called inside withWorktree(). Use shell().",
        )
    return CallTool(state.run_id, job.path, tool_named(job.subject, state.config.choices.tools), job.options["args"])


async def run_tool(job: Job, call: CallTool, sessions: Sessions) -> Json:
    job.site.journal.append(ToolCalled(path=job.path))
    await job.site.journal.durable()
    answer = await sessions.call(job.site.state.created.session_id or "", call)
    if answer is None:
        fault = "The Pi that launched this run is gone. Reopen its session, and go on from here with workflow_retry."
    elif answer.error is not None:
        raise WorkflowError(Code.TOOL_FAILED, f"tools.{job.subject}{TOOL_SAID}{answer.error[:_MESSAGE_LENGTH]}")
    elif len(msgspec.json.encode(answer.value)) > VALUE_LIMIT:
        fault = "Its result is over 10 MB. Ask it for less."
    else:
        return answer.value
    raise WorkflowError(Code.TOOL_FAILED, f"tools.{job.subject} failed. {fault}")

"""`tools.name(args)`: a tool of the launching Pi, which runs it as it would for its own model."""

import re
from difflib import get_close_matches
from typing import NamedTuple

import msgspec

from piewf_protocol.base import VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import ToolCalled
from piewf_protocol.session import CallTool
from piewf_protocol.settings import SessionTools
from piewfd.operations.handler import Handler
from piewfd.operations.local import LocalContext
from piewfd.views.failures.messages import TOOL_OUTPUT_SEPARATOR

_NOT_IN_IDENTIFIERS = re.compile(r"^[0-9]|[^A-Za-z0-9_$]")
_MESSAGE_LENGTH = 16 * 1024


def tool_named(identifier: str, tools: SessionTools | None) -> str:
    """Return the name of the tool that a script's identifier means. Scripts spell names as Pi's codemode does."""
    if tools is None:
        message = f"tools.{identifier} needs a Pi session. Launch this workflow with Pi's `workflow` tool."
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


class ToolRequest(NamedTuple):
    identifier: str
    """The tool's name as the script spells it."""
    args: Json


class ToolHandler(Handler[ToolRequest, LocalContext]):
    """Has the launching Pi call one of its tools, and returns the tool's result."""

    logs_start = True

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> ToolRequest:
        return ToolRequest(subject, options["args"])

    async def start(self) -> None:
        self._call()  # A bad call fails now, before it waits for a slot.

    async def run(self) -> Json:
        call, name = self._call(), f"tools.{self.request.identifier}"
        self.context.emit(ToolCalled(path=call.path))
        await self.context.flush()
        answer = await self.context.call_session_tool(call)
        if answer is None:
            cause = (
                "The Pi that launched this run is gone. Reopen its session, and go on from here with workflow_retry."
            )
        elif answer.error is not None:
            raise WorkflowError(Code.TOOL_FAILED, f"{name}{TOOL_OUTPUT_SEPARATOR}{answer.error[:_MESSAGE_LENGTH]}")
        elif len(msgspec.json.encode(answer.value)) > VALUE_LIMIT:
            cause = "Its result is over 10 MB. Ask it for less."
        else:
            return answer.value
        raise WorkflowError(Code.TOOL_FAILED, f"{name} failed. {cause}")

    async def simulate(self) -> str:
        return f"[Simulated] Result of {self._call().name}"

    def _call(self) -> CallTool:
        context, (identifier, args) = self.context, self.request
        if context.operation.worktree:
            raise WorkflowError(
                Code.INVALID_METADATA,
                f"tools.{identifier} works in Pi's own folder, so it cannot be called inside withWorktree(). "
                "Use shell().",
            )
        return CallTool(context.run_id, context.path, tool_named(identifier, context.config.choices.tools), args)

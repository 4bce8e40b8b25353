"""Runs a graph's hooks on its agents' tool calls."""

from dataclasses import dataclass

import msgspec

from piewf_protocol.agents import ToolUse
from piewf_protocol.base import Json
from piewf_protocol.errors import WorkflowError
from piewf_protocol.graph import Hook
from piewfd.languages.graph.interpreter.decisions import Decision, decision_in
from piewfd.languages.graph.interpreter.hooks import is_due, options_for
from piewfd.operations.context import OperationContext
from piewfd.operations.shell.command import run_aside
from piewfd.operations.shell.invocation import CommandOptions


@dataclass(frozen=True)
class GraphToolHooks:
    """Runs a graph's hooks for its agents' tool calls. They are part of an agent's work, not operations."""

    hooks: list[Hook]
    run_id: str
    workflow: str

    async def check(self, context: OperationContext, use: ToolUse) -> str | None:
        facts = _facts(context, use)
        for hook in self.hooks:
            if is_due(hook, use.event, facts):
                decision = await self._run(context, hook, facts)
                if decision.decision in ("block", "skip") and hook.blocking:
                    verb = "refused this call" if use.event == "pre_tool_use" else "objects"
                    return f"The hook {hook.name!r} {verb}. {decision.grounds}"
                if decision.decision == "block":
                    context.warn(f"The hook {hook.name!r} has failed at a {use.event}. It is not blocking.")
        return None

    async def _run(self, context: OperationContext, hook: Hook, facts: dict[str, Json]) -> Decision:
        options = msgspec.convert(options_for(hook, self.run_id, self.workflow, facts), CommandOptions)
        try:
            return decision_in(await run_aside(context, hook.command.script, options))
        except WorkflowError as error:
            context.warn(f"The hook {hook.name!r} could not decide. {error.failure.message}")
            return Decision("block", error.failure.message)


def _facts(context: OperationContext, use: ToolUse) -> dict[str, Json]:
    """In Fabro's words, where a tool's `path` is `file_path`."""
    return {
        "node_id": next(
            (frame.name for frame in reversed(context.operation.request.scope) if frame.kind == "node"), None
        ),
        "tool_name": use.name,
        "tool_call_id": use.call,
        "tool_input": ({"file_path": use.input["path"]} if "path" in use.input else {}) | use.input,
        "error_message" if use.event == "post_tool_use_failure" else "tool_output": use.output,
    }

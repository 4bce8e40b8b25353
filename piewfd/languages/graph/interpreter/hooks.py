"""Run the configured hook commands at events of a graph's run, and read their decisions.

A blocking hook can change what happens next. A decision that cannot be parsed counts as `block`.
"""

import json
import re
from dataclasses import dataclass
from typing import Literal

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy
from piewf_protocol.graph import Hook, HookEvent
from piewfd.languages.graph.compiler.conditions import search
from piewfd.languages.graph.interpreter.context import HookBlocked
from piewfd.languages.graph.interpreter.driver import CallSite, Driver, OperationFailed

_REASON_LENGTH = 2000
_SEARCH_LENGTH = 32 * 1024  # Only the end is searched, since each `{` may start a parse of all the rest.
_OBJECT_START = re.compile(r'\{\s*+"')
_DECISION_KEY = re.compile(r"""[{,]\s*+["']?decision["']?\s*+:""")


class Decision(msgspec.Struct, frozen=True):
    """What a hook wants to happen next. `edge_to` is the node that an `override` goes to."""

    decision: Literal["proceed", "skip", "block", "override"] = "proceed"
    reason: str | None = None
    edge_to: str | None = None

    @property
    def short_reason(self) -> str:
        return (self.reason or "It gave no reason.")[-_REASON_LENGTH:]


def decision_in(result: dict[str, Json]) -> Decision:
    """Read the decision from a hook's shell result. Of several, `block` wins and `proceed` loses."""
    exit_code, stdout, stderr = result["exitCode"], result["stdout"], result["stderr"]
    if exit_code in (0, 2) and "decision" in stdout and (printed := _printed_decisions(stdout)):
        return min(printed, key=lambda each: (each.decision != "block", each.decision == "proceed"))
    return Decision() if exit_code == 0 else Decision("block", stderr.strip() or f"It exited with {exit_code}.")


def _printed_decisions(stdout: str) -> list[Decision]:
    objects, rest = _split_objects(stdout[-_SEARCH_LENGTH:])
    cause = "it is not JSON, or it is not within the last 32 KB of output"
    if not _DECISION_KEY.search(stdout[:-_SEARCH_LENGTH] + rest):
        try:
            return [msgspec.json.decode(text, type=Decision) for text, value in objects if "decision" in value]
        except (msgspec.DecodeError, RecursionError) as error:
            cause = str(error)
    fix = 'Make it print {"decision": "proceed"}, or "skip", "block" or "override".'
    return [Decision("block", f"The hook's decision cannot be read: {cause}. {fix}")]


def _split_objects(text: str) -> tuple[list[tuple[str, dict[str, Json]]], str]:
    """Return the outermost JSON objects, as text and as values, and the other text. Nested ones may be tool input."""
    objects, rest, decoder, taken = [], [], json.JSONDecoder(), 0
    for start in (found.start() for found in _OBJECT_START.finditer(text)):
        if start >= taken:
            try:
                value, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            objects.append((text[start:end], value))
            rest.append(text[taken:start])
            taken = end
    return objects, "".join([*rest, text[taken:]])


HOOK_POLICY = CallPolicy(local=True)
# Sandbox hooks are never reused, since each run has its own sandbox. What a final hook starts, such as an upload,
# must outlive the run.
_POLICIES: dict[HookEvent, CallPolicy] = {
    "sandbox_ready": CallPolicy(reuse="never", local=True, before_preparation=True),
    "sandbox_cleanup": CallPolicy(reuse="never", local=True, keep_alive=True),
    "run_complete": CallPolicy(local=True, keep_alive=True),
    "run_failed": CallPolicy(local=True, keep_alive=True),
}
_MATCHER_FIELDS = ("node_id", "handler_type", "edge_from", "edge_to", "tool_name")
_FABRO_TOOLS = {
    "bash": "shell",
    "read": "read_file",
    "write": "write_file",
    "edit": "edit_file",
    "find": "glob",
    "ls": "list_dir",
}


@dataclass(frozen=True)
class Hooks:
    """The hooks of one run, each of which runs as a shell operation."""

    driver: Driver
    hooks: list[Hook]
    run_id: str
    workflow: str

    async def fire(self, event: HookEvent, site: CallSite, **details: Json) -> Decision:
        """Run the event's hooks. Return the first `skip` or `override` of a blocking hook, or raise on a `block`."""
        chosen = Decision()
        for hook in self.hooks:
            if hook_matches(hook, event, details):
                inside = site.within("hook", event, _POLICIES.get(event, HOOK_POLICY))
                options = options_for(hook, self.run_id, self.workflow, details)
                try:
                    decision = decision_in(await self.driver.call(inside, "shell", hook.command.script, **options))
                except OperationFailed as error:
                    decision = Decision("block", error.failure.message)
                if hook.blocking and decision.decision == "block":
                    at = f" of {details['node_id']}" if "node_id" in details else ""
                    raise HookBlocked(f"The hook {hook.name!r} blocked the {event}{at}. {decision.short_reason}")
                if hook.blocking and chosen.decision == "proceed":
                    chosen = decision
        return chosen


def hook_matches(hook: Hook, event: HookEvent, details: dict[str, Json]) -> bool:
    """Return whether the hook is for this event, and its matcher fits the node, edge or tool."""
    names = [*(details.get(key) for key in _MATCHER_FIELDS), _FABRO_TOOLS.get(details.get("tool_name", ""))]
    return hook.event == event and (hook.matcher is None or any(search(hook.matcher, name) for name in names if name))


def options_for(hook: Hook, run_id: str, workflow: str, details: dict[str, Json]) -> dict[str, Json]:
    """Build the options of the shell operation that runs the hook."""
    known = {"event": hook.event, "run_id": run_id, "workflow_name": workflow, **details}
    names = {"EVENT": hook.event, "RUN_ID": run_id, "WORKFLOW": workflow, "NODE_ID": details.get("node_id")}
    return {
        "label": hook.name,
        "language": "bash",
        "timeoutMs": hook.command.timeout_ms,
        "env": hook.command.env | {f"FABRO_{name}": value for name, value in names.items() if value},
        "input": msgspec.json.encode({key: value for key, value in known.items() if value is not None}).decode(),
        "inputVariable": "FABRO_HOOK_CONTEXT",
        "templated": True,
        "sandboxed": hook.sandboxed,
    }

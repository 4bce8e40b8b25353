"""Run the configured hook commands at events of a graph's run. A blocking hook can change what happens next."""

from dataclasses import dataclass

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy
from piewf_protocol.graph import Hook, HookEvent
from piewfd.languages.graph.compiler.conditions import search
from piewfd.languages.graph.interpreter.decisions import Decision, decision_in
from piewfd.languages.graph.interpreter.driver import CallSite, Driver, OperationFailed
from piewfd.languages.graph.interpreter.results import HookBlocked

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
    driver: Driver
    hooks: list[Hook]
    run_id: str
    workflow: str

    async def fire(self, event: HookEvent, site: CallSite, **details: Json) -> Decision:
        """Run the event's hooks. Return the first `skip` or `override` of a blocking hook, or raise on a `block`."""
        chosen = Decision()
        for hook in self.hooks:
            if is_due(hook, event, details):
                decision = await self._run(hook, site.within("hook", event, _POLICIES.get(event, HOOK_POLICY)), details)
                if hook.blocking and decision.decision == "block":
                    at = f" of {details['node_id']}" if "node_id" in details else ""
                    raise HookBlocked(f"The hook {hook.name!r} blocked the {event}{at}. {decision.grounds}")
                if hook.blocking and chosen.decision == "proceed":
                    chosen = decision
        return chosen

    async def _run(self, hook: Hook, site: CallSite, details: dict[str, Json]) -> Decision:
        options = options_for(hook, self.run_id, self.workflow, details)
        try:
            return decision_in(await self.driver.call(site, "shell", hook.command.script, **options))
        except OperationFailed as error:
            return Decision("block", error.failure.message)


def is_due(hook: Hook, event: HookEvent, details: dict[str, Json]) -> bool:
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

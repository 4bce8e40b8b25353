"""Commands that the configuration runs at points of the walk. One that blocks has a say in what comes next."""

from dataclasses import dataclass

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy
from piewf_protocol.graph import Hook, HookEvent
from piewfd.languages.graph.compiler.conditions import search
from piewfd.languages.graph.interpreter.decisions import Decision, decision_in
from piewfd.languages.graph.interpreter.driver import Driver, OperationFailed, Place
from piewfd.languages.graph.interpreter.outcomes import Blocked

HOOK_POLICY = CallPolicy(local=True)
# Each run sets up its own surroundings. What its last hooks start, such as an upload, must not end with it.
_POLICIES: dict[HookEvent, CallPolicy] = {
    "sandbox_ready": CallPolicy(reuse="never", local=True, before_preparation=True),
    "sandbox_cleanup": CallPolicy(reuse="never", local=True, keep_alive=True),
    "run_complete": CallPolicy(local=True, keep_alive=True),
    "run_failed": CallPolicy(local=True, keep_alive=True),
}
_MATCHED = ("node_id", "handler_type", "edge_from", "edge_to", "tool_name")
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

    async def fire(self, event: HookEvent, place: Place, **facts: Json) -> Decision:
        """Gives the first decision to skip or to override. One to block fails the walk."""
        verdict = Decision()
        for hook in self.hooks:
            if is_due(hook, event, facts):
                decision = await self._run(hook, place.within("hook", event, _POLICIES.get(event, HOOK_POLICY)), facts)
                if hook.blocking and decision.decision == "block":
                    at = f" of {facts['node_id']}" if "node_id" in facts else ""
                    raise Blocked(f"The hook {hook.name!r} blocked the {event}{at}. {decision.grounds}")
                if hook.blocking and verdict.decision == "proceed":
                    verdict = decision
        return verdict

    async def _run(self, hook: Hook, place: Place, facts: dict[str, Json]) -> Decision:
        options = options_for(hook, self.run_id, self.workflow, facts)
        try:
            return decision_in(await self.driver.call(place, "shell", hook.command.script, **options))
        except OperationFailed as error:
            return Decision("block", error.failure.message)


def is_due(hook: Hook, event: HookEvent, facts: dict[str, Json]) -> bool:
    names = [*(facts.get(key) for key in _MATCHED), _FABRO_TOOLS.get(facts.get("tool_name", ""))]
    return hook.event == event and (hook.matcher is None or any(search(hook.matcher, name) for name in names if name))


def options_for(hook: Hook, run_id: str, workflow: str, facts: dict[str, Json]) -> dict[str, Json]:
    """Those of the shell operation that runs it."""
    known = {"event": hook.event, "run_id": run_id, "workflow_name": workflow, **facts}
    names = {"EVENT": hook.event, "RUN_ID": run_id, "WORKFLOW": workflow, "NODE_ID": facts.get("node_id")}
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

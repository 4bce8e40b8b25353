"""Agent and prompt nodes: a model is asked, through Pi or through its maker's own command."""

from typing import Literal

from piewf_protocol.base import Json
from piewf_protocol.events import Turn
from piewf_protocol.graph import GraphNode
from piewfd.languages.graph.interpreter.handlers import command_line
from piewfd.languages.graph.interpreter.handlers.commands import complaint
from piewfd.languages.graph.interpreter.outcomes import Outcome, failed
from piewfd.languages.graph.interpreter.reports import KEYS, report_in, reported
from piewfd.languages.graph.interpreter.stage import Stage

Mode = Literal["agent", "prompt", "cli"]

_EXCERPT = 200
_READING = ["!*", "read", "grep", "find", "ls"]
_TOOLS = {"read-only": _READING, "read-write": [*_READING, "write", "edit"], "full": None}


def model_use(node: GraphNode) -> tuple[Mode | None, str | None, str | None]:
    """How the node asks a model, if it does; and for a command-line agent, its provider and model."""
    if node.handler == "agent":
        return ("cli", command_line.provider_of(node), node.model) if node.backend == "cli" else ("agent", None, None)
    return (
        "prompt" if node.handler == "prompt" or (node.handler == "parallel.fan_in" and node.prompt) else None,
        None,
        None,
    )


async def consult(stage: Stage) -> Outcome:
    node, (mode, _, _) = stage.node, model_use(stage.node)
    prompt = "\n\n".join(filter(None, [stage.preamble, node.prompt or node.label]))
    if mode == "cli" and stage.walk.run.is_dry:  # so that it is counted among the agents
        reply = await stage.call("agent", prompt, model=node.model or command_line.provider_of(node))
    elif mode == "cli":
        result = await command_line.run(stage, prompt)
        if result["exitCode"] != 0:
            return failed(node.id, complaint(result), is_retryable=True)
        reply = command_line.reply_in(result["stdout"])
    else:
        reply = await ask_pi(stage, prompt)
    report = report_in(reply)
    if report is None and node.handler == "agent":
        files: list[str] = await stage.call("report", node.id, keys=list(KEYS))
        report = next(filter(None, map(report_in, files)), None)
    return reported(node.id, report or {}, remembered(node, reply))


async def ask_pi(stage: Stage, prompt: str) -> str:
    node, run, turn = stage.node, stage.walk.run, None
    if node.handler != "agent":
        options = {"tools": ["!*"], "contextFiles": None if node.project_memory else []}
    else:
        options = {"tools": _TOOLS[run.configuration.permissions]}
        if stage.thread:
            run.turns[stage.thread] += 1
            turn = Turn(stage.thread, run.turns[stage.thread])
    options |= {"fallbacks": node.fallbacks}
    return str(await stage.call("agent", prompt, turn, model=node.model, timeoutMs=stage.timeout_ms(), **options))


def remembered(node: GraphNode, reply: str) -> dict[str, Json]:
    excerpt = reply.encode()[:_EXCERPT].decode(errors="ignore")
    return {"last_stage": node.id, "last_response": excerpt, f"response.{node.id}": reply}

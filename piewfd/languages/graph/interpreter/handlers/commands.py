"""A command node."""

from piewf_protocol.base import Json
from piewfd.languages.graph.interpreter.outcomes import Outcome, failed
from piewfd.languages.graph.interpreter.stage import Stage

_DEFAULT_TIMEOUT_MS = 600_000
_QUOTED = 4096


async def run(stage: Stage) -> Outcome:
    node = stage.node
    if not node.script.strip():
        return failed(node.id, "The node has no `script`.")
    language = "python" if node.language == "python" else "bash"
    result = await stage.call("shell", node.script, language=language, timeoutMs=stage.timeout_ms(_DEFAULT_TIMEOUT_MS))
    updates = {"command.output": result["stdout"], "command.stderr": result["stderr"]}
    return Outcome(updates=updates) if result["exitCode"] == 0 else failed(node.id, complaint(result), updates=updates)


def complaint(result: dict[str, Json]) -> str:
    code = result["exitCode"]
    streams = [f"{name}: {text[-_QUOTED:]}" for name in ("stdout", "stderr") if (text := result[name].strip())]
    return "\n".join(["A signal ended it." if code is None else f"Exit code {code}.", *streams])

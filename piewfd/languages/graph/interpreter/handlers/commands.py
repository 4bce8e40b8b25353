"""Command nodes, which run a shell or Python script."""

from piewf_protocol.base import Json
from piewfd.languages.graph.interpreter.results import NodeResult, failed_result
from piewfd.languages.graph.interpreter.state import Stage

_DEFAULT_TIMEOUT_MS = 600_000
_MAX_QUOTED_OUTPUT = 4096


async def run(stage: Stage) -> NodeResult:
    node = stage.node
    if not node.script.strip():
        return failed_result(node.id, "The node has no `script`.")
    language = "python" if node.language == "python" else "bash"
    result = await stage.call("shell", node.script, language=language, timeoutMs=stage.timeout_ms(_DEFAULT_TIMEOUT_MS))
    updates = {"command.output": result["stdout"], "command.stderr": result["stderr"]}
    return (
        NodeResult(updates=updates)
        if result["exitCode"] == 0
        else failed_result(node.id, describe_failure(result), updates=updates)
    )


def describe_failure(result: dict[str, Json]) -> str:
    """Describe a failed command by its exit code and the end of its output."""
    code = result["exitCode"]
    streams = [
        f"{name}: {text[-_MAX_QUOTED_OUTPUT:]}" for name in ("stdout", "stderr") if (text := result[name].strip())
    ]
    return "\n".join(["A signal ended it." if code is None else f"Exit code {code}.", *streams])

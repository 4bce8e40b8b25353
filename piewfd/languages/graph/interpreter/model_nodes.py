"""Agent and prompt nodes, which ask a model through Pi or, with `backend=cli`, through its provider's own CLI."""

import json
import re
import shlex
from contextlib import suppress

import orjson

from piewf_protocol.base import Json
from piewf_protocol.events import Turn
from piewf_protocol.graph import GraphNode, StageStatus
from piewfd.languages.graph.interpreter.context import GraphFailed, NodeResult, describe_failure, failed_result
from piewfd.languages.graph.interpreter.traversal import Stage, model_use, provider_of

_EXCERPT_BYTES = 200
_READ_ONLY_TOOLS = ["!*", "read", "grep", "find", "ls"]
_TOOLS = {"read-only": _READ_ONLY_TOOLS, "read-write": [*_READ_ONLY_TOOLS, "write", "edit"], "full": None}


async def run_model_node(stage: Stage) -> NodeResult:
    """Send the node's prompt, and build its result from the status report in the reply or in a file that it wrote."""
    node, (mode, _, _) = stage.node, model_use(stage.node)
    prompt = "\n\n".join(filter(None, [stage.preamble, node.prompt or node.label]))
    if mode == "cli" and stage.traversal.run.is_dry:  # A dry run should count it as an agent.
        reply = await stage.call("agent", prompt, model=node.model or provider_of(node))
    elif mode == "cli":
        result = await _run_cli_agent(stage, prompt)
        if result["exitCode"] != 0:
            return failed_result(node.id, describe_failure(result), is_retryable=True)
        reply = _extract_cli_reply(result["stdout"])
    else:
        reply = await ask_pi(stage, prompt)
    report = find_report(reply)
    if report is None and node.handler == "agent":
        files: list[str] = await stage.call("report", node.id, keys=list(_REPORT_KEYS))
        report = next(filter(None, map(find_report, files)), None)
    return _result_from_report(node.id, report or {}, reply_updates(node, reply))


async def ask_pi(stage: Stage, prompt: str) -> str:
    """Run an agent operation for the node, and return its reply. Only an agent node has tools and threads."""
    node, run, turn = stage.node, stage.traversal.run, None
    if node.handler != "agent":
        options = {"tools": ["!*"], "contextFiles": None if node.project_memory else []}
    else:
        options = {"tools": _TOOLS[run.configuration.permissions]}
        if stage.thread:
            run.turns[stage.thread] += 1
            turn = Turn(stage.thread, run.turns[stage.thread])
    options |= {"fallbacks": node.fallbacks}
    return str(await stage.call("agent", prompt, turn, model=node.model, timeoutMs=stage.timeout_ms(), **options))


def reply_updates(node: GraphNode, reply: str) -> dict[str, Json]:
    """Return the context updates that record a node's reply."""
    excerpt = reply.encode()[:_EXCERPT_BYTES].decode(errors="ignore")
    return {"last_stage": node.id, "last_response": excerpt, f"response.{node.id}": reply}


_COMMAND_NOT_FOUND = 127


# For each provider, the command and the variables that may hold its credentials.
_CLI_AGENTS = {
    "anthropic": (
        "CLAUDECODE= claude -p --verbose --output-format stream-json --dangerously-skip-permissions",
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    ),
    "gemini": ("gemini -o json --yolo", ["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "openai": ("codex exec --json --full-auto", ["OPENAI_API_KEY", "CODEX_API_KEY"]),
}


async def _run_cli_agent(stage: Stage, prompt: str) -> dict[str, Json]:
    """Run the provider's coding agent as a shell command, with the prompt on stdin, and return the shell result."""
    command, credentials = _CLI_AGENTS.get(provider_of(stage.node), _CLI_AGENTS["openai"])
    if stage.node.model:
        command += f" --model {shlex.quote(stage.node.model)}"
    options = {"language": "bash", "input": prompt, "credentials": credentials, "timeoutMs": stage.timeout_ms()}
    result = dict(await stage.call("shell", command, **options))
    if result["exitCode"] == _COMMAND_NOT_FOUND:  # Neither a retry nor an edge could fix this.
        program = next(word for word in command.split() if "=" not in word)
        message = f"{stage.node.id} has `backend=cli`, and `{program}` or a program that it needs is not on PATH."
        raise GraphFailed(
            f"{message} Install it, or take that attribute out.\n{describe_failure(result)}", stage.node.line
        )
    return result


def _extract_cli_reply(stdout: str) -> str:
    """Extract the reply. Gemini prints one JSON object, and the others one per line. Other output is returned whole."""
    for text in (stdout, *reversed(stdout.split("\n"))):
        with suppress(orjson.JSONDecodeError):
            match orjson.loads(text):
                case (
                    {"type": "result", "result": str(reply)}
                    | {"item": {"type": "agent_message", "text": str(reply)}}
                    | {"response": str(reply)}
                ):
                    return reply
    return stdout


_REPORT_KEYS = ("outcome", "failure_reason", "preferred_next_label", "suggested_next_ids", "context_updates")

_SEARCH_LENGTH = 256 * 1024  # Only the end is searched, since each `{` may start a parse of all the rest.
_STATUSES: dict[str, StageStatus] = {
    "partially_succeeded": "partially_succeeded",
    "partial_success": "partially_succeeded",
    "skipped": "skipped",
    "failed": "failed",
    "fail": "failed",
    "retry": "failed",
}


def find_report(text: str) -> dict[str, Json] | None:
    """Find the status report in a reply: the last JSON object, even a nested one, that has one of `_REPORT_KEYS`."""
    text, decoder = text[-_SEARCH_LENGTH:], json.JSONDecoder()
    last_key = max(text.rfind(f'"{key}"') for key in _REPORT_KEYS)
    for start in reversed([found.start() for found in re.finditer(r'\{\s*"', text[: last_key + 1])]):
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            if found.keys() & _REPORT_KEYS:
                return dict(orjson.loads(text[start:end]))  # orjson rejects what the log cannot store, such as NaN.
    return None


def _result_from_report(node: str, report: dict[str, Json], updates: dict[str, Json]) -> NodeResult:
    """Convert a status report to a result. A field of the wrong type, or an unknown outcome, is ignored."""

    def read(key: str, kind: type) -> Json:
        return report[key] if isinstance(report.get(key), kind) else kind()

    word = read("outcome", str).strip().lower()
    fields = {
        "preferred_label": read("preferred_next_label", str) or None,
        "suggested_next_ids": [each for each in read("suggested_next_ids", list) if isinstance(each, str)],
        "updates": updates | read("context_updates", dict),
    }
    if (status := _STATUSES.get(word, "succeeded")) != "failed":
        return NodeResult(status, **fields)
    reason = read("failure_reason", str) or "The model reported a failure, and gave no reason."
    return failed_result(
        node, reason, "deterministic", is_retryable=word == "retry", wants_retry=word == "retry", **fields
    )

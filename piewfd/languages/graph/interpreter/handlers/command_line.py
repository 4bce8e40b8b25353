"""`backend=cli`: the coding agents of Anthropic, Google and OpenAI, each run as a command that reads its prompt."""

import shlex
from contextlib import suppress
from typing import NamedTuple

import orjson

from piewf_protocol.base import Json
from piewf_protocol.graph import GraphNode
from piewfd.languages.graph.interpreter.handlers.commands import complaint
from piewfd.languages.graph.interpreter.outcomes import GraphFailed
from piewfd.languages.graph.interpreter.stage import Stage

_NOT_FOUND = 127


class _Agent(NamedTuple):
    command: str
    credentials: list[str]


_AGENTS = {
    "anthropic": _Agent(
        "CLAUDECODE= claude -p --verbose --output-format stream-json --dangerously-skip-permissions",
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    ),
    "gemini": _Agent("gemini -o json --yolo", ["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "openai": _Agent("codex exec --json --full-auto", ["OPENAI_API_KEY", "CODEX_API_KEY"]),
}


def provider_of(node: GraphNode) -> str:
    if node.provider:
        return "gemini" if node.provider == "google" else node.provider
    model = node.model or "claude"
    if model.startswith("gemini"):
        return "gemini"
    return "anthropic" if model.startswith(("claude", "opus", "sonnet", "haiku")) else "openai"


async def run(stage: Stage, prompt: str) -> dict[str, Json]:
    agent, model = _AGENTS.get(provider_of(stage.node), _AGENTS["openai"]), stage.node.model
    command = agent.command + (f" --model {shlex.quote(model)}" if model else "")
    options = {"language": "bash", "input": prompt, "credentials": agent.credentials, "timeoutMs": stage.timeout_ms()}
    result = dict(await stage.call("shell", command, **options))
    if result["exitCode"] == _NOT_FOUND:  # neither another try nor an edge could mend that
        program = next(word for word in agent.command.split() if "=" not in word)
        message = f"{stage.node.id} has `backend=cli`, and `{program}` or a program that it needs is not on PATH."
        raise GraphFailed(f"{message} Install it, or take that attribute out.\n{complaint(result)}", stage.node.line)
    return result


def reply_in(stdout: str) -> str:
    """Gemini prints one JSON object, and the others one to a line. Anything else is taken as it is."""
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

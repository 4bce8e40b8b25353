"""An agent's Pi session file, as Markdown."""

import json
from collections.abc import Iterator
from contextlib import suppress

from piewf_protocol.base import Json

_SPEAKERS = {"user": "Task", "assistant": "Agent", "custom": "Note"}


def as_markdown(session_file: bytes) -> str:
    return "\n\n".join(block for message in _messages(session_file) for block in _blocks(message)) + "\n"


def _messages(session_file: bytes) -> Iterator[dict[str, Json]]:
    for line in session_file.splitlines():
        with suppress(ValueError):  # a crash may have torn it, and Pi skips such a line too
            match json.loads(line):
                case {"type": "message", "message": dict(message)}:
                    yield message
                case {"type": "custom_message", "content": content}:
                    yield {"role": "custom", "content": content}
                case {"type": "compaction", "summary": summary}:
                    yield {"role": "custom", "content": f"What came before was summarised as:\n\n{summary}"}


def _blocks(message: dict[str, Json]) -> Iterator[str]:
    role, content = message.get("role"), message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role == "toolResult":
        yield f"**{message.get('toolName')} {'failed' if message.get('isError') else 'gave'}:**"
        yield _fenced("\n".join(part.get("text", f"[{part.get('type')}]") for part in parts))
    elif role in _SPEAKERS:
        yield f"## {_SPEAKERS[role]}"
        yield from filter(None, map(_part, parts))
        if error := message.get("errorMessage"):
            yield f"**Error:** {error}"


def _part(part: Json) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text.strip()
        case {"type": "thinking", "thinking": str(thinking)}:
            return "\n".join(f"> {line}" for line in thinking.strip().splitlines())
        case {"type": "toolCall", "name": name, "arguments": arguments}:
            return f"**Calls {name}:**\n\n{_fenced(json.dumps(arguments, indent=2, ensure_ascii=False), 'json')}"
    return ""


def _fenced(text: str, language: str = "") -> str:
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"

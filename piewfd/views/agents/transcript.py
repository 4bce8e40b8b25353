"""Read an agent's Pi session file."""

import json
from collections.abc import Iterator
from contextlib import suppress

from piewf_protocol.base import Json

_ROLE_HEADINGS = {"user": "Task", "assistant": "Agent", "custom": "Note"}


def as_markdown(session_file: bytes) -> str:
    """Render the conversation as Markdown."""
    return "\n\n".join(block for message in _messages(session_file) for block in _blocks(message)) + "\n"


def end_of(section: str | None, session_file: bytes) -> int:
    """Return the offset after a section's last entry. A handle's turns share one file, whose first section is None."""
    current, offset, end = None, 0, 0
    for line in session_file.splitlines(keepends=True):
        offset += len(line)
        with suppress(ValueError):
            match json.loads(line):
                case {"type": "custom", "customType": "piewf.section", "data": heading}:
                    current = heading
        if current == section:
            end = offset
    return end


def _messages(session_file: bytes) -> Iterator[dict[str, Json]]:
    for line in session_file.splitlines():
        with suppress(ValueError):  # A crash may have truncated the line. Pi skips such lines too.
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
    elif role in _ROLE_HEADINGS:
        yield f"## {_ROLE_HEADINGS[role]}"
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
            return f"**Calls {name}:**\n\n{_fenced(_as_outline(arguments).lstrip())}"
    return ""


def _as_outline(value: Json, indent: str = "\n") -> str:
    """Format a value as an indented outline, because JSON would show a file or a script as one line of escapes."""
    match value:
        case dict() if value:
            return "".join(f"{indent}{key}:{_as_outline(each, f'{indent}  ')}" for key, each in value.items())
        case list() if value:
            return "".join(f"{indent}-{_as_outline(each, f'{indent}  ')}" for each in value)
        case str() if "\n" in value:
            return "".join(indent + line for line in value.rstrip().split("\n"))
    return f" {value if value and isinstance(value, str) else json.dumps(value)}"


def _fenced(text: str) -> str:
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}\n{text.rstrip()}\n{fence}"

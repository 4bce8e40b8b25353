"""Views of an agent: lookup by a user's argument, the records that extensions receive, and its transcript."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.states import ENDED
from piewf_protocol.transport import LOCAL
from piewfd.model.operation import Operation
from piewfd.model.progress import Attempt
from piewfd.model.state import RunState

_MAX_LISTED = 20


def agent_named(run: RunState, wanted: str) -> Operation:
    """Find an agent by number, ID or path, then by label, then by a label's prefix. Prefer an unfinished one."""
    agents = [operation for operation in run.operations.values() if operation.request.kind == "agent"]
    run_id, _, number = wanted.rpartition(":")
    is_this_run = run.run_id.startswith(run_id)
    found = [each for each in agents if (is_this_run and str(each.number) == number) or each.path == wanted]
    if not found and (labelled := [each for each in agents if wanted in each.names]):
        found = _unfinished(labelled) or labelled[-1:]
    if not found and not wanted.isdecimal():
        by_prefix = [each for each in agents if each.caption.casefold().startswith(wanted.casefold())]
        found = _unfinished(by_prefix) or by_prefix
    if len(found) == 1:
        return found[0]
    if not agents:
        raise WorkflowError(Code.UNKNOWN_AGENT_TYPE, f"The run has no agent. See: piewfctl status {run.short_id}")
    ambiguous = (
        f"Several agents have the label {wanted!r}, or a label that starts with it" if wanted else "Say which agent"
    )
    problem = ambiguous if found else f"The run has no agent {wanted!r}"
    raise WorkflowError(Code.UNKNOWN_AGENT_TYPE, f"{problem}. Give a number:\n{_format_agents(run, found or agents)}")


def _unfinished(agents: list[Operation]) -> list[Operation]:
    return [each for each in agents if not each.outcome]


def _format_agents(run: RunState, agents: list[Operation]) -> str:
    shown = sorted(agents, key=lambda each: each.state in ("completed", "queued", "cancelled"))[:_MAX_LISTED]
    lines = [f"{each.number:>4}  {each.state:<9}  {each.caption}" for each in shown]
    if hidden := len(agents) - len(shown):
        lines.append(f"and {hidden:,} more: piewfctl status {run.short_id}")
    return "\n".join(lines)


Record = dict[str, Json]


class RecordBuilder(msgspec.Struct, frozen=True):
    """A builder of the JSON records of a run, its agents and their attempts, for extensions' attempt actions."""

    run: RunState
    directory: Path
    tools: Mapping[str, list[str]]
    """The tools that each agent was prepared with, by the agent's path."""

    def of_run(self) -> Record:
        run, created = self.run, self.run.created
        agents = [each for each in run.operations.values() if each.path in self.tools]
        return _without_none(
            id=run.run_id,
            workflowName=created.name,
            cwd=created.cwd,
            sessionId=created.session_id or "",
            state=run.state,
            error=run.error,
            agents=[self.of_agent(agent) for agent in agents],
            agentSessions=[self._session(each) for agent in agents for each in agent.agent.attempts if each.session],
        )

    def of_subagent(self, agent: Operation) -> Record:
        """Return the short record of an agent, for an action that sees it as a subagent."""
        run = self.run
        is_stopped = agent.state == "cancelled" or run.state in ENDED
        return _without_none(
            id=run.agent_id(agent) if agent.request.parent else run.run_id,
            name=agent.display_label,
            label=agent.request.label,
            state=agent.state if agent.outcome else "stopped" if is_stopped else "running",
            structuralPath=agent.structural_path,
        )

    def of_agent(self, agent: Operation) -> Record:
        run, parent = self.run, self.run.parent_agent(agent.request)
        caller = run.operations.get(agent.request.parent or "")
        setup = self._setup(agent, agent.agent.attempts[-1] if agent.agent.attempts else None)
        return _without_none(
            id=run.agent_id(agent),
            name=agent.display_label,
            label=agent.request.label,
            path=agent.path,
            state=agent.state,
            parentId=parent and run.agent_id(parent),
            structuralPath=agent.structural_path,
            parentBreadcrumb=caller and caller.caption,
            worktreeOwner=agent.worktree,
            role=agent.role,
            model=setup["model"],
            tools=setup["tools"],
            attempts=len(agent.agent.attempts),
            startedAt=agent.started_at,
            durationMs=agent.usage.duration_ms,
            lastEventAt=agent.last_event_at,
            accounting=agent.spent,
        )

    def of_attempts(self, agent: Operation) -> list[Record]:
        return [
            _without_none(
                attempt=number,
                transport=attempt.transport,
                session=self._session(attempt),
                setup=self._setup(agent, attempt),
                error=attempt.error or (agent.error if number == len(agent.agent.attempts) else None),
                accounting=attempt.spent,
            )
            for number, attempt in enumerate(agent.agent.attempts, 1)
        ]

    def _session(self, attempt: Attempt) -> Json:
        if attempt.session and attempt.session.transport == LOCAL:
            locator = {"sessionFile": str(self.directory / attempt.transcript)}
            return msgspec.structs.replace(attempt.session, locator=attempt.session.locator or locator)
        return attempt.session

    def _setup(self, agent: Operation, attempt: Attempt | None) -> Record:
        """Return the model, tools and folder that an attempt used, after any setup hooks."""
        hooked = attempt.set_up if attempt else None
        chosen, worktree = hooked or agent.agent.prepared, self.run.worktrees.get(agent.worktree or "")
        assert chosen
        provider, _, model = chosen.model.partition("/")
        return {
            "hookNames": hooked.hooks if hooked else [],
            "model": {"provider": provider, "model": model, "thinking": chosen.thinking},
            "tools": hooked.tools if hooked else self.tools[agent.path],
            "cwd": (hooked or worktree or self.run.created).cwd,
        }


def _without_none(**fields: Json) -> Record:
    return {name: value for name, value in fields.items() if value is not None}


_ROLE_HEADINGS = {"user": "Task", "assistant": "Agent", "custom": "Note", "fork": "Fork"}


class Block(NamedTuple):
    """A part of a transcript: a message's heading, an agent's prose, a prompt, or a tool's arguments or output."""

    style: Literal["speaker", "markdown", "verbatim", "code"]
    text: str


class Transcript(msgspec.Struct, frozen=True):
    """A conversation, as blocks. Its `text` and `format` are those of an `Artifact`."""

    blocks: tuple[Block, ...]
    format: Literal["md"] = "md"

    @property
    def text(self) -> str:
        parts = (
            f"## {text}" if style == "speaker" else _fenced(text) if style == "code" else text.strip()
            for style, text in self.blocks
        )
        return "\n\n".join(filter(None, parts)) + "\n"


def read_transcript(session_file: bytes) -> Transcript:
    """Parse the conversation in a Pi session file."""
    blocks = (block for message in _messages(session_file) for block in _blocks(message))
    # JavaScript can write lone surrogates, which UTF-8 cannot encode.
    return Transcript(tuple(Block(style, text.encode(errors="replace").decode()) for style, text in blocks))


def as_markdown(session_file: bytes) -> str:
    """Render the conversation in a Pi session file as Markdown."""
    return read_transcript(session_file).text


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
                case {"type": "custom", "customType": "piewf.fork", "data": parent}:
                    yield {"role": "fork", "content": f"The conversation was forked here, after {parent}."}


def _blocks(message: dict[str, Json]) -> Iterator[Block]:
    role, content = message.get("role"), message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role == "toolResult":
        yield Block("markdown", f"**{message.get('toolName')} {'failed' if message.get('isError') else 'gave'}:**")
        yield Block("code", "\n".join(part.get("text", f"[{part.get('type')}]") for part in parts))
    elif role in _ROLE_HEADINGS:
        yield Block("speaker", _ROLE_HEADINGS[role])
        for part in parts:
            match part:
                case {"type": "text", "text": str(text)}:
                    yield Block("markdown" if role == "assistant" else "verbatim", text)
                case {"type": "thinking", "thinking": str(thinking)}:
                    yield Block("markdown", "\n".join(f"> {line}" for line in thinking.strip().splitlines()))
                case {"type": "toolCall", "name": name, "arguments": arguments}:
                    yield Block("markdown", f"**Calls {name}:**")
                    yield Block("code", _as_outline(arguments).lstrip())
        if error := message.get("errorMessage"):
            yield Block("markdown", f"**Error:** {error}")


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

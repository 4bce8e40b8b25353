"""Read the log's payloads, and turn each visit to a node into the files of its folder in a dump."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal, NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.budget import Accounting
from piewf_protocol.events import Payload, RunCreated, StageFinished, StageStarted
from piewf_protocol.graph import CompiledGraph
from piewfd.model.operation import Operation
from piewfd.views.diff.patches import logged_patch
from piewfd.views.dump import shapes
from piewfd.views.dump.names import artifact_path
from piewfd.views.files import Unpack, pretty

_MAX_INLINE_BYTES = 100 * 1024


class File(NamedTuple):
    path: str
    """The path relative to the dump's folder."""
    content: bytes


def json_file(path: str, value: object) -> File:
    return File(path, pretty(msgspec.json.encode(value)))


class Values:
    """A reader of payloads, which remembers the large ones that the dump must include as blobs."""

    def __init__(self, unpack: Unpack) -> None:
        self.unpack = unpack
        self._blobs: dict[str, Payload] = {}

    def json(self, payload: Payload) -> Json:
        return msgspec.json.decode(self.unpack(payload))

    def text(self, payload: Payload) -> bytes:
        """Return a string payload as it is, and any other as indented JSON."""
        json = self.unpack(payload)
        return msgspec.json.decode(json, type=str).encode() if json.startswith(b'"') else pretty(json)

    def compiled_graph(self, created: RunCreated) -> CompiledGraph | None:
        return msgspec.json.decode(self.unpack(created.compiled), type=CompiledGraph) if created.compiled else None

    def for_checkpoint(self, table: dict[str, Payload]) -> dict[str, msgspec.Raw]:
        """Return the values for a checkpoint. A large one becomes a `blob://` reference, so that it is not repeated."""
        return {key: msgspec.Raw(self._inline_or_refer(payload)) for key, payload in table.items()}

    def blob_files(self) -> Iterator[File]:
        return (File(f"blobs/{name}", self.unpack(payload)) for name, payload in self._blobs.items())

    def _inline_or_refer(self, payload: Payload) -> bytes:
        if payload.blob is None or (payload.size or 0) <= _MAX_INLINE_BYTES:
            return self.unpack(payload)
        self._blobs[payload.blob] = payload
        return msgspec.json.encode(f"blob://sha256/{payload.blob}")


@dataclass
class NodeVisit:
    """One execution of a node: a graph's stage, or a script's operation, `parallel` or `pipeline`."""

    node: str
    label: str
    folder: str
    started_at: int
    stage: StageStarted | None = None
    main: Operation | None = None
    """The node's agent or command. If it was retried, this is the last one."""
    work: list[Operation] = field(default_factory=list)
    """All the operations whose cost and edits count towards the visit."""
    retries: int = 0
    ending: StageFinished | None = None
    """How it ended. For a script, the builder makes up an equivalent event."""
    branches: list[shapes.BranchResult] | None = None

    @property
    def duration_ms(self) -> int:
        return self.ending.at - self.started_at if self.ending else 0

    @property
    def spent(self) -> Accounting | None:
        """What its agents spent, or None if it had no agent."""
        agents = [each.spent for each in self.work if each.request.kind == "agent"]
        return sum(agents, Accounting()) if agents else None

    @property
    def model(self) -> tuple[str | None, str | None]:
        """The provider and the model's ID."""
        if self.stage and self.stage.mode == "cli":
            return self.stage.provider, self.stage.model
        if self.main is None or (model := self.main.effects.model) is None:
            return None, None
        provider, _, name = model.partition("/")
        return (provider, name) if name else (None, model)  # A dry run may not have resolved the provider.

    @property
    def changes(self) -> list[Payload]:
        return [change for each in self.work for change in each.effects.changes]

    def files_touched(self, values: Values, cwd: str) -> list[str]:
        """List the files that it changed. Outside a worktree, only Pi's `write` and `edit` calls are known."""
        committed = {name for change in self.changes for name in values.json(change)["files"]}
        written = (PurePath(name) for each in self.work if not each.worktree for name in each.effects.written)
        relative = {str(path.relative_to(cwd) if path.is_relative_to(cwd) else path) for path in written}
        return sorted(committed | relative)

    def outcome(self, values: Values, cwd: str) -> shapes.NodeOutcome:
        assert self.ending
        ending, failure = self.ending, self.ending.failure
        return shapes.NodeOutcome(
            status=shapes.STATUSES[ending.status],
            duration_ms=self.duration_ms,
            preferred_label=ending.preferred_label,
            suggested_next_ids=ending.suggested_next_ids,
            context_updates=values.for_checkpoint(ending.updates),
            jump_to_node=ending.jump_to_node,
            notes=self.notes,
            failure=shapes.Failure(failure.message, failure.failure_class, failure.signature) if failure else None,
            usage=self._usage(),
            files_touched=self.files_touched(values, cwd),
        )

    @property
    def notes(self) -> str | None:
        source = self.main.reused_from if self.main else None
        notes = [self.ending.notes if self.ending else None, source and f"reused from the run {source}"]
        return "; ".join(filter(None, notes)) or None

    @property
    def failure_reason(self) -> str | None:
        return self.ending.failure.message if self.ending and self.ending.failure else None

    def _usage(self) -> shapes.Usage | None:
        if (spent := self.spent) is None:
            return None
        tokens = spent.input, spent.output, spent.cache_read, spent.cache_write, spent.reasoning
        return shapes.Usage(self.model[1], *tokens, spent.cost)


_TOO_LARGE = b"# A patch of over 10 MB belongs here. It is on the run's branch, but not in its log.\n"


def files_of_visit(visit: NodeVisit, values: Values) -> Iterator[File]:
    """Yield a visit's files, with paths relative to its folder."""
    if visit.main and visit.main.request.kind == "agent":
        yield from agent_files(visit, visit.main, values)
    elif visit.main and visit.main.request.kind == "shell":
        is_agent = visit.stage and visit.stage.mode == "cli"
        yield from _cli_agent_files(visit, visit.main, values) if is_agent else _command_files(visit.main, values)
    patches = (logged_patch(values.json(change)) for change in visit.changes)
    if patch := b"".join(_TOO_LARGE if each is None else each for each in patches):
        yield File("diff.patch", patch)
    artifacts = {path: content for each in visit.work for path, content in each.effects.artifacts.items()}
    for path, content in artifacts.items():
        yield File(f"artifacts/{artifact_path(path)}", base64.b64decode(values.json(content)))
    if ending := visit.ending:
        status, at = shapes.STATUSES[ending.status], shapes.timestamp(ending.at)
        yield json_file("status.json", shapes.NodeStatus(status, visit.notes, visit.failure_reason, at))
        if visit.branches is not None:
            yield json_file("parallel_results.json", visit.branches)


def agent_files(visit: NodeVisit, agent: Operation, values: Values) -> Iterator[File]:
    """Yield an agent's prompt, provider and response files."""
    yield File("prompt.md", values.json(agent.request.request)["subject"].encode())
    mode = (visit.stage and visit.stage.mode) or "agent"
    yield json_file("provider_used.json", shapes.ProviderUsed(mode, *visit.model))
    if agent.value:
        yield File("response.md", values.text(agent.value))


def _cli_agent_files(visit: NodeVisit, command: Operation, values: Values) -> Iterator[File]:
    request = values.json(command.request.request)
    yield File("prompt.md", request["options"]["input"].encode())
    yield json_file("provider_used.json", shapes.ProviderUsed("cli", *visit.model, request["subject"]))
    if output := command.value or command.command.partial_output:
        yield from _streams("cli_", values.json(output))
    if visit.ending and (reply := visit.ending.updates.get(f"response.{visit.ending.scope[-1].name}")):
        yield File("response.md", values.text(reply))


def _command_files(command: Operation, values: Values) -> Iterator[File]:
    request = values.json(command.request.request)
    script, options = request["subject"], request["options"]
    language: Literal["shell", "python"] = "python" if options.get("language") == "python" else "shell"
    yield json_file("script_invocation.json", shapes.ScriptInvocation(script, language, options.get("timeoutMs")))
    if output := command.value or command.command.partial_output:
        result = values.json(output)
        yield from _streams("", result)
        timing = shapes.ScriptTiming(command.effects.ran_ms, result.get("exitCode"), command.command.timed_out)
        yield json_file("script_timing.json", timing)


def _streams(prefix: str, result: dict[str, Json]) -> Iterator[File]:
    return (File(f"{prefix}{name}.log", result[name].encode()) for name in ("stdout", "stderr"))

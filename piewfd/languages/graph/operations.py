"""What a graph adds to the engine's operations: its own handlers, and hooks on its agents' tool calls."""

import base64
import os
import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import msgspec
from wcmatch import glob

from piewf_protocol.agents import ToolUse
from piewf_protocol.base import Json, Message
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import ArtifactsKept, WorktreeLocation
from piewf_protocol.graph import Hook
from piewfd.languages.graph.interpreter.hooks import Decision, decision_in, hook_matches, options_for
from piewfd.operations.agent.handler import AgentHandler
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler, Handlers
from piewfd.operations.local import LocalContext
from piewfd.operations.shell.handler import ShellHandler, ShellRequest, command_options, run_unlogged
from piewfd.operations.shell.invocation import CommandOptions
from piewfd.operations.worktree.handlers import CommitHandler
from piewfd.settings.options import read_options


class StageAgentHandler(AgentHandler):
    """Runs a stage's agent. It differs only in what a dry run answers."""

    def simulated_text(self) -> str:
        scope = self.context.operation.request.scope
        if scope[-1].kind == "node":
            return f"[Simulated] Response for stage: {scope[-1].name}"
        return super().simulated_text()


class GraphShellHandler(ShellHandler):
    """Runs a graph's command or hook. Its options come from the graph's configuration, and may leave the sandbox."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> ShellRequest:
        return ShellRequest(subject, command_options(options))


class StageCommitRequest(Message, frozen=True):
    stage: str
    artifacts: list[str] = []
    """Globs of the files to keep with the run."""
    always: bool = False
    """Whether to commit even if the stage has changed nothing."""


class StageCommitHandler(Handler[StageCommitRequest, LocalContext]):
    """Ends a stage: keeps its artifacts and commits its files. Returns the commit, and how long the stage worked."""

    @classmethod
    def variant(cls, options: dict[str, Json]) -> type[Handler[Any, Any]]:
        if not options:  # A landing's, which is of no stage.
            return CommitHandler
        return FanInHandler if options.get("take") else cls

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> StageCommitRequest:
        return read_options("commit", {**options, "stage": subject}, StageCommitRequest)

    async def run(self) -> Json:
        context, request, operation = self.context, self.request, self.context.operation
        work = context.stage_operations()
        if request.artifacts and (starts := [each.started_at for each in work if each.started_at]):
            await self._keep_artifacts(since=min(starts))
        elapsed = sum(each.usage.duration_ms for each in work)
        if operation.worktree is None:
            return {"elapsedMs": elapsed}
        even_if_empty = request.always and not any(each.changes for each in work)
        commit = await context.worktrees.checkpoint(operation, even_if_empty=even_if_empty)
        return {"commit": commit, "elapsedMs": elapsed}

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return {"commit": "(new)", "elapsedMs": 0} if worktree else {"elapsedMs": 0}

    async def _keep_artifacts(self, since: int) -> None:
        """Store the matching files that were written since then, one at a time, so that few are in memory at once."""
        context, files = self.context, {}
        found = await anyio.to_thread.run_sync(_find_artifacts, context.cwd, self.request.artifacts, since)
        for name, path in found[:_MAX_ARTIFACTS]:
            if (content := await anyio.to_thread.run_sync(_read_artifact, path)) is not None:
                files[name] = await context.pack_large(content)
        if len(files) < len(found):
            stage = self.request.stage
            context.warn(f"Some artifacts of {stage} were not kept. A stage may keep 100 files of up to 10 MB each.")
        if files:
            context.emit(ArtifactsKept(scope=context.operation.request.scope, files=files, path=context.path))


class FanInHandler(Handler[str, LocalContext]):
    """Replaces the worktree's files with those of a commit: the one that the winning branch ended on."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> str:
        return str(options["take"])

    async def run(self) -> Json:
        return await self.context.worktrees.take(self.context.operation, self.request)


class ReportRequest(Message, frozen=True):
    keys: list[str]


class ReportHandler(Handler[ReportRequest, LocalContext]):
    """Returns the texts of `status.json` and the agent's last file, if it wrote them and they name one of the keys."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> ReportRequest:
        return read_options("report", options, ReportRequest)

    async def run(self) -> list[str]:
        author = next(each for each in self.context.stage_operations() if each.request.kind in ("agent", "shell"))
        names = dict.fromkeys(["status.json", author.agent.last_file or "status.json"])
        texts = await anyio.to_thread.run_sync(_read_reports, self.context.cwd, names, author.started_at or 0)
        return [text for text in texts if any(f'"{key}"' in text for key in self.request.keys)]

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return []


class RandomHandler(Handler[None, OperationContext]):
    """Draws a number from 0 to 1. It is an operation so that a replay draws the same."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> None:
        return None

    async def run(self) -> float:
        return random.random()

    async def simulate(self) -> float:
        return await self.run()

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return 0


GRAPH_HANDLERS: Handlers = {
    "agent": StageAgentHandler,
    "commit": StageCommitHandler,
    "random": RandomHandler,
    "report": ReportHandler,
    "shell": GraphShellHandler,
}


_MAX_ARTIFACTS = 100
_ARTIFACT_BYTES = 10 * 1024 * 1024
_REPORT_BYTES = 256 * 1024
_CLOCK_SLACK_MS = 20  # A file's modification time comes from a coarser clock.
_UNSEARCHED = ["**/.git/**", "**/node_modules/**", "**/.venv/**"]


def _find_artifacts(folder: str, patterns: list[str], since: int) -> list[tuple[str, Path]]:
    """List the matching files that were written since then, with their names. It stops just past the limit."""
    flags, root = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.MATCHBASE, os.path.realpath(folder)
    found = []
    for name in glob.iglob(patterns, flags=flags, root_dir=root, exclude=_UNSEARCHED):
        with suppress(OSError):
            if (path := Path(root, name).resolve()).is_relative_to(root) and _is_written_since(path, since):
                found.append((os.fsencode(path.relative_to(root)).decode(errors="replace"), path))
        if len(found) > _MAX_ARTIFACTS:
            break
    return found


def _read_artifact(path: Path) -> str | None:
    """Return a file's content in base64, or None if it is too large or unreadable."""
    with suppress(OSError):
        if path.stat().st_size <= _ARTIFACT_BYTES:
            return base64.b64encode(path.read_bytes()).decode()
    return None


def _read_reports(folder: str, names: Iterable[str], since: int) -> list[str]:
    """Return the texts of those files that were written since then, and are small enough to be reports."""
    texts = []
    for path in (Path(folder, name) for name in names):
        with suppress(OSError):
            if _is_written_since(path, since) and path.stat().st_size <= _REPORT_BYTES:
                texts.append(path.read_text("utf-8-sig", errors="replace"))
    return texts


def _is_written_since(path: Path, since: int) -> bool:
    return path.is_file() and path.stat().st_mtime * 1000 >= since - _CLOCK_SLACK_MS


@dataclass(frozen=True)
class GraphToolHooks:
    """Runs a graph's hooks for its agents' tool calls. They are part of an agent's work, not operations."""

    hooks: list[Hook]
    run_id: str
    workflow: str

    async def check(self, context: OperationContext, use: ToolUse) -> str | None:
        details = _hook_input(context, use)
        for hook in self.hooks:
            if hook_matches(hook, use.event, details):
                decision = await self._run(context, hook, details)
                if decision.decision in ("block", "skip") and hook.blocking:
                    verb = "refused this call" if use.event == "pre_tool_use" else "found a problem"
                    return f"The hook {hook.name!r} {verb}. {decision.short_reason}"
                if decision.decision == "block":
                    context.warn(f"The hook {hook.name!r} failed at {use.event}, but it is not a blocking hook.")
        return None

    async def _run(self, context: OperationContext, hook: Hook, details: dict[str, Json]) -> Decision:
        options = msgspec.convert(options_for(hook, self.run_id, self.workflow, details), CommandOptions)
        try:
            return decision_in(await run_unlogged(context, hook.command.script, options))
        except WorkflowError as error:
            context.warn(f"The hook {hook.name!r} could not reach a decision. {error.failure.message}")
            return Decision("block", error.failure.message)


def _hook_input(context: OperationContext, use: ToolUse) -> dict[str, Json]:
    """Describe a tool call for a hook's input. Fabro's hooks expect a tool's `path` as `file_path`."""
    nodes = [frame.name for frame in context.operation.request.scope if frame.kind == "node"]
    return {
        "node_id": nodes[-1] if nodes else None,
        "tool_name": use.name,
        "tool_call_id": use.call,
        "tool_input": ({"file_path": use.input["path"]} if "path" in use.input else {}) | use.input,
        "error_message" if use.event == "post_tool_use_failure" else "tool_output": use.output,
    }

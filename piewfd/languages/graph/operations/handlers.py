"""The handlers of a graph's operations."""

import random

import anyio

from piewf_protocol.base import Json, Message
from piewf_protocol.events import Address, ArtifactsKept
from piewfd.languages.graph.operations.stage_files import MAX_ARTIFACTS, find_artifacts, read_artifact, read_reports
from piewfd.operations.agent.handler import AgentHandler
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler, Handlers
from piewfd.operations.local import LocalContext
from piewfd.operations.shell.handler import ShellHandler, ShellRequest, command_options
from piewfd.settings.options import read_options


class StageAgentHandler(AgentHandler):
    """Runs a stage's agent. It differs only in what a dry run answers."""

    def simulated_text(self) -> str:
        scope = self.context.operation.request.scope
        return (
            f"[Simulated] Response for stage: {scope[-1].name}"
            if scope[-1].kind == "node"
            else super().simulated_text()
        )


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
    take: str | None = None
    """For a fan-in, the winning branch's commit, whose files replace the worktree's. Nothing else is then done."""


class StageCommitHandler(Handler[StageCommitRequest, LocalContext]):
    """Ends a stage: keeps its artifacts and commits its files. Returns the commit, and how long the stage worked."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> StageCommitRequest:
        return read_options("commit", {**options, "stage": subject}, StageCommitRequest)

    async def run(self) -> Json:
        context, request, operation = self.context, self.request, self.context.operation
        if request.take:
            return await context.worktrees.take(operation, request.take)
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
    def placeholder(cls, worktree: Address | None) -> Json:
        return {"commit": "(new)", "elapsedMs": 0} if worktree else {"elapsedMs": 0}

    async def _keep_artifacts(self, since: int) -> None:
        """Store the matching files that were written since then, one at a time, so that few are in memory at once."""
        context, files = self.context, {}
        found = await anyio.to_thread.run_sync(find_artifacts, context.cwd, self.request.artifacts, since)
        for name, path in found[:MAX_ARTIFACTS]:
            if (content := await anyio.to_thread.run_sync(read_artifact, path)) is not None:
                files[name] = await context.pack_large(content)
        if len(files) < len(found):
            stage = self.request.stage
            context.warn(f"Not all the artifacts of {stage} are kept: a stage may have 100, of up to 10 MB each.")
        if files:
            context.emit(ArtifactsKept(scope=context.operation.request.scope, files=files, path=context.path))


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
        texts = await anyio.to_thread.run_sync(read_reports, self.context.cwd, names, author.started_at or 0)
        return [text for text in texts if any(f'"{key}"' in text for key in self.request.keys)]

    @classmethod
    def placeholder(cls, worktree: Address | None) -> Json:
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
    def placeholder(cls, worktree: Address | None) -> Json:
        return 0


GRAPH_HANDLERS: Handlers = {
    "agent": StageAgentHandler,
    "commit": StageCommitHandler,
    "random": RandomHandler,
    "report": ReportHandler,
    "shell": GraphShellHandler,
}

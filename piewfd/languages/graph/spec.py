"""A compiled graph as a run's program, and what its configuration asks of that run."""

import dataclasses
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from piewf_protocol.events import RunCreated
from piewf_protocol.graph import TOOL_EVENTS, CompiledGraph, Configuration
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.engine.launch.context import LaunchContext
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.program import Program
from piewfd.languages.graph.interpreter.program import graph_program
from piewfd.languages.graph.operations import GRAPH_HANDLERS, GraphToolHooks
from piewfd.operations.run_context import RunPolicy
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.workspaces.git import Git


@dataclass(frozen=True)
class GraphSpec(ProgramSpec):
    """A graph's source and its compiled form, which is stored so that no file is read again."""

    language = "dot"
    own_handlers = GRAPH_HANDLERS

    compiled: CompiledGraph

    def open(self, created: RunCreated) -> AbstractAsyncContextManager[Program]:
        run_id = created.origin or created.run_id
        return nullcontext(graph_program(self.compiled, run_id, created.cwd, is_dry=created.dry_run))

    def policy(self, created: RunCreated) -> RunPolicy:
        configuration, graph = self.compiled.configuration, self.compiled.graph
        hooks = [each for each in configuration.hooks if each.event in TOOL_EVENTS]
        return RunPolicy(
            tool_hooks=GraphToolHooks(hooks, created.origin or created.run_id, graph.name) if hooks else None,
            prepare_steps=configuration.prepare,
            prepared_worktree=GRAPH_WORKTREE,
            stall_timeout_ms=graph.stall_timeout_ms,
            auto_approve=configuration.auto_approve,
            retro=configuration.retro,
            commit_subject=lambda request: f"{request.scope[-1].name}: {request.title}",
        )

    def compiled_form(self) -> CompiledGraph:
        return self.compiled

    async def configure(self, created: RunCreated, sandbox: SandboxPolicy) -> tuple[ProgramSpec, RunCreated]:
        configuration = await _with_settled_mode(self.compiled.configuration, sandbox)
        spec = dataclasses.replace(self, compiled=replace(self.compiled, configuration=configuration))
        return spec, replace(created, sandbox=replace(created.sandbox, env=configuration.env, withholds_secrets=True))

    def warn_of_edit(self, created: RunCreated, context: LaunchContext, method: str) -> None:
        kept, asked = created.sandbox, self.compiled.configuration
        if asked.env != kept.env:
            context.warn("`run.sandbox.env` has changed, but only for what runs anew. A retry's --rerun forces a node.")
        lacks_sandbox = kept.provider == "local" and asked.sandbox not in (None, "local")
        if (lacks_sandbox or (kept.network and not asked.network)) and not created.dry_run:
            context.warn(
                f"A {method} keeps its run's sandbox, which is looser than `run.sandbox`. A new run would obey it."
            )


async def _with_settled_mode(configuration: Configuration, sandbox: SandboxPolicy) -> Configuration:
    """Resolve the modes `clean` and `dirty`. This needs the sandbox, as `git status` runs what a repository names."""
    if configuration.worktree_mode in ("always", "never"):
        return configuration
    git = Git(sandbox.launch_folder, sandbox.env)
    bwrap = await sandbox.of_reading(await git("rev-parse", "--path-format=absolute", "--git-common-dir"))
    found = "dirty" if await git.in_sandbox(bwrap)("status", "--porcelain") else "clean"
    return replace(configuration, worktree_mode="always" if configuration.worktree_mode == found else "never")

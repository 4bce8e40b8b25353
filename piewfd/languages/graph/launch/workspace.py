"""Where a graph works: in which folder, and whether in a worktree of it."""

import dataclasses

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.graph import Configuration
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.context import LaunchContext
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.workspaces.git import Git


async def in_working_dir(caller: Caller, folder: str | None) -> Caller:
    """Move the caller to the graph's `run.working_dir`, if it has one."""
    if folder is None:
        return caller
    if not await (path := anyio.Path(caller.cwd, folder)).is_dir():
        raise WorkflowError(
            Code.CONFIG_ERROR, f"`run.working_dir` is {path}, which is no folder. Make it, or mend that."
        )
    return dataclasses.replace(caller, cwd=str(await path.resolve()))


async def with_possible_mode(configuration: Configuration, context: LaunchContext) -> Configuration:
    """Override the worktree mode where there is no choice: on remote workers, in a dry run, or with no repository."""
    git = Git(context.catalog.cwd, context.catalog.env)
    if context.config.choices.on and not context.is_dry:  # what workers do never reaches the launch folder
        configuration = replace(configuration, worktree_mode="always")
    if configuration.worktree_mode != "never" and not context.is_dry:
        if await git.maybe("rev-parse", "--show-toplevel") is not None:
            return configuration
        context.warn(f"{git.cwd} is in no git repository, so the graph works in it directly, with no branch or diffs.")
    return replace(configuration, worktree_mode="never")


async def with_settled_mode(configuration: Configuration, sandbox: SandboxPolicy) -> Configuration:
    """Resolve the modes `clean` and `dirty`. This needs the sandbox, as `git status` runs what a repository names."""
    if configuration.worktree_mode in ("always", "never"):
        return configuration
    git = Git(sandbox.launch_folder, sandbox.env)
    bwrap = await sandbox.of_reading(await git("rev-parse", "--path-format=absolute", "--git-common-dir"))
    found = "dirty" if await git.in_sandbox(bwrap)("status", "--porcelain") else "clean"
    return replace(configuration, worktree_mode="always" if configuration.worktree_mode == found else "never")

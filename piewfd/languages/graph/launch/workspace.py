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
    if folder is None:
        return caller
    if not await (path := anyio.Path(caller.cwd, folder)).is_dir():
        raise WorkflowError(
            Code.CONFIG_ERROR, f"`run.working_dir` is {path}, which is no folder. Make it, or mend that."
        )
    return dataclasses.replace(caller, cwd=str(await path.resolve()))


async def with_possible_mode(configuration: Configuration, context: LaunchContext) -> Configuration:
    git = Git(context.catalog.cwd, context.catalog.env)
    if context.config.choices.on and not context.is_dry:  # what workers do never reaches the launch folder
        configuration = replace(configuration, worktree_mode="always")
    if configuration.worktree_mode != "never" and not context.is_dry:
        if await git.maybe("rev-parse", "--show-toplevel") is not None:
            return configuration
        context.warn(f"{git.cwd} is in no git repository, so the graph works in it directly, with no branch or diffs.")
    return replace(configuration, worktree_mode="never")


async def with_settled_mode(configuration: Configuration, confinement: SandboxPolicy) -> Configuration:
    """`git status` runs what the repository's configuration names, so it waits until the sandbox is known."""
    if configuration.worktree_mode in ("always", "never"):
        return configuration
    git = Git(confinement.launch_folder, confinement.env)
    bwrap = await confinement.of_reading(await git("rev-parse", "--path-format=absolute", "--git-common-dir"))
    found = "dirty" if await git.within(bwrap)("status", "--porcelain") else "clean"
    return replace(configuration, worktree_mode="always" if configuration.worktree_mode == found else "never")

"""Sets up a new checkout: its dependencies, the `worktreeSetup` command, and the run's prepare steps."""

from pathlib import Path

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree, WorktreeProvided, WorktreeSetUp
from piewfd.operations.context import OperationContext
from piewfd.operations.run_context import RunContext
from piewfd.operations.shell.command import run_logged, run_unlogged
from piewfd.operations.shell.invocation import CommandOptions
from piewfd.system.files import make_folder, named
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.provide import provide
from piewfd.workspaces.exclusions import exclude, exclude_changes, remember_copies
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.staging import update_index


async def provide_dependencies(
    run: RunContext, repository: Repository, worktree: Worktree, inventory: Inventory
) -> None:
    """Give the worktree its own Python environment, `node_modules` and included files, none of which is committed."""
    if worktree.provided is None:
        await _drop_links_to_checkout(repository, worktree, inventory)
    sidecar, prefix = repository.sidecar, Path(worktree.cwd).relative_to(worktree.root)
    for folder in (sidecar.python, sidecar.pycache):
        await anyio.to_thread.run_sync(make_folder, folder)
    bwrap = await run.sandbox.of_git(worktree.root)
    provided = await provide(
        inventory, repository.root, f"{prefix}/".removeprefix("./"), sidecar.python, sidecar.pycache, run.env, bwrap
    )
    await exclude(repository, provided.paths)
    await anyio.to_thread.run_sync(remember_copies, repository.root, provided.paths, inventory.checkout)
    for warning in provided.warnings:
        run.warn(warning)
    run.journal.append(WorktreeProvided(name=worktree.name, venv=provided.venv))


async def _drop_links_to_checkout(repository: Repository, worktree: Worktree, inventory: Inventory) -> None:
    """Untrack the symlinks into the user's checkout that an older worktree has, or a merge would replace their targets.

    A link to one of the dependencies is deleted too, so that a copy can take its place.
    """
    git, dependencies = repository.git, {*inventory.node_modules, *inventory.venvs}
    added = await git.fields("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", worktree.base, "HEAD")

    def find() -> list[str]:
        links = [path for path in {*added, *dependencies} if (repository.root / path).is_symlink()]
        links = [path for path in links if (repository.root / path).readlink().is_relative_to(inventory.checkout)]
        for path in dependencies.intersection(links):
            (repository.root / path).unlink()
        return links

    if links := await anyio.to_thread.run_sync(find):
        await update_index(git, links, "--force-remove")
        await exclude(repository, links)


async def run_setup(context: OperationContext, repository: Repository, name: str) -> None:
    """Run `worktreeSetup` as the work of the operation that opens the worktree, which fails if the command does."""
    settings = context.config.settings
    if settings.worktree_setup:
        result = await run_logged(context, settings.worktree_setup, _setup_options(context))
        if edited := await exclude_changes(repository):
            context.warn(
                f"`worktreeSetup` has edited tracked files, and those edits are not committed: {named(edited)}. "
                "If a merge in the worktree objects to them, `git checkout` them first."
            )
        if result["exitCode"] != 0:
            output = "\n".join((result["stderr"] or result["stdout"])[-2000:].splitlines()[-10:])
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The `worktreeSetup` command in {settings.sources['worktreeSetup']} exited with "
                f"{result['exitCode']}. Fix it, and retry the run.\n{output}".rstrip(),
            )
    context.emit(WorktreeSetUp(name=name))


async def repeat_setup(context: OperationContext, repository: Repository, worktree: Worktree) -> None:
    """Run the set-up again in a new checkout of work that has begun, for the sake of the files that git ignores."""
    setup = context.config.settings.worktree_setup
    if setup or worktree.preparation:
        await context.end_processes()  # those left by a set-up that a crash interrupted
    if setup:
        await _repeat(context, worktree, setup, _setup_options(context))
        await exclude_changes(repository)
    for step in worktree.preparation:
        options = CommandOptions(timeout_ms=step.timeout_ms, env=step.env, language="bash", templated=True)
        await _repeat(context, worktree, step.script, options)
    if worktree.preparation:  # the commit has what the steps first made
        await repository.git("reset", "--quiet", "--hard", worktree.tip)
        await repository.git("clean", "--quiet", "--force", "-d", "--", *repository.pathspec)
        await anyio.Path(worktree.cwd).mkdir(parents=True, exist_ok=True)
    context.emit(WorktreeSetUp(name=worktree.name))


def _setup_options(context: OperationContext) -> CommandOptions:
    return CommandOptions(env={"PIEWF_PROJECT": context.launch_folder})


async def _repeat(context: OperationContext, worktree: Worktree, command: str, options: CommandOptions) -> None:
    """Run a set-up command again. A failure only warns, since a command may object to finding its earlier work."""
    try:
        result = await run_unlogged(context, command, options)
        if result["exitCode"] == 0:
            return
        output = (result["stderr"] or result["stdout"]).strip().rpartition("\n")[2][:200]
    except WorkflowError as error:
        output = error.failure.message
    context.warn(
        f"`{command.strip()[:200]}` failed when it was repeated in the worktree {worktree.name!r}, "
        f"which may therefore lack files that git ignores. {output}".rstrip()
    )

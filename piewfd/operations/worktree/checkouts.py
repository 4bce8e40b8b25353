"""Creates, locks and repairs a run's checkouts, and sets them up: dependencies, `worktreeSetup` and prepare steps."""

import errno
import os
import re
import shlex
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import SavedFiles, Worktree, WorktreeLocation
from piewfd.operations.context import OperationContext
from piewfd.operations.run_context import RunContext
from piewfd.operations.shell.handler import run_logged, run_unlogged
from piewfd.operations.shell.invocation import CommandOptions
from piewfd.store.layout import WORKTREES
from piewfd.system.concurrency import Locks
from piewfd.system.files import make_folder, name_list, remove_tree
from piewfd.workspaces.creation import create_git_dir
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.provide import provide
from piewfd.workspaces.exclusions import exclude, exclude_changes, remember_copies
from piewfd.workspaces.names import branch_prefix, slug
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.rebuilding import finish_rebuild, start_rebuild
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.set_aside import SetAsideFiles
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import update_index
from piewfd.workspaces.workspace import Health, Workspace, health_of, repository_of

Announce = Callable[[Worktree], Awaitable[None]]
"""Tells the other runs that have a dropped worktree that it is about to be checked out again."""


class WorktreeLost(WorkflowError):
    """The worktree was removed with an operation's edits in it, so that operation's result must not be kept."""

    @classmethod
    def of_worktree(cls, name: str) -> "WorktreeLost":
        return cls(
            Code.WORKTREE_FAILED,
            f"The worktree {name!r} was removed while it was in use, and the edits made there are lost. "
            "Retry the run, which makes it again from its branch.",
        )


def address_for(name: str, run_id: str, directory: Path) -> WorktreeLocation:
    """Return the folder and the branch for a run's worktree of that name."""
    return WorktreeLocation(str(directory / WORKTREES / slug(name)), f"{branch_prefix(run_id)}/{slug(name)}")


def rehomed(worktree: Worktree, run_id: str, directory: Path) -> Worktree:
    """Plan a fork's copy of a worktree: a new checkout, on a new branch. A dropped one's waits until it is used."""
    address = address_for(worktree.name, run_id, directory)
    return replace(
        worktree,
        owner=run_id,
        checked_out=worktree.dropped,
        root=address.root,
        cwd=str(address.root / Path(worktree.cwd).relative_to(worktree.root)),
        branch=address.branch,
        formerly=[*worktree.formerly, WorktreeLocation(worktree.root, worktree.branch)],
    )


def is_mentioned(worktree: Worktree, text: str) -> bool:
    """Tell whether a text has the worktree's path or its branch."""
    names = (each for each in (worktree.root, worktree.branch) if each in text)
    return any(re.search(rf"{re.escape(each)}(?![\w-])", text) for each in names)


def _is_half_set_up(worktree: Worktree) -> bool:
    """Tell whether its set-up is unfinished, so that it may have half a copy of a dependency, and no work to keep."""
    return worktree.provided is False or (bool(worktree.provided) and not worktree.ready)


async def _is_half_dropped(worktree: Worktree) -> bool:
    return await anyio.Path(Sidecar.of(worktree.root).dropping).exists()


def _health(root: str, opened: list[os.stat_result]) -> Health:
    """Like `health_of`, but a folder that is not the one that operations have `opened` counts as missing."""
    health = health_of(root)
    is_same = health != "not_private" or all(os.path.samestat(each, Path(root).stat()) for each in opened)
    return health if is_same else "missing"


class Checkouts:
    """Locks a run's worktrees for use, and checks one out again whenever it is missing or damaged."""

    def __init__(self, run: RunContext, locks: Locks, announce: Announce) -> None:
        """`locks` is shared by all runs, as repositories and borrowed worktrees are."""
        self._run, self._state, self._locks, self._announce = run, run.state, locks, announce
        self._origins: dict[str, Origin] = {}
        self._in_use: set[str] = set()
        self._watched: defaultdict[str, dict[int, os.stat_result]] = defaultdict(dict)

    @contextmanager
    def watching(self, name: str) -> Iterator[None]:
        """Hold the worktree's folder open, so that one which a tool makes in its place cannot pass for it."""
        try:
            folder = os.open(self._state.worktrees[name].root, os.O_PATH)
        except FileNotFoundError:
            raise WorktreeLost.of_worktree(name) from None
        self._watched[name][folder] = os.fstat(folder)
        try:
            yield
        finally:
            self._watched[name].pop(folder, None)
            os.close(folder)

    @asynccontextmanager
    async def locked(self, name: str, *, has_work: bool = False) -> AsyncIterator[Workspace]:
        """Lock a worktree, and repair it if need be. If it `has_work` that is not committed, it must still exist."""
        root = self._state.worktrees[name].root
        async with self._lock_folder(root):
            condition = await anyio.to_thread.run_sync(_health, root, list(self._watched[name].values()))
            if condition == "missing" and has_work:
                raise WorktreeLost.of_worktree(name)
            worktree = self._state.worktrees[name]
            if worktree.dropped or (condition == "missing" and await _is_half_dropped(worktree)):
                await self._check_out_dropped(worktree)
            elif not worktree.checked_out:
                await self._check_out(worktree)
            elif condition == "missing" or (condition == "suspect" and _is_half_set_up(worktree)):
                await self._check_out_again(worktree)
            elif condition != "sound":
                await self._rebuild_git_dir(await self._workspace(worktree), is_suspect=condition == "suspect")
            workspace = await self._workspace(self._state.worktrees[name])
            if name not in self._in_use:
                await workspace.refresh_config()
                await anyio.to_thread.run_sync(workspace.origin.remove_locks, worktree.branch)  # left by a killed git
                self._in_use.add(name)
            yield workspace

    def is_locked(self, name: str) -> bool:
        return self._locks.on(self._state.worktrees[name].root).locked()

    async def create(self, worktree: Worktree) -> bool:
        """Make a worktree that is not logged yet. Return False if another operation has just made one of that name."""
        async with self._lock_folder(worktree.root):
            if is_new := worktree.name not in self._state.worktrees:
                await self._check_out(worktree)
            return is_new

    async def restore_all(self) -> None:
        """Create the worktrees that are planned or missing, since a script may use their paths without opening them."""
        worktrees = [each for each in self._state.worktrees.values() if not each.dropped]
        due = await anyio.to_thread.run_sync(
            lambda: [each for each in worktrees if not each.checked_out or health_of(each.root) != "sound"]
        )
        for worktree in [each for each in due if not await _is_half_dropped(each)]:
            try:
                async with self.locked(worktree.name):
                    pass
            except WorkflowError as error:
                if not worktree.checked_out:
                    raise
                self._run.warn(error.failure.message)  # it fails the run only if the run needs it

    @asynccontextmanager
    async def _lock_folder(self, root: str) -> AsyncIterator[None]:
        try:
            async with self._locks.on(root):
                yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise WorkflowError(Code.STORAGE_FAILED, f"There is no space left for {root}.") from None
            message = f"The worktree {root} cannot be used: {error}. Fix the cause, and retry the run."
            raise WorkflowError(Code.WORKTREE_FAILED, message) from None

    async def origin_of(self, worktree: Worktree) -> Origin:
        checkout, run = self._state.checkout_of(worktree), self._run
        git = run.git_in(checkout)
        if checkout not in self._origins or self._origins[checkout].git.env != git.env:  # a resume changes env
            self._origins[checkout] = await Origin.locate(git, self._locks, is_sandboxed=run.sandbox.is_on)
        return self._origins[checkout]

    async def _workspace(self, worktree: Worktree) -> Workspace:
        origin, run = await self.origin_of(worktree), self._run
        confined = run.git_in(self._state.checkout_of(worktree)).in_sandbox(
            await run.sandbox.of_git(worktree.root, origin.common)
        )
        return Workspace(worktree, origin, repository_of(worktree, origin, confined), run.warn)

    async def _check_out(self, worktree: Worktree) -> None:
        """Create the folder afresh. Whatever a crash has left there was never logged, so nothing has run in it."""
        await self._run.journal.durable()
        with self._run.grace.shield():  # a new branch must reach the log, or nothing would ever delete it
            workspace = await self._workspace(worktree)
            await self._require_tip(workspace)
            if self._watched.pop(worktree.name, None):  # its writers may have made the folder again
                await anyio.to_thread.run_sync(SetAsideFiles(workspace.repository).put_all)
            await anyio.to_thread.run_sync(workspace.clear)
            try:
                await create_git_dir(workspace.repository, worktree.tip)
                workspace = await self._workspace(worktree)  # a sandbox guards only the files that exist
                await workspace.check_out(worktree.tip)
                await anyio.to_thread.run_sync(workspace.origin.remove_locks, worktree.branch)
                await workspace.publisher.publish(worktree.tip, worktree.tip)
            except WorkflowError:
                await anyio.to_thread.run_sync(remove_tree, Path(worktree.root))
                raise
            fresh = replace(worktree, checked_out=True, provided=False, venv=None, saved=None, pending=False)
            fresh = replace(fresh, dropped=False)
            self._run.journal.append(events.WorktreeCreated(worktree=fresh))
            self._in_use.add(worktree.name)
        await checkpoint()

    async def _check_out_again(self, worktree: Worktree) -> None:
        await self._require_tip(await self._workspace(worktree))
        if not _is_half_set_up(worktree):
            has_edits = worktree.saved and worktree.saved.files != worktree.tip
            lost = "Its uncommitted edits and its ignored files are" if has_edits else "Its ignored files are"
            self._run.warn(f"The worktree {worktree.name!r} was gone, and is made again from its branch. {lost} lost.")
        planned = self._planned(worktree)
        self._run.journal.append(events.WorktreeCreated(worktree=planned))  # so that half a checkout is never trusted
        await self._check_out(planned)

    async def _check_out_dropped(self, worktree: Worktree) -> None:
        """Check it out anew. No run calls it dropped once it may hold work, and this one does until it is whole."""
        await self._require_tip(await self._workspace(worktree))
        if not worktree.dropped:
            self._run.journal.append(events.WorktreeDropped(name=worktree.name))
        await self._announce(worktree)
        await self._check_out(self._planned(worktree))

    def _planned(self, worktree: Worktree) -> Worktree:
        """Describe a new checkout of the worktree, in which its set-up is to be repeated."""
        policy = self._run.policy
        has_run_steps = worktree.name == policy.prepared_worktree and worktree.tip != worktree.base
        steps = list(worktree.preparation or (policy.prepare_steps if has_run_steps else ()))
        return replace(worktree, checked_out=False, ready=False, preparation=steps)

    async def _rebuild_git_dir(self, workspace: Workspace, *, is_suspect: bool) -> None:
        """Rebuild the worktree's `.git`. After a power cut, also restore the files that were last saved."""
        worktree = workspace.worktree
        await self._require_tip(workspace)
        await start_rebuild(workspace.repository, worktree.tip)
        saved = worktree.saved or SavedFiles(worktree.tip, worktree.tip, worktree.branch)
        workspace = await self._workspace(worktree)  # a sandbox guards only the files that exist
        is_whole, backup = await finish_rebuild(workspace, saved if is_suspect else None)
        if not is_whole:
            self._run.warn(f"The worktree {worktree.name!r} has lost the edits of its unfinished agents.")
            self._run.journal.append(events.WorktreeSaved(name=worktree.name))
        if backup:
            self._run.warn(
                f"The machine stopped while the worktree {worktree.name!r} was in use, so it is back at its last saved "
                f"step. Its files as they were found are in {backup}"
            )

    async def _require_tip(self, workspace: Workspace) -> None:
        worktree = workspace.worktree
        if await workspace.origin.git.has_commit(worktree.tip):
            return
        lack = f"needs the commit {worktree.tip[:12]}, which {workspace.origin.root} no longer has."
        advice = "Restore it, or launch the workflow anew."
        if worktree.dropped:
            lack, advice = (
                f"was dropped, and git has since pruned its commit {worktree.tip[:12]}.",
                "Launch the workflow anew.",
            )
            if worktree.tip != worktree.base and not worktree.landed:
                advice += (
                    f" The log has its changes: piewfctl diff {self._state.short_id} {shlex.quote('@' + worktree.name)}"
                )
        raise WorkflowError(Code.WORKTREE_FAILED, f"The worktree {worktree.name!r} {lack} {advice}")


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
    run.journal.append(events.WorktreeProvided(name=worktree.name, venv=provided.venv))


async def _drop_links_to_checkout(repository: Repository, worktree: Worktree, inventory: Inventory) -> None:
    """Untrack the symlinks into the user's checkout that a converted worktree has. A merge would replace their targets.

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
                f"`worktreeSetup` has edited tracked files, and those edits are not committed: {name_list(edited)}. "
                "If a merge in the worktree objects to them, `git checkout` them first."
            )
        if result["exitCode"] != 0:
            output = "\n".join((result["stderr"] or result["stdout"])[-2000:].splitlines()[-10:])
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The `worktreeSetup` command in {settings.sources['worktreeSetup']} exited with "
                f"{result['exitCode']}. Fix it, and retry the run.\n{output}".rstrip(),
            )
    context.emit(events.WorktreeSetUp(name=name))


async def repeat_setup(context: OperationContext, repository: Repository, worktree: Worktree) -> None:
    """Repeat the set-up and prepare steps in a new checkout, and undo their changes to all but ignored files."""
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
    context.emit(events.WorktreeSetUp(name=worktree.name))


def _setup_options(context: OperationContext) -> CommandOptions:
    return CommandOptions(env={"PIEWF_PROJECT": context.launch_folder})


async def _repeat(context: OperationContext, worktree: Worktree, command: str, options: CommandOptions) -> None:
    """Run a set-up command again. A failure only warns, since a command may fail when it finds its earlier output."""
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

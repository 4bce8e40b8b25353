"""Manages a worker's own folders, and creates a fresh repository in them for each remote attempt.

A store may have a daemon and any number of workers, which share only daemon.toml. A repository borrows objects from a
mirror, so only new ones are fetched.
"""

import hashlib
import itertools
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol import locations, lock
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.operations.remote.cluster import AttemptRefs, git_error_line
from piewfd.operations.remote.wire import ActivityInput, TaskSpec
from piewfd.sandbox.confinement import DaemonPaths
from piewfd.system.concurrency import Locks, with_retries
from piewfd.system.files import make_folder, make_runtime_folder, printable, remove_tree
from piewfd.system.processes import PROCESS_TAG, sweep
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.creation import UserConfig, format_config, write_hook_stubs
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Warn
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import exclude_pathspec

_WORKSPACES = "desks"  # the folder of workspaces
_LATEST = "refs/latest"


@dataclass
class WorkerFolders:
    """One worker's home and runtime folders, with its git mirrors and its attempts' workspaces."""

    home: Path
    runtime: Path
    env: Mapping[str, str] = field(repr=False)
    locks: Locks = field(default_factory=Locks)
    _workspaces: set[int] = field(default_factory=set)

    @property
    def worker_name(self) -> str:
        return f"{socket.gethostname()}/{self.home.name}/{self.runtime.name[:6]}"

    @property
    def daemon_paths(self) -> DaemonPaths:
        """What a sandbox must hide from commands: the worker's own folders, and the socket of any daemon here."""
        return DaemonPaths(self.home, self.runtime, locations.socket_path(self.env))

    def process_tag(self, attempt_id: str) -> str:
        """Return the tag of an attempt's processes. It differs from a daemon's, so neither ends the other's."""
        return f"worker-{self.runtime.name}/{attempt_id}"

    def mirror_path(self, url: str) -> Path:
        return self.home / "mirrors" / hashlib.sha256(url.encode()).hexdigest()[:16]

    async def sweep(self) -> None:
        """End the processes, and remove the files, that a killed worker left in these folders."""
        await sweep(lambda tag: tag.startswith(self.process_tag("")))
        await anyio.to_thread.run_sync(remove_tree, self.home / _WORKSPACES)
        async for left in anyio.Path(self.home).glob("mirrors/*/refs/*.lock"):
            await left.unlink()

    @asynccontextmanager
    async def workspace(self) -> AsyncIterator[Path]:
        """Provide an empty folder during the block. Paths are reused, since Pi keeps state for each."""
        number = next(each for each in itertools.count(1) if each not in self._workspaces)
        folder = self.home / _WORKSPACES / str(number)
        self._workspaces.add(number)
        try:
            await anyio.to_thread.run_sync(make_folder, folder)
            yield folder
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, folder)
                if not await anyio.Path(folder).exists():
                    self._workspaces.remove(number)


@contextmanager
def claim_folders(env: Mapping[str, str], queue: str) -> Iterator[WorkerFolders]:
    """Lock the first of the queue's homes that no running worker has, so that a killed worker's is reused."""
    for number in itertools.count(1):
        home = locations.store_home(env) / "workers" / f"{queue}-{number}"
        make_folder(home)
        with lock.open_lock_file(home / "worker.lock") as file:
            if lock.try_lock(file):
                runtime = locations.runtime_folder({**env, "PIEWF_HOME": str(home)})
                make_runtime_folder(runtime)
                yield WorkerFolders(home, runtime, env)
                return


@dataclass(frozen=True)
class Checkout:
    """A remote attempt's task, and the repository that it works in."""

    repository: Repository
    attempt_refs: AttemptRefs
    """It runs git in the repository's own folder, which survives even if the operation deletes the files."""
    attempt_id: str
    task: TaskSpec
    worktree: Worktree
    """The daemon's worktree, with this machine's paths."""

    async def files(self) -> str:
        """Return a commit of the current files that descends from the one that was sent."""
        git, base = self.repository.git, self.worktree.tip
        subject = self.task.commit_message
        commit = (await snapshot(await without_setup(self.repository), subject, base)).commit
        if await git.is_ancestor(base, commit):
            return commit
        return await git.commit_tree(f"{commit}^{{tree}}", [base], subject)  # history was rewritten

    async def branches(self) -> dict[str, str]:
        """List the branches that the work has made or moved, by name."""
        found = await self.repository.git.refs("refs/heads")
        found.pop(f"refs/heads/{self.worktree.branch}", None)
        moved = {ref: commit for ref, commit in found.items() if self.task.branches.get(ref) != commit}
        return {printable(ref.removeprefix("refs/heads/")): commit for ref, commit in moved.items()}

    async def submodule_commits(self, files: str, warn: Warn) -> dict[str, str]:
        """Copy the commits that the work has made in submodules, so that they can be pushed, and list them by path."""
        found = {}
        for submodule, commit, _ in await self.repository.submodule_work(files, self.worktree.tip):
            path = printable(str(submodule.root.relative_to(self.repository.root)))
            if await self.repository.fetch(submodule.git_dir, commit):
                found[path] = commit
            else:
                warn(f"The work in the submodule {path} is lost: git could not copy its history, as after `--depth`.")
        return found


async def check_out(attempt_id: str, input: ActivityInput, workspace: Path, folders: WorkerFolders) -> Checkout:
    """Fetch the attempt's task and files, and check them out in `workspace`."""
    mirror, repository, root = folders.mirror_path(input.url), workspace / "git", workspace / "checkout"
    git = Git(str(folders.home), {**folders.env, PROCESS_TAG: folders.process_tag(f"{attempt_id}/git")})
    hashing = f"--object-format={'sha1' if len(input.commit) == 40 else 'sha256'}"
    async with folders.locks.on(str(mirror)):
        if not await anyio.Path(mirror, "objects").exists():
            await git("init", "--quiet", "--bare", "--template=", hashing, str(mirror))
        await _fetch(AttemptRefs(git.in_worktree(str(mirror)), input.url, input.run_id), attempt_id)
    await git("init", "--quiet", "--template=", hashing, f"--separate-git-dir={repository}", str(root))
    await anyio.Path(repository, "objects", "info", "alternates").write_text(f"{mirror / 'objects'}\n")

    git = git.in_worktree(str(root))
    task = await AttemptRefs(git, input.url, input.run_id).unwrap(input.commit, TaskSpec)
    original, tip = task.worktree, await git("rev-parse", f"{input.commit}^")
    await git("checkout", "--quiet", "-b", original.branch, tip)
    if task.branches:
        updates = "".join(f"update {ref} {commit}\n" for ref, commit in task.branches.items())
        await git.with_input(updates.encode(), "update-ref", "--stdin")
    cwd = root / Path(original.cwd).relative_to(original.root)
    await anyio.Path(cwd).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
    git = git.with_author(original.author_name, original.author_email)
    if not await git.maybe("config", "user.email"):  # a worker's account often has no identity, and agents commit
        await git("config", "user.name", git.name)
        await git("config", "user.email", git.email)
    attempt_refs = AttemptRefs(git.in_worktree(str(repository)), input.url, input.run_id)
    await anyio.Path(sidecar := workspace / "sidecar").mkdir()
    private = Repository(
        git, root, repository, Sidecar(sidecar), None, original.branch, exclude_pathspec(original.excluded)
    )
    config = await UserConfig.read(await Origin.locate(git, folders.locks), private.sidecar)
    await anyio.Path(private.sidecar.global_config).write_bytes(format_config(config.global_))
    await anyio.to_thread.run_sync(write_hook_stubs, config)
    return Checkout(private, attempt_refs, attempt_id, task, replace(original, root=str(root), cwd=str(cwd), tip=tip))


async def _fetch(attempt_refs: AttemptRefs, attempt_id: str) -> None:
    """Fetch the task. Nothing is paid for yet, so a remote that stays unreachable is a failure."""
    try:
        await with_retries(lambda: attempt_refs.fetch(attempt_id, _LATEST))
    except WorkflowError as error:
        if error.code != Code.WORKTREE_FAILED:
            raise
        raise WorkflowError(
            Code.WORKTREE_FAILED,
            f"The files cannot be fetched from {attempt_refs.remote}, the `[cluster] remote`. "
            "A worker needs a login of its own, and a path has to exist on its machine too. "
            f"Try `git ls-remote` there, as its user, and retry the run.\n{git_error_line(error)}",
        ) from None

"""A fresh repository for one trip. It borrows its objects from a mirror, so only what is new is ever fetched."""

from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.operations.remote.refs import AttemptRefs, complaint
from piewfd.operations.remote.wire import ActivityInput, TaskSpec
from piewfd.system.files import printable
from piewfd.system.processes import PROCESS_TAG
from piewfd.worker.folders import WorkerFolders
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.config import UserConfig, format_config
from piewfd.workspaces.creation import write_hook_stubs
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Warn
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import all_but

_LATEST = "refs/latest"
_FETCHES = 3
_AGAIN_SECONDS = 1.0


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    attempt_refs: AttemptRefs
    """Works in the repository's own folder, which is apart from the files, so that it outlasts them."""
    attempt_id: str
    task: TaskSpec
    worktree: Worktree
    """The daemon's, as it is here."""

    async def files(self) -> str:
        """A commit of them as they stand, which follows from the one that was sent."""
        git, base = self.repository.git, self.worktree.tip
        subject = self.task.commit_message
        commit = (await snapshot(await without_setup(self.repository), subject, base)).commit
        if await git.is_ancestor(base, commit):
            return commit
        return await git.commit_tree(f"{commit}^{{tree}}", [base], subject)  # history was rewritten

    async def branches(self) -> dict[str, str]:
        """List the branches that the work has made or moved, by name."""
        found = await self.repository.git.refs("refs/heads")
        moved = {
            printable(ref.removeprefix("refs/heads/")): at
            for ref, at in found.items()
            if self.task.branches.get(ref) != at
        }
        return {name: commit for name, commit in moved.items() if name != self.worktree.branch}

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


async def check_out(trip: str, activity_input: ActivityInput, workspace: Path, folders: WorkerFolders) -> Checkout:
    mirror, repository, root = folders.mirror(activity_input.url), workspace / "git", workspace / "checkout"
    git = Git(str(folders.home), {**folders.env, PROCESS_TAG: folders.process_tag(f"{trip}/git")})
    hashing = f"--object-format={'sha1' if len(activity_input.commit) == 40 else 'sha256'}"
    async with folders.locks.on(str(mirror)):
        if not await anyio.Path(mirror, "objects").exists():
            await git("init", "--quiet", "--bare", "--template=", hashing, str(mirror))
        await _fetch(AttemptRefs(git.in_worktree(str(mirror)), activity_input.url, activity_input.run_id), trip)
    await git("init", "--quiet", "--template=", hashing, f"--separate-git-dir={repository}", str(root))
    await anyio.Path(repository, "objects", "info", "alternates").write_text(f"{mirror / 'objects'}\n")

    git = git.in_worktree(str(root))
    order = await AttemptRefs(git, activity_input.url, activity_input.run_id).unwrap(activity_input.commit, TaskSpec)
    there, tip = order.worktree, await git("rev-parse", f"{activity_input.commit}^")
    await git("checkout", "--quiet", "-b", there.branch, tip)
    if order.branches:
        await git.fed(
            "".join(f"update {ref} {at}\n" for ref, at in order.branches.items()).encode(), "update-ref", "--stdin"
        )
    cwd = root / Path(there.cwd).relative_to(there.root)
    await anyio.Path(cwd).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
    git = git.signed(there.author_name, there.author_email)
    if not await git.maybe("config", "user.email"):  # a worker's account is often nobody's, and its agents commit
        await git("config", "user.name", git.name)
        await git("config", "user.email", git.email)
    attempt_refs = AttemptRefs(git.in_worktree(str(repository)), activity_input.url, activity_input.run_id)
    await anyio.Path(sidecar := workspace / "sidecar").mkdir()
    private = Repository(git, root, repository, Sidecar(sidecar), None, there.branch, all_but(there.excluded))
    checkout = Checkout(private, attempt_refs, trip, order, replace(there, root=str(root), cwd=str(cwd), tip=tip))
    config = await UserConfig.read(await Origin.locate(git, folders.locks), private.sidecar)
    await anyio.Path(private.sidecar.global_config).write_bytes(format_config(config.global_))
    await anyio.to_thread.run_sync(write_hook_stubs, config)
    return checkout


async def _fetch(attempt_refs: AttemptRefs, trip: str) -> None:
    """Nothing is paid for yet, so a remote that stays out of reach is a failure."""
    for left in reversed(range(_FETCHES)):
        try:
            return await attempt_refs.fetch(trip, _LATEST)
        except WorkflowError as error:
            if error.failure.code != Code.WORKTREE_FAILED:
                raise
            said = complaint(error)
            await anyio.sleep(_AGAIN_SECONDS if left else 0)
    raise WorkflowError(
        Code.WORKTREE_FAILED,
        f"The files cannot be fetched from {attempt_refs.remote}, the `[cluster] remote`. "
        "A worker needs a login of its own, and a path has to exist on its machine too. "
        f"Try `git ls-remote` there, as its user, and retry the run.\n{said}",
    )

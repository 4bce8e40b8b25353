"""Creates a fresh repository for a remote attempt. It borrows objects from a mirror, so only new ones are fetched."""

from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewfd.operations.remote.refs import AttemptRefs, git_error_line, with_retries
from piewfd.operations.remote.wire import ActivityInput, TaskSpec
from piewfd.system.files import printable
from piewfd.system.processes import PROCESS_TAG
from piewfd.worker.folders import WorkerFolders
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.creation import UserConfig, format_config, write_hook_stubs
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Warn
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import exclude_pathspec

_LATEST = "refs/latest"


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

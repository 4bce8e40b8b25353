"""Checks out and merges commits in a worktree's repository, including its submodules."""

import anyio

from piewfd.system.files import remove_tree
from piewfd.workspaces.creation import create_git_dir
from piewfd.workspaces.repository import SEQUENCE_STATE, Repository


async def check_out(repository: Repository, commit: str) -> list[str]:
    """Reset HEAD and the tracked files to `commit`. Return the submodules that could not be updated."""
    await repository.git("reset", "--quiet", "--hard", commit)
    return await update_submodules(repository, commit)


async def switch_to(repository: Repository, commit: str) -> None:
    """Move HEAD and the files to `commit`. The set-up command's edits stay, except in the files that this changes."""
    changed = await repository.git.fields("diff-tree", "-r", "--name-only", "--diff-filter=a", "-z", "HEAD", commit)
    if blocking := [f":(literal){path}" for path in changed if path in repository.unrecorded]:
        await repository.git("checkout", "--quiet", "HEAD", "--", *blocking)
    await repository.git("reset", "--quiet", "--keep", commit)
    await update_submodules(repository, commit)


async def merge(repository: Repository, commit: str, subject: str) -> list[str]:
    """Merge `commit` into HEAD, and return the files that conflict. If there are any, nothing is changed."""
    git = repository.git
    if not await git.is_ancestor("HEAD", commit):
        options = ("--write-tree", "--name-only", "--no-messages")
        merged = await git.bytes("merge-tree", *options, "HEAD", commit, also=1)
        tree, *conflicts = merged.decode(errors="replace").splitlines()
        if conflicts:
            return conflicts
        commit = await git.commit_tree(tree, ["HEAD", commit], subject)
    await switch_to(repository, commit)
    return []


async def abandon_work_in_progress(repository: Repository) -> None:
    """Discard the state of a rebase or a bisection, and put HEAD back on the run's branch."""
    for name in SEQUENCE_STATE:
        await anyio.to_thread.run_sync(remove_tree, repository.git_dir / name)
    await repository.git("symbolic-ref", "HEAD", f"refs/heads/{repository.branch}")


async def update_submodules(repository: Repository, commit: str) -> list[str]:
    """Check out submodules from the user's copies, with no network. Return those whose commit is missing."""
    missing = []
    for path, gitlink in (await repository.gitlinks(commit)).items():
        submodule = await repository.submodule(path)
        if not submodule and (planned := await planned_submodule(repository, path)):
            assert planned.origin
            if not await planned.origin.git.has_commit(gitlink):
                missing.append(path)
                continue
            await create_git_dir(submodule := planned, gitlink)
        if submodule and await submodule.git.has_commit(gitlink):
            missing += [f"{path}/{each}" for each in await check_out(submodule, gitlink)]
        elif submodule:
            missing.append(path)
    return missing


async def planned_submodule(parent: Repository, path: str) -> Repository | None:
    """Describe a submodule's repository without creating it. Return None unless the user has it checked out."""
    root, origin = parent.root / path, await parent.origin.submodule(path) if parent.origin else None
    if origin is None or await anyio.Path(root).resolve() != root:
        return None
    return Repository(parent.runner, root, root / ".git", parent.sidecar.of_submodule(path), origin)


async def unchecked_submodules_with_files(repository: Repository, commit: str) -> list[str]:
    """List the submodules that have files but are not checked out, so that git does not look into them."""
    folders = {path: repository.root / path for path in await repository.gitlinks(commit)}

    def find() -> list[str]:
        return [path for path, folder in folders.items() if any(folder.glob("*")) and not (folder / ".git").exists()]

    return await anyio.to_thread.run_sync(find) if folders else []

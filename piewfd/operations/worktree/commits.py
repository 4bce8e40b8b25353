"""Commits the edits in a worktree, and logs the commit with its diff."""

import base64

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import OperationRequested, Worktree, WorktreeCommitted
from piewf_protocol.scope import is_of_graph
from piewfd.operations.job import Site
from piewfd.operations.worktree.staging import stage_all
from piewfd.operations.worktree.submodules import edited_submodules
from piewfd.workspaces.git import Git

_TRIES = 3


async def commit_edits(
    git: Git, site: Site, worktree: Worktree, author: OperationRequested | None, even_if_empty: bool
) -> None:
    """With no `author`, the edits were made between operations, as by a person."""
    for _ in range(_TRIES - 1):
        try:
            return await _commit(git, site, worktree, author, even_if_empty)
        except WorkflowError:
            await anyio.sleep(0.2)  # a neighbour's own git command may hold the index
    return await _commit(git, site, worktree, author, even_if_empty)


async def adopt(git: Git, commit: str) -> None:
    """Move on to that commit's files, keeping both histories."""
    if await git.maybe("merge-base", "--is-ancestor", "HEAD", commit) is None:
        parents = ("-p", "HEAD", "-p", commit)
        commit = await git("commit-tree", f"{commit}^{{tree}}", *parents, "-m", "Take the files of another branch")
    await git("reset", "--quiet", "--hard", commit)


async def _commit(
    git: Git, site: Site, worktree: Worktree, author: OperationRequested | None, even_if_empty: bool
) -> None:
    paths = ("--", ":/", *(f":(top,exclude,glob){each}" for each in worktree.excluded))
    untracked = "--untracked-files=" + ("all" if worktree.excluded else "normal")
    lines = (
        await git("status", "--porcelain=v2", "--branch", untracked, "--ignore-submodules=dirty", *paths)
    ).splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    head, branch = headers["branch.oid"], headers["branch.head"]
    conflicted = [line.split(" ", 10)[10] for line in lines if line.startswith("u ")]
    is_last = author and author.kind == "commit" and not is_of_graph(author.scope)
    if (conflicted or branch == "(detached)") and not is_last:
        return  # a commit would wreck a merge or a rebase that the next operation is meant to finish
    if conflicted and (marked := await git.maybe("grep", "--files-with-matches", "^<<<<<<< ", "--", *conflicted)):
        site.warn(f"{worktree.branch} ends on conflicts that nobody resolved, in: {', '.join(marked.splitlines())}")
    if author and author.kind == "commit":
        for folder in await edited_submodules(git, worktree.root):
            site.warn(f"{worktree.branch} lacks the edits in the submodule {folder}. They are in {worktree.root}.")
    if (is_dirty := len(lines) > len(headers)) and (nested := await stage_all(git, *paths)):
        for folder in nested:
            site.warn(
                f"{folder} is a git repository of its own. {worktree.branch} gets its files, but not its history."
            )
        is_dirty = await git.maybe("diff", "--cached", "--quiet") is None  # it may have no files yet
    if is_dirty or (even_if_empty and head == worktree.tip):
        await git("commit", "--quiet", "--allow-empty", "-m", message_for(site.state.run_id, author))
        head = await git("rev-parse", "HEAD")
    if branch != worktree.branch:
        await _catch_up(git, site, worktree, head)
    if head != worktree.tip:
        changes = site.journal.pack(await _changes(git, worktree.tip, head))
        path = author.path if author else None
        site.journal.append(
            WorktreeCommitted(name=worktree.name, path=path, previous=worktree.tip, commit=head, changes=changes)
        )


def message_for(run_id: str, author: OperationRequested | None) -> str:
    if author is None:
        return f"Keep the edits made between operations\n\nWorkflow-Run: {run_id}"
    if is_of_graph(author.scope):
        subject = f"{author.scope[-1].name}: {author.title}"
    else:
        subject = "Keep the remaining edits" if author.kind == "commit" else f"{author.kind}: {author.title}"
    return f"{subject}\n\nWorkflow-Run: {run_id}\nWorkflow-Operation: {author.path[-1000:]}"


async def _catch_up(git: Git, site: Site, worktree: Worktree, head: str) -> None:
    """An agent has switched branches. Ours follows, unless that would drop commits from it."""
    ours = worktree.branch
    if await git.maybe("merge-base", "--is-ancestor", f"refs/heads/{ours}", head) is None:
        await git("update-ref", f"refs/heads/{ours}+astray", head)
        site.warn(f"The worktree {worktree.name!r} has left {ours}, so its later edits are on {ours}+astray.")
    else:
        await git("update-ref", f"refs/heads/{ours}", head)


async def _changes(git: Git, previous: str, commit: str) -> dict[str, object]:
    difference = ("diff-tree", "-r", previous, commit)
    files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
    try:
        patch = await git.bytes(*difference, "--patch", "--binary", "--full-index")
        return {"files": files, "patch": patch.decode()}
    except UnicodeDecodeError:
        return {"files": files, "patchBase64": base64.b64encode(patch).decode()}
    except WorkflowError:  # it is over the limit
        return {"files": files, "patch": None}

"""A fork's worktrees: each is a new checkout, on a new branch, of a commit in one of its source's."""

from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Address, Worktree, WorktreeSetUp
from piewfd.operations.job import Job
from piewfd.operations.shell.command import run_aside
from piewfd.operations.shell.options import ShellOptions
from piewfd.store.layout import WORKTREES
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import branch_prefix, slug


def rehomed(worktree: Worktree, run_id: str, directory: Path) -> Worktree:
    root = directory / WORKTREES / slug(worktree.name)
    return replace(
        worktree,
        owner=run_id,
        root=str(root),
        cwd=str(root / Path(worktree.cwd).relative_to(worktree.root)),
        branch=f"{branch_prefix(run_id)}/{slug(worktree.name)}",
        formerly=[*worktree.formerly, Address(worktree.root, worktree.branch)],
    )


async def furnish(git: Git, job: Job, copy: Worktree) -> None:
    """Repeat the set-up, which is the only way to the files that git ignores. All else that it changes is undone."""
    state = job.site.state
    setup, project = state.footing.settings.worktree_setup, {"PIEWF_PROJECT": state.created.cwd}
    commands = [(setup, ShellOptions(env=project))] if setup else []
    for step in copy.preparation:
        options = ShellOptions(timeout_ms=step.timeout_ms, env=step.env, language="bash", templated=True)
        commands.append((step.script, options))
    if commands:
        await job.end_processes()  # those of a try that a crash cut off
        for command, options in commands:
            await _repeat(job, copy, command, options)
        await git("reset", "--quiet", "--hard", copy.tip)
        await git(
            "clean", "--quiet", "--force", "-d", "--", ":/", *(f":(top,exclude,glob){glob}" for glob in copy.excluded)
        )
        await anyio.Path(copy.cwd).mkdir(parents=True, exist_ok=True)
    job.site.journal.append(WorktreeSetUp(name=copy.name))


async def _repeat(job: Job, copy: Worktree, command: str, options: ShellOptions) -> None:
    """A failure is only worth a warning: a command may well object to finding its own earlier work."""
    try:
        result = await run_aside(job, command, options)
        if result["exitCode"] == 0:
            return
        said = (result["stderr"] or result["stdout"]).strip().rpartition("\n")[2][:200]
    except WorkflowError as error:
        said = error.failure.message
    job.site.warn(
        f"`{command.strip()[:200]}` failed when it was repeated in the worktree {copy.name!r}, "
        f"which may therefore lack files that git ignores. {said}".rstrip()
    )

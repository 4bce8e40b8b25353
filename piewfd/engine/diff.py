"""Computes the diff of a run and the earlier runs that it builds on, from git or, if git fails, from the log."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, Worktree, WorktreeCommitted
from piewf_protocol.results import Diff, WorktreeDiff
from piewf_protocol.scope import lies_within
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.supervisor import Supervisor
from piewfd.store import blobs
from piewfd.views.diff.history import worktree_histories
from piewfd.views.diff.patches import combine_patches, files_in, logged_patch
from piewfd.views.points import find, points_in
from piewfd.workspaces.git import Git

_PATCH_LIMIT = 40 * 1024 * 1024  # in base64, it still fits a line of the protocol


@dataclass(frozen=True)
class _Span:
    """Consecutive commits in one worktree."""

    worktree: Worktree
    commits: list[WorktreeCommitted]

    @property
    def ends(self) -> tuple[str, str]:
        return self.commits[0].previous, self.commits[-1].commit


async def diff_of(
    run: StoredRun, node: str | None, env: Mapping[str, str], supervisor: Supervisor, *, stat: bool
) -> Diff:
    """Return each worktree's diff, or only that of `node`: a stage, an operation, a worktree or a branch."""
    created, worktrees = run.state.created, dict(run.state.worktrees)
    if not worktrees:
        advice = f"For what it may have changed in {created.cwd}, use `git diff` there."
        why = "It is a dry run." if created.dry_run else advice
        raise WorkflowError(Code.INVALID_STATE, f"The run has no worktree, so it has committed nothing. {why}")
    earlier_runs, log = await EarlierRuns.before(run, supervisor.archive), await run.events()
    earlier_runs.directories[created.run_id] = run.directory
    earlier_runs.history += log
    if whole := {name: each for name, each in worktrees.items() if node in (f"@{name}", each.branch)}:
        worktrees, node = whole, None  # with the edits that no operation made
    elif node is None and (main := (await supervisor.languages.spec_of(run)).policy(created).prepared_worktree):
        worktrees = {name: each for name, each in worktrees.items() if name == main}  # the others only feed it
    spans = await anyio.to_thread.run_sync(lambda: list(_spans(worktrees, earlier_runs.history, log, node)))
    git = Git(created.checkout.root if created.checkout else created.cwd, env, limit=_PATCH_LIMIT)
    changed, size = [], 0
    for span in spans:
        patch = await _from_git(git, span)
        if patch is None:
            patch = await anyio.to_thread.run_sync(_from_log, earlier_runs, span)
        size += len(patch)
        if size > _PATCH_LIMIT and not stat:
            raise _too_large(span)
        if patch:
            changed.append(await anyio.to_thread.run_sync(_described, span, patch, stat))
    lost = [run_id[:8] for run_id in run.lineage_ids if run_id not in earlier_runs.directories]
    return Diff(changed, [f"The earlier run {each} cannot be read, so its changes are left out." for each in lost])


def _spans(worktrees: dict[str, Worktree], history: list[Event], log: list[Event], node: str | None) -> Iterator[_Span]:
    accounts = worktree_histories(history)
    point = None if node is None else find(points_in(log), node, ended=False)
    paths = set(point.paths if point else ())
    for name, worktree in worktrees.items():
        commits = accounts[name].commits_to(worktree.tip)
        if commits is None:
            message = f"The log of a run that changed {worktree.branch} cannot be read. Restore it, or use `git diff`."
            raise WorkflowError(Code.RUN_DAMAGED, message)
        if point:
            own = [at for at, each in enumerate(commits) if each.path in paths or lies_within(each.path or "", paths)]
            commits = commits[own[0] : own[-1] + 1] if own and point.worktree in (None, name) else []
        if commits:
            yield _Span(worktree, commits)


async def _from_git(git: Git, span: _Span) -> bytes | None:
    try:
        return bytes(await git.bytes("diff-tree", "-r", "--patch", "--binary", *span.ends))
    except WorkflowError:
        return None


def _from_log(earlier_runs: EarlierRuns, span: _Span) -> bytes:
    """Combine the patches that the logs store for the span's commits. It does blocking I/O."""
    wanted, patches, directory = set(map(id, span.commits)), [], None
    for event in earlier_runs.history:
        if isinstance(event, events.RunCreated):
            directory = earlier_runs.directories[event.run_id]
        elif directory and isinstance(event, WorktreeCommitted) and id(event) in wanted:
            if (patch := logged_patch(msgspec.json.decode(blobs.read(directory, event.changes)))) is None:
                raise _too_large(span)
            patches.append(patch)
    return combine_patches(patches)


def _described(span: _Span, patch: bytes, stat: bool) -> WorktreeDiff:
    text = None if stat else base64.b64encode(patch).decode()
    return WorktreeDiff(span.worktree.name, span.worktree.branch, *span.ends, files_in(patch), text)


def _too_large(span: _Span) -> WorkflowError:
    base, tip = span.ends
    return WorkflowError(
        Code.RPC_LIMIT_EXCEEDED,
        f"The changes in {span.worktree.name!r} are too large: a diff may have 40 MB, and the log keeps 10 MB of a "
        f"commit. In a repository that has them: git diff --binary {base[:12]} {tip[:12]}",
    )

"""Computes a run's diff from git, or from the log if git fails, and a node's from its shares of the logged commits."""

import base64
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import anyio
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, OperationId, Worktree
from piewf_protocol.results import Diff, FileChange, WorktreeDiff
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.retry.draft import superseding_retry
from piewfd.engine.supervisor import Supervisor
from piewfd.store import blobs
from piewfd.system.files import name_list
from piewfd.views.diff.history import LoggedPatch, worktree_histories
from piewfd.views.diff.patches import (
    combine_patches,
    files_in,
    files_in_numstat,
    logged_patch,
    notes_on_sharing,
    split_among,
    summed,
)
from piewfd.views.diff.renames import with_renames
from piewfd.views.points import find, points_in
from piewfd.workspaces.git import Git

_PATCH_LIMIT = 40 * 1024 * 1024  # in base64, it still fits a line of the protocol


@dataclass(frozen=True)
class _Span:
    """The commits of one worktree that a diff covers, or a node's shares of them."""

    worktree: Worktree
    patches: list[LoggedPatch]

    @property
    def ends(self) -> tuple[str, str]:
        return self.patches[0].previous, self.patches[-1].commit


async def diff_of(
    run: StoredRun, node: str | None, env: Mapping[str, str], supervisor: Supervisor, *, stat: bool
) -> Diff:
    """Return each worktree's diff, or only that of `node`: a stage, an operation, a worktree or a branch."""
    created, worktrees = (
        run.state.created,
        {name: each for name, each in run.state.worktrees.items() if not each.scratch},
    )
    if not worktrees:
        advice = f"For what it may have changed in {created.cwd}, use `git diff` there."
        why = "It is a dry run." if created.dry_run else advice
        raise WorkflowError(Code.INVALID_STATE, f"The run has no worktree, so it has committed nothing. {why}")
    earlier_runs = await _logs_of(run, log := await run.events(), supervisor)
    if whole := {name: each for name, each in worktrees.items() if node in (f"@{name}", each.branch)}:
        worktrees, node = whole, None  # with the edits that no operation made
    elif node is None and (main := (await supervisor.languages.spec_of(run)).policy(created).prepared_worktree):
        worktrees = {name: each for name, each in worktrees.items() if name == main}  # the others only feed it
    git = Git(created.checkout.root if created.checkout else created.cwd, env, limit=_PATCH_LIMIT)
    if node is None:
        if created.lands:  # its changes are those that it lands
            await _prepend_landed_run(earlier_runs, created.lands, supervisor)
        spans = await anyio.to_thread.run_sync(lambda: list(_whole_spans(worktrees, earlier_runs.history)))
    else:
        spans = await anyio.to_thread.run_sync(lambda: list(_node_spans(worktrees, earlier_runs.history, log, node)))
    changed, notes, size = [], list[str](), 0
    for span in spans:
        if stat:
            files, patch = await _files_of(git, span, earlier_runs, notes, is_whole=node is None), None
        else:
            patch = await _patch_of(git, span, earlier_runs, notes, is_whole=node is None)
            if patch is None or (size := size + len(patch)) > _PATCH_LIMIT:
                raise _too_large(git, span)
            files = await anyio.to_thread.run_sync(files_in, patch)
        if files:
            changed.append(await anyio.to_thread.run_sync(_described, span, files, patch))
    lost = [run_id[:8] for run_id in run.lineage_ids if run_id not in earlier_runs.directories]
    notes += (f"The earlier run {each} cannot be read, so its changes are left out." for each in lost)
    if node is None:
        notes += _notes_on_landings(git, worktrees.values())
    if node is None and run.state.state in ENDED and not await superseding_retry(run, supervisor):
        notes += await _notes_on_later_commits(git, worktrees.values())
    return Diff(changed, notes)


async def _prepend_landed_run(earlier_runs: EarlierRuns, run_id: str, supervisor: Supervisor) -> None:
    try:
        run = await supervisor.open(run_id)
    except WorkflowError as error:
        if error.code not in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
            raise
        return
    landed = await _logs_of(run, await run.events(), supervisor)
    earlier_runs.history[:0] = landed.history
    earlier_runs.directories |= landed.directories


async def _logs_of(run: StoredRun, log: list[Event], supervisor: Supervisor) -> EarlierRuns:
    """Return the logs of a run's earlier runs, followed by its own."""
    runs = await EarlierRuns.before(run, supervisor.archive)
    runs.directories[run.state.run_id] = run.directory
    runs.history += log
    return runs


def _notes_on_landings(git: Git, worktrees: Iterable[Worktree]) -> Iterator[str]:
    """Say where a worktree was changed between the run's end and its landing, by a person or by `--resolve`."""
    for each in worktrees:
        if not (landed := each.landed) or landed.tip == each.tip:
            continue
        note = f"@{each.name} was changed before it landed, which this leaves out."
        if landed.commit:
            yield f"{note} For what landed: {shlex.join(['git', '-C', git.cwd, 'show', landed.commit[:12]])}"
        else:
            yield f"{note} After that, it had nothing that {landed.onto} lacked."


async def _notes_on_later_commits(git: Git, worktrees: Iterable[Worktree]) -> list[str]:
    """Say where a branch or a folder has moved on since the run ended, as when a person has committed there."""
    notes = []
    for each in (each for each in worktrees if not (each.dropped or each.landed)):
        # No object is read in the worktree, where a missing one would run whatever its configuration fetches with.
        head = await git.in_worktree(each.root).maybe("rev-parse", "HEAD")
        if head not in (None, each.tip, each.saved and each.saved.head):
            folder, ref = each.root, "HEAD"
        elif await git.maybe("rev-list", "-1", f"refs/heads/{each.branch}", "--not", each.tip, "--"):
            folder, ref = git.cwd, each.branch
        else:
            continue
        command = shlex.join(["git", "-C", folder, "diff", each.tip[:12], ref])
        notes.append(f"@{each.name} has later commits, which this leaves out and `land` takes: {command}")
    return notes


def _whole_spans(worktrees: dict[str, Worktree], history: list[Event]) -> Iterator[_Span]:
    accounts = worktree_histories(history)
    for name, worktree in worktrees.items():
        commits = accounts[name].commits_to(worktree.tip)
        if commits is None:
            message = f"The log of a run that changed {worktree.branch} cannot be read. Restore it, or use `git diff`."
            raise WorkflowError(Code.RUN_DAMAGED, message)
        if commits:
            yield _Span(worktree, commits)


def _node_spans(worktrees: dict[str, Worktree], history: list[Event], log: list[Event], node: str) -> Iterator[_Span]:
    """Yield the files that a node's operations wrote, in this run or in the one that it reuses them from."""
    point, lineage = find(points_in(log), node, ended=False), Lineage(history)
    records = [member for path in point.paths for member in lineage.records[path].family()]
    executions, operations = {each.execution for each in records}, {each.id for each in records}
    own: defaultdict[str, list[LoggedPatch]] = defaultdict(list)
    for run_id, event, shares, _ in lineage.files.commits:
        parts = [each.changes for each in shares if any(not executions.isdisjoint(group) for group in each.authors)]
        if not shares and OperationId(run_id, event.path or "") in operations:  # what was left at a scope's end
            parts = [event.changes]
        own[event.name] += (LoggedPatch(event.previous, event.commit, run_id, each) for each in parts)
    for name, worktree in worktrees.items():
        if own[name] and point.worktree in (None, name):
            yield _Span(worktree, own[name])


async def _patch_of(git: Git, span: _Span, runs: EarlierRuns, notes: list[str], *, is_whole: bool) -> bytes | None:
    """Return a span's patch, or None if it is too large, and add to the notes."""
    if is_whole and (patch := await _from_git(git, "--find-renames", *span.ends)) is not None:
        return patch
    logged = await anyio.to_thread.run_sync(_read, runs, span)
    notes += notes_on_sharing(logged)
    return await _from_log(git, span, logged)


async def _files_of(git: Git, span: _Span, runs: EarlierRuns, notes: list[str], *, is_whole: bool) -> list[FileChange]:
    """List a span's files, however large its patch is, and add to the notes."""
    if is_whole and (files := await _counted_by_git(git, "--find-renames", *span.ends)) is not None:
        return files
    logged = await anyio.to_thread.run_sync(_read, runs, span)
    notes += notes_on_sharing(logged)
    if (combined := await _from_log(git, span, logged)) is not None:
        return await anyio.to_thread.run_sync(files_in, combined)
    files, uncounted = [], set[str]()
    for step, changes in zip(span.patches, logged, strict=True):
        names = set(changes["files"])
        if (patch := logged_patch(changes)) is not None:
            files += await anyio.to_thread.run_sync(files_in, patch)
        elif (counted := await _counted_by_git(git, step.previous, step.commit)) is not None:
            files += (each for each in counted if each.path in names)
        else:
            files += (FileChange(name, 0, 0) for name in names)
            uncounted |= names
    if uncounted:
        notes.append(f"Not counted, since neither git nor the log has the patch: {name_list(sorted(uncounted))}")
    return sorted(summed(files), key=lambda each: each.path)


async def _counted_by_git(git: Git, *arguments: str) -> list[FileChange] | None:
    try:
        output = await git.bytes("diff-tree", "-r", "--numstat", "-z", *arguments)
    except WorkflowError:
        return None
    return await anyio.to_thread.run_sync(files_in_numstat, bytes(output))


async def _from_git(git: Git, *arguments: str) -> bytes | None:
    try:
        return bytes(await git.bytes("diff-tree", "-r", "--patch", "--binary", *arguments))
    except WorkflowError:
        return None


def _read(earlier_runs: EarlierRuns, span: _Span) -> list[dict[str, Json]]:
    return [
        msgspec.json.decode(blobs.read(earlier_runs.directories[each.run_id], each.changes)) for each in span.patches
    ]


async def _from_log(git: Git, span: _Span, logged: list[dict[str, Json]]) -> bytes | None:
    """Combine the patches that the logs store. Git is asked for one that was too large, and None means it cannot."""
    patches = []
    for step, changes in zip(span.patches, logged, strict=True):
        if (patch := logged_patch(changes)) is None:
            whole = await _from_git(replace(git, settings=("core.abbrev=no",)), step.previous, step.commit)
            [patch] = await anyio.to_thread.run_sync(split_among, whole, [changes["files"]])
        if patch is None:
            return None
        patches.append(patch)
    return await anyio.to_thread.run_sync(lambda: with_renames(combine_patches(patches)))


def _described(span: _Span, files: list[FileChange], patch: bytes | None) -> WorktreeDiff:
    text = None if patch is None else base64.b64encode(patch).decode()
    return WorktreeDiff(span.worktree.name, span.worktree.branch, *span.ends, files, text)


def _too_large(git: Git, span: _Span) -> WorkflowError:
    command = shlex.join(["git", "-C", git.cwd, "diff", "--binary", *(each[:12] for each in span.ends)])
    return WorkflowError(
        Code.RPC_LIMIT_EXCEEDED,
        f"The changes in @{span.worktree.name} are too large to show: a diff may have 40 MB, and the log keeps 10 MB "
        f"of a commit. To read them, while git has them: {command}",
    )

"""Tracks the launch folder through a run, to know which commit the next worktree starts from.

That is a snapshot of the launch folder at the start, or after the run's last operation there or the last answer to a
question. If a person switches branch, the base stays on the old one, and gains only what the run's operations write.
Git does not record who switched, so the run's own commands in the launch folder trace their git commands.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import BaseCommit, WorktreeBaseMoved
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext
from piewfd.store.layout import WORKTREES
from piewfd.system.concurrency import Locks
from piewfd.system.linux import sync_file_systems
from piewfd.workspaces.dependencies.inventory import Inventory, take_inventory
from piewfd.workspaces.git import Git
from piewfd.workspaces.launch_snapshots import Snapshots
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.sidecar import snapshots_folder

_CHANGES_BRANCH = re.compile(r"built-in: git (checkout|switch|symbolic-ref|rebase|bisect|branch(?= -[mM]| --move))(.*)")
_SNAPSHOT_SHARE = 0.05  # Between quick commands, snapshots take at most this share of the time.


class LaunchFolder:
    """Takes snapshots of one run's launch folder, and logs each change of the worktrees' base."""

    def __init__(self, run: RunContext, locks: Locks) -> None:
        self._run, self._state, self._locks = run, run.state, locks
        self._folder = snapshots_folder(run.journal.directory / WORKTREES)
        self._lock = anyio.Lock(fast_acquire=True)
        self._snapshots: Snapshots | None = None
        self._seen: BaseCommit | None = None
        self._seen_seq = self._state.base_seq
        self._next_snapshot_at = 0.0
        self._published: set[str] = set()
        self._inventories: dict[Path, tuple[int, Inventory]] = {}

    async def observe_before(self, operation: Operation) -> None:
        """Take a snapshot if the run may have changed the folder, before a person can switch branch unnoticed."""
        created, state = self._state.created, self._state
        if not created.has_worktrees or not created.checkout or created.dry_run or not self._is_stale():
            return
        is_soon = anyio.current_time() < self._next_snapshot_at and state.answered_seq <= self._seen_seq
        if is_soon and operation.works_in_launch_folder and not await anyio.Path(self._run.git_trace).exists():
            return
        with suppress(WorkflowError, OSError):  # opening a worktree meets the same fault, and reports it
            async with self._lock:
                if self._is_stale():
                    await self._take_snapshot()

    async def start_of_worktree(
        self, revision: str | None = None, *, afresh: bool = False
    ) -> tuple[Origin, BaseCommit]:
        """Return where a worktree starts, with the commit safe in the user's repository.

        `revision` is the script's own choice. With `afresh`, a person's latest edits count too.
        """
        async with self._lock:
            state, origin = self._state, await self._locate()
            if revision in (None, "HEAD"):
                is_busy = any(state.operations[path].works_in_launch_folder for path in state.running)
                if afresh or is_busy or self._is_stale() or self._snapshots is None:
                    await self._take_snapshot()
            base = await self._resolve(origin, revision)
            if base.commit not in self._published:
                if base.commit != base.head:
                    await (await self._snapshots_of(origin)).publish(await self._confined(origin), base)
                # The user's latest commit may not be on disk yet, and the run's branch is about to depend on it.
                await anyio.to_thread.run_sync(sync_file_systems, origin.common)
                self._published.add(base.commit)
            return origin, base

    async def inventory(self, origin: Origin) -> Inventory:
        """List the checkout's dependencies and ignored files, once for all the worktrees that are opened together."""
        async with self._lock:
            seq = self._state.outside_edit_seq
            if self._inventories.get(origin.root, (None,))[0] != seq:
                git, store = await self._confined(origin), self._run.daemon_paths.store
                self._inventories[origin.root] = seq, await take_inventory(git, self._prefix_in(origin), store)
            return self._inventories[origin.root][1]

    def _is_stale(self) -> bool:
        return not self._seen_seq or self._state.outside_edit_seq > self._seen_seq

    @property
    def _base(self) -> BaseCommit | None:
        checkout = self._state.created.checkout
        return self._state.base or (BaseCommit(checkout.commit, checkout.commit, checkout.branch) if checkout else None)

    async def _take_snapshot(self) -> None:
        began, seq, base = anyio.current_time(), self._state.seq, self._base
        origin = await self._locate()
        snapshots, git = await self._snapshots_of(origin), await self._confined(origin)
        now = wanted = await snapshots.take(git)
        trace = await anyio.to_thread.run_sync(_consume_trace, self._run.git_trace)
        if base and self._has_person_switched(base, now, trace):
            has_worked = self._state.launch_folder_seq > self._seen_seq
            wanted = await snapshots.apply_changes(git, base, self._seen, now) if has_worked else base
        if wanted != base:
            self._run.journal.append(WorktreeBaseMoved(base=wanted))
        self._seen, self._seen_seq = now, seq
        self._next_snapshot_at = anyio.current_time() + (anyio.current_time() - began) / _SNAPSHOT_SHARE

    def _has_person_switched(self, base: BaseCommit, now: BaseCommit, trace: bytes) -> bool:
        if not self._state.created.has_worktrees:  # nothing is traced
            return False
        if now.branch is None and base.branch is None:
            return now.head != base.head and not trace
        has_run_moved = now.branch != (self._seen or base).branch and _may_switch_to(now.branch, trace)
        return now.branch != base.branch and not has_run_moved

    async def _resolve(self, origin: Origin, revision: str | None) -> BaseCommit:
        if revision is None:
            assert self._base
            return self._base
        wanted = (self._base.head if revision == "HEAD" and self._base else None) or revision
        question = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{wanted}^{{commit}}")
        found = await origin.git.maybe(*question) if wanted.isprintable() else None
        if not found or not found.isalnum():
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"withWorktree()'s `base` is {revision[:200]!r}, which is no branch, tag or commit in {origin.root}. "
                "Correct it or fetch it, and retry the run.",
            )
        return BaseCommit(found, found, None)

    async def _locate(self) -> Origin:
        created = self._state.created
        # The branch that a person has changed to may lack the launch folder.
        exists = await anyio.Path(created.cwd).exists()
        folder = created.cwd if exists or not created.checkout else created.checkout.root
        origin = await Origin.locate(self._run.git_in(folder), self._locks, is_sandboxed=self._run.sandbox.is_on)
        # A repository that has appeared in the launch folder could have any folder for its objects.
        if origin.is_sandboxed and not (created.checkout and created.checkout.root == str(origin.root)):
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                "In the sandbox, a worktree can only be of a repository that had a commit when the run was launched. "
                "Commit something, and launch it again.",
            )
        return origin if folder == created.cwd else replace(origin, prefix=self._prefix_in(origin))

    def _prefix_in(self, origin: Origin) -> str:
        cwd = Path(self._state.created.cwd)
        return f"{cwd.relative_to(origin.root)}/".removeprefix("./") if cwd.is_relative_to(origin.root) else ""

    async def _snapshots_of(self, origin: Origin) -> Snapshots:
        if self._snapshots is None or self._snapshots.origin.common != origin.common:
            self._snapshots = Snapshots(origin, self._folder, self._run.daemon_paths.store)
            await anyio.to_thread.run_sync(self._snapshots.prepare)
        return self._snapshots

    async def _confined(self, origin: Origin) -> Git:
        return origin.git.in_sandbox(await self._run.sandbox.of_snapshot(origin.common, self._folder))


def _may_switch_to(branch: str | None, trace: bytes) -> bool:
    """Tell whether one of the git commands in a trace could have put HEAD on that branch, or with None detached it."""
    for command, words in _CHANGES_BRANCH.findall(trace.decode(errors="replace")):
        names = {word.strip("'") for word in words.split()}
        if "--" in names or (command == "checkout" and "." in names):  # it restores files
            continue
        if branch is None or command in ("rebase", "bisect") or any(each.endswith(branch) for each in names):
            return True
        if any(each == "-" or each.startswith("@{-") for each in names):
            return True
    return False


def _consume_trace(trace: Path) -> bytes:
    with suppress(FileNotFoundError):
        content = trace.read_bytes()
        trace.unlink()
        return content
    return b""

"""Works out what a retry inherits from an earlier run and its ancestors: what is reused, and what is rolled back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Ancestry, ForkPoint, FunctionStarted, Rollback, RunCreated, Worktree
from piewf_protocol.scope import lies_within
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.launch.source import read_source
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import CachedResult
from piewfd.engine.lineage.worktree_history import WorktreeHistory
from piewfd.engine.retry.planner import RetryPlanner, plan_in_memory
from piewfd.engine.supervisor import Supervisor
from piewfd.operations.worktree.checkouts import rehomed
from piewfd.operations.worktree.recording import is_rolled_back
from piewfd.workspaces.git import Git


@dataclass(frozen=True)
class RetryDraft:
    """A retry or a fork, as far as it does not depend on the run that it builds on."""

    created: RunCreated
    spec: ProgramSpec
    rerun: list[str]
    git: Git
    cut: ForkPoint | None = None
    copies: list[Worktree] = field(default_factory=list)
    """For a fork: its source's worktrees as they were at the cut."""


async def inherit(retry_draft: RetryDraft, base: StoredRun, supervisor: Supervisor) -> RetryPlanner:
    """Plan the retry on top of `base`. The plan's first event is the one that the new run gets."""
    assert retry_draft.created.ancestry
    earlier = base.state.created.ancestry
    cuts = [*(earlier.cuts if earlier else []), *filter(None, [retry_draft.cut])]
    earlier_runs = await EarlierRuns.of(base.lineage_ids, cuts, supervisor.archive)
    has_scripts = any(isinstance(event, FunctionStarted) and event.script for event in earlier_runs.history)
    results = (await earlier_runs.lineage([retry_draft.created])).earlier if retry_draft.rerun or has_scripts else {}
    revised = [] if retry_draft.cut else await _revised(results, earlier_runs)
    is_edit = bool(retry_draft.rerun or revised) or retry_draft.spec != await supervisor.languages.spec_of(base)
    revision = earlier.revision if earlier else 0
    ancestry = replace(
        retry_draft.created.ancestry,
        runs=base.lineage_ids,
        revision=revision + 1 if is_edit else revision,
        forced=_named(retry_draft.rerun, results, base.state.short_id),
        revised=revised,
        cuts=cuts,
    )
    found = retry_draft.copies if retry_draft.cut else list(base.state.worktrees.values())
    directory = supervisor.archive.directory_for(retry_draft.created)
    # A fork that ended before it had made a copy leaves that to its retry.
    worktrees = [each if each.checked_out else rehomed(each, retry_draft.created.run_id, directory) for each in found]
    # A worktree whose branch a later retry has rolled back is restored to its logged tip.
    moved = [each for each in worktrees if each.checked_out and await is_rolled_back(retry_draft.git, each)]
    restorations = {each.name: Rollback(each.name, each.tip, []) for each in moved}

    def first_event(rollbacks: dict[str, Rollback]) -> RunCreated:
        planned = replace(ancestry, rollbacks=list((restorations | rollbacks).values()))
        return replace(retry_draft.created, borrowed=worktrees, ancestry=planned)

    play = partial(plan_in_memory, retry_draft.spec, earlier_runs)
    rollbacks = {}
    if worktrees and (is_edit if retry_draft.cut else ancestry.revision):
        history = [*earlier_runs.history, first_event({})] if retry_draft.cut else earlier_runs.history
        worktree_history = await anyio.to_thread.run_sync(WorktreeHistory, history)
        rollbacks = await _rollbacks(
            worktree_history, ancestry, lambda tried: play(first_event(tried), failing_again=True)
        )
    return await play(first_event(rollbacks))


async def _revised(results: dict[str, CachedResult], earlier_runs: EarlierRuns) -> list[str]:
    """List the calls of `workflow()` whose file has changed. If a file is gone, its logged text stands for it."""
    has_changed: dict[tuple[str, bytes], bool] = {}
    revised = []
    for path, cached in results.items():
        if cached.script and cached.missed is None:
            run_id, script = cached.script
            if (key := (script.file, await earlier_runs.value_from(run_id, script.source))) not in has_changed:
                try:
                    has_changed[key] = msgspec.json.encode((await read_source(None, script.file, "/")).text) != key[1]
                except WorkflowError:
                    has_changed[key] = False
            if has_changed[key]:
                revised.append(path)
    return revised


async def _rollbacks(
    worktree_history: WorktreeHistory,
    ancestry: Ancestry,
    play: Callable[[dict[str, Rollback]], Awaitable[RetryPlanner]],
) -> dict[str, Rollback]:
    """Find the rollbacks, by planning until nothing more is lost: each can make work in other worktrees stale."""
    reused = (await play({})).reused
    while rollbacks := worktree_history.rollbacks(ancestry.revision, reused):
        if reused <= (still_reused := (await play(rollbacks)).reused):
            break
        reused &= still_reused
    return rollbacks


def _named(wanted: list[str], earlier: dict[str, CachedResult], run_id: str) -> list[str]:
    """Return the paths of the operations that `--rerun` names, with their descendants'."""
    named: set[str] = set()
    for text in wanted:
        within = text.rstrip("/") + "/"
        found = {text} & earlier.keys() or {
            path for path, cached in earlier.items() if path.startswith(within) or text in cached.operation.names
        }
        if not found:
            scopes = {path[:at] for path in earlier for at, character in enumerate(path) if character == "/"}
            names = {name for cached in earlier.values() for name in cached.operation.names}
            near = get_close_matches(text[:200], {*earlier, *scopes, *names}, n=1)
            hint = "".join(f"Did you mean {each}? " for each in near)
            hint += f"For their paths: piewfctl retry {run_id} --plan"
            raise WorkflowError(Code.INVALID_METADATA, f"--rerun {text} names none of the run's operations. {hint}")
        named |= found
    return sorted(named | {path for path in earlier if lies_within(path, named)})

"""Finds the refs that belong to one worktree, describes what only they hold, and removes them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import anyio

from piewf_protocol.events import Worktree
from piewfd.workspaces.names import backup_refs, cluster_refs, namespaces
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.workspace import backups_of


@dataclass(frozen=True)
class Ref:
    """A worktree's branch, one named after it, or a backup, in the user's repository or a submodule of it."""

    origin: Origin
    name: str
    commit: str
    is_checked_out: bool
    is_of_submodule: bool

    @property
    def title(self) -> str:
        return self.name.removeprefix("refs/heads/") + (f" in {self.origin.root}" if self.is_of_submodule else "")

    async def commits_beyond(self, owner: str, known: Iterable[str]) -> list[str]:
        """List its commits that are in the history neither of `known` nor of a ref that is not that run's."""
        ours = [f"--exclude={each}/*" for each in (*namespaces(owner), cluster_refs("*"))]
        options = ("--single-worktree", "--ignore-missing", "--stdin", self.commit, "--not", *ours, "--all")
        return (await self.origin.git.with_input("".join(f"^{each}\n" for each in known), "rev-list", *options)).split()


async def refs_of(origin: Origin, worktrees: Collection[Worktree]) -> dict[str, list[Ref]]:
    """Return each worktree's refs by its name. Pass all of a run's, since `a.1f2e3d4c` may be one beside `a`."""
    found: dict[str, list[Ref]] = {each.name: [] for each in worktrees}
    stems = {f"refs/heads/{each.branch}": each for each in worktrees} | {backups_of(each): each for each in worktrees}
    prefixes = {prefix for each in worktrees for prefix in namespaces(each.owner)}
    form = "--format=%(refname) %(objectname) %(if)%(worktreepath)%(then)yes%(end)"
    for repository in await origin.with_submodules():
        for line in await repository.git.fields("for-each-ref", form, *prefixes, separator="\n"):
            name, commit, user = line.split(" ")
            ends = (at for at in range(len(name), 0, -1) if name[at : at + 1] in ("", ".", "+", "/"))
            if stem := next((name[:at] for at in ends if name[:at] in stems), None):
                is_of_submodule = repository is not origin or name.startswith(f"{stem}.submodule-")
                found[stems[stem].name].append(Ref(repository, name, commit, bool(user), is_of_submodule))
    return found


def landed_tips(worktrees: Iterable[Worktree]) -> set[str]:
    """Return the commits whose changes have landed. Git cannot tell, since a landing squashes them."""
    return {landing.tip for each in worktrees for landing in each.landings}


async def unlogged_work(ref: Ref, worktree: Worktree, logged: Collection[str]) -> str | None:
    """Describe what only that ref holds. `logged` are the commits whose changes are safe without it."""
    if not (count := len(await ref.commits_beyond(worktree.owner, () if ref.is_of_submodule else logged))):
        return None
    if ref.name.startswith(backup_refs(worktree.owner)):
        return f"{ref.title} holds files that were backed up at a rollback or a power cut"
    return f"{ref.title} has {count} commit{'s' if count > 1 else ''} that neither the log nor another branch has"


async def remove(refs: Collection[Ref]) -> None:
    """Delete refs with their reflogs, unless one has moved since it was listed."""
    for origin in {each.origin.root: each.origin for each in refs}.values():
        expected = {each.name: each.commit for each in refs if each.origin.root == origin.root}
        await origin.set_refs(dict.fromkeys(expected), expected)
        await anyio.to_thread.run_sync(origin.remove_empty_folders)

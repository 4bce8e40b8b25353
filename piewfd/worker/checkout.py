"""A fresh repository for one trip. It borrows its objects from a mirror, so only what is new is ever fetched."""

from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.events import Worktree
from piewfd.operations.remote.post import Post
from piewfd.operations.remote.wire import Order, Ticket
from piewfd.operations.worktree.commits import message_for
from piewfd.operations.worktree.git import Git
from piewfd.operations.worktree.snapshot import snapshot
from piewfd.system.processes import MARK
from piewfd.worker.quarters import Quarters

_LATEST = "refs/latest"


@dataclass(frozen=True)
class Checkout:
    post: Post
    order: Order
    worktree: Worktree
    """The daemon's, as it is here."""

    async def files(self) -> str:
        """A commit of them as they stand, which follows from the one that was sent."""
        git, base, subject = self.post.git, self.worktree.tip, message_for(self.post.run_id, self.order.request)
        commit = await snapshot(git, subject, self.worktree.excluded)
        if commit == base or await git.maybe("merge-base", "--is-ancestor", base, commit) is not None:
            return commit
        return await git("commit-tree", f"{commit}^{{tree}}", "-p", base, "-m", subject)  # history was rewritten


async def check_out(trip: str, ticket: Ticket, root: Path, quarters: Quarters) -> Checkout:
    mirror = quarters.mirror(ticket.url)
    git = Git(str(quarters.home), {**quarters.env, MARK: quarters.mark(f"{trip}/git")})
    hashing = f"--object-format={'sha1' if len(ticket.commit) == 40 else 'sha256'}"
    async with quarters.locks.on(str(mirror)):
        if not await anyio.Path(mirror, "objects").exists():
            await git("init", "--quiet", "--bare", "--template=", hashing, str(mirror))
        await Post(git.in_worktree(str(mirror)), ticket.url, ticket.run_id).fetch(trip, _LATEST)
    await git("init", "--quiet", "--template=", hashing, str(root))
    await anyio.Path(root, ".git", "objects", "info", "alternates").write_text(f"{mirror / 'objects'}\n")

    git = git.in_worktree(str(root))
    order = await Post(git, ticket.url, ticket.run_id).unwrap(ticket.commit, Order)
    there, tip = order.worktree, await git("rev-parse", f"{ticket.commit}^")
    await git("checkout", "--quiet", "-b", there.branch, tip)
    cwd = root / Path(there.cwd).relative_to(there.root)
    await anyio.Path(cwd).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
    post = Post(git.signed(there.author_name, there.author_email), ticket.url, ticket.run_id)
    return Checkout(post, order, replace(there, root=str(root), cwd=str(cwd), tip=tip))

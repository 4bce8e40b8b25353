"""A run's refs on the cluster's git remote: one for each trip.

A trip's ref is a chain of commits, each of which holds one message. The daemon pushes the first, an order, and the
worker adds parcels. A message's last parent is the commit of the files that it speaks of.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.remote.wire import ProgressBatch, ProtocolError, TaskSpec
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import cluster_refs

Kind = TypeVar("Kind", TaskSpec, ProgressBatch)

_FILE = "message.json"
_MESSAGE_LIMIT = 1024**3
_REFS_AT_ONCE = 500
_TRANSFER_SECONDS = 1800
_PUSH = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--refmap=")
_LOGIN = re.compile(r"(tps?://)[^/\s]*@", re.IGNORECASE)  # HTTP's and FTP's. SSH needs its user, who is no secret


@dataclass(frozen=True)
class AttemptRefs:
    git: Git
    remote: str
    run_id: str

    def ref(self, trip: str) -> str:
        return f"{cluster_refs(self.run_id)}/{trip}"

    async def url(self) -> str:
        """For a worker, which has its own login."""
        url = await self.git("ls-remote", "--get-url", self.remote)
        if url == self.remote and not re.search("[/:]", url):
            raise WorkflowError(
                Code.CLUSTER_UNAVAILABLE,
                f"`[cluster] remote` is {url!r}, and this repository has no such remote. "
                f"Add it, with a private URL that the workers can push to: git remote add {url} URL",
            )
        if ":" not in url:
            return str(Path(await self.git("rev-parse", "--show-toplevel"), url))
        return _LOGIN.sub(r"\1", url)

    async def wrap(self, message: TaskSpec | ProgressBatch, *parents: str) -> str:
        blob = await self.git.fed(msgspec.json.encode(message), "hash-object", "-w", "--stdin")
        tree = await self.git.fed(f"100644 blob {blob}\t{_FILE}\n".encode(), "mktree")
        return await self.git.commit_tree(tree, parents, type(message).__name__)

    async def unwrap(self, commit: str, kind: type[Kind]) -> Kind:
        content = await replace(self.git, limit=_MESSAGE_LIMIT).bytes("cat-file", "blob", f"{commit}:{_FILE}")
        return msgspec.json.decode(content, type=kind)

    async def push(self, trip: str, commit: str) -> None:
        await self._transfer(*_PUSH, "--", self.remote, f"{commit}:{self.ref(trip)}")

    async def fetch(self, trip: str, into: str) -> None:
        await self._transfer(*_FETCH, "--", self.remote, f"+{self.ref(trip)}:{into}")

    async def collect(self, trip: str) -> None:
        """Copy its ref to this repository. That it was never pushed is no failure."""
        pattern = f"{self.ref(trip)}*"
        await self._transfer(*_FETCH, "--", self.remote, f"+{pattern}:{pattern}")

    async def batches_after(self, trip: str, commit: str) -> tuple[list[ProgressBatch], str]:
        """Those that are collected, oldest first, and the last one's commit. There may be thousands."""
        span = f"{commit}..{self.ref(trip)}"
        commits = (await self.git("rev-list", "--ignore-missing", "--first-parent", "--reverse", span)).split()
        if not commits:
            return [], commit
        names = "".join(f"{each}:{_FILE}\n" for each in commits).encode()
        try:
            texts = await replace(self.git, limit=_MESSAGE_LIMIT).fed(names, "cat-file", "--batch=")
            return msgspec.json.Decoder(ProgressBatch).decode_lines(texts), commits[-1]
        except (ValueError, RecursionError) as error:
            raise ProtocolError(error) from None

    async def forget(self, trip: str) -> None:
        """Only the copy of its ref in this repository."""
        await self.git.maybe("update-ref", "-d", self.ref(trip))

    async def clear(self) -> None:
        refs = (await self._transfer("ls-remote", "--", self.remote, self.ref("*"))).split()[1::2]
        for start in range(0, len(refs), _REFS_AT_ONCE):
            await self._transfer(*_PUSH, "--delete", "--", self.remote, *refs[start : start + _REFS_AT_ONCE])

    async def _transfer(self, *arguments: str) -> str:
        with anyio.move_on_after(_TRANSFER_SECONDS):
            return await self.git(*arguments)
        raise WorkflowError(Code.WORKTREE_FAILED, f"`git {arguments[0]}` had not ended after half an hour.")


def complaint(error: WorkflowError) -> str:
    """The first of git's own words."""
    ours, _, said = error.failure.message.partition("\n")
    return _LOGIN.sub(r"\1", said.partition("\n")[0] or ours)

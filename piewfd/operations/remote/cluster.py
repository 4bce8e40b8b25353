"""Connects a daemon to its workers: through Temporal, and through refs on the cluster's git remote.

Each remote attempt has one ref: a chain of commits, each of which holds one message. The daemon pushes the first, a
`TaskSpec`, and the worker adds a `ProgressBatch` for each save. A message's last parent is the commit of its files.
"""

import importlib
import importlib.util
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunCreated
from piewfd.operations.remote.wire import ProgressBatch, ProtocolError, TaskSpec, not_remote
from piewfd.settings.daemon import FILE, ClusterSettings
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import cluster_refs

if TYPE_CHECKING:
    from piewfd.operations.remote.temporal import Temporal

Kind = TypeVar("Kind", TaskSpec, ProgressBatch)

_CLIENT_SETTINGS = ("TEMPORAL_", "HOME", "XDG_CONFIG_HOME")
_FILE = "message.json"
_MESSAGE_LIMIT = 1024**3
_REFS_AT_ONCE = 500
_TRANSFER_SECONDS = 1800
_PUSH = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--refmap=")
_LOGIN = re.compile(r"(tps?://)[^/\s]*@", re.IGNORECASE)  # Only HTTP and FTP: an SSH user name is not a secret.


@dataclass(frozen=True)
class AttemptRefs:
    """The refs of one run's remote attempts."""

    git: Git
    remote: str
    run_id: str

    def ref(self, attempt_id: str) -> str:
        return f"{cluster_refs(self.run_id)}/{attempt_id}"

    async def url(self) -> str:
        """Return the remote's URL without credentials, since a worker has its own."""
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
        """Store a message in a new commit, and return that commit."""
        blob = await self.git.with_input(msgspec.json.encode(message), "hash-object", "-w", "--stdin")
        tree = await self.git.with_input(f"100644 blob {blob}\t{_FILE}\n".encode(), "mktree")
        return await self.git.commit_tree(tree, parents, type(message).__name__)

    async def unwrap(self, commit: str, kind: type[Kind]) -> Kind:
        content = await replace(self.git, limit=_MESSAGE_LIMIT).bytes("cat-file", "blob", f"{commit}:{_FILE}")
        return msgspec.json.decode(content, type=kind)

    async def push(self, attempt_id: str, commit: str) -> None:
        await self._transfer(*_PUSH, "--", self.remote, f"{commit}:{self.ref(attempt_id)}")

    async def fetch(self, attempt_id: str, into: str) -> None:
        await self._transfer(*_FETCH, "--", self.remote, f"+{self.ref(attempt_id)}:{into}")

    async def collect(self, attempt_id: str) -> None:
        """Fetch the attempt's ref into this repository. It is no failure if the ref was never pushed."""
        pattern = f"{self.ref(attempt_id)}*"
        await self._transfer(*_FETCH, "--", self.remote, f"+{pattern}:{pattern}")

    async def batches_after(self, attempt_id: str, commit: str) -> tuple[list[ProgressBatch], str]:
        """Return the fetched batches after that commit, oldest first, and the last one's commit."""
        span = f"{commit}..{self.ref(attempt_id)}"
        commits = (await self.git("rev-list", "--ignore-missing", "--first-parent", "--reverse", span)).split()
        if not commits:
            return [], commit
        names = "".join(f"{each}:{_FILE}\n" for each in commits).encode()
        try:
            texts = await replace(self.git, limit=_MESSAGE_LIMIT).with_input(names, "cat-file", "--batch=")
            return msgspec.json.Decoder(ProgressBatch).decode_lines(texts), commits[-1]
        except (ValueError, RecursionError) as error:
            raise ProtocolError(error) from None

    async def forget(self, attempt_id: str) -> None:
        """Delete this repository's copy of the attempt's ref."""
        await self.git.maybe("update-ref", "-d", self.ref(attempt_id))

    async def clear(self) -> None:
        """Delete all the run's refs from the remote."""
        refs = (await self._transfer("ls-remote", "--", self.remote, self.ref("*"))).split()[1::2]
        for start in range(0, len(refs), _REFS_AT_ONCE):
            await self._transfer(*_PUSH, "--delete", "--", self.remote, *refs[start : start + _REFS_AT_ONCE])

    async def _transfer(self, *arguments: str) -> str:
        with anyio.move_on_after(_TRANSFER_SECONDS):
            return await self.git(*arguments)
        raise WorkflowError(Code.WORKTREE_FAILED, f"`git {arguments[0]}` had not ended after half an hour.")


def git_error_line(error: WorkflowError) -> str:
    """Return the first line of git's own message in an error, without credentials."""
    ours, _, text = error.failure.message.partition("\n")
    return _LOGIN.sub(r"\1", text.partition("\n")[0] or ours)


def require_library() -> None:
    """Raise unless the optional Temporal client is installed."""
    if importlib.util.find_spec("temporalio") is None:
        pip = f"{shlex.quote(sys.executable)} -m pip"  # the one on PATH may be another Python's, as under pipx
        message = f"Remote workers need Temporal's client. Install it: {pip} install 'piewfd[cluster]'"
        raise WorkflowError(Code.CLUSTER_UNAVAILABLE, message)


class Cluster:
    """The `[cluster]` settings of daemon.toml and the Temporal connections, which all runs share."""

    def __init__(self, settings: Callable[[], ClusterSettings]) -> None:
        self.settings = settings
        self._connections: dict[object, Temporal] = {}

    async def require(
        self, run: RunCreated, env: Mapping[str, str], bad_settings: str | None = None
    ) -> tuple[str, str]:
        """Check that the run can use workers, and return Temporal's address and the git remote. It contacts neither."""
        if run.sandbox.provider != "local":
            raise not_remote("The bubblewrap sandbox", "Confine the worker itself, and use `--sandbox local`")
        require_library()
        address, remote = self.settings().address, self.settings().remote
        if not address or not remote:
            raise WorkflowError(
                Code.CLUSTER_UNAVAILABLE,
                bad_settings
                or f"Remote work needs `{'remote' if address else 'address'}` under [cluster] in the store's {FILE}. "
                'Set address = "HOST:PORT" to Temporal\'s, and remote = "NAME" to a private git remote, '
                "since uncommitted files are pushed there.",
            )
        git = Git(run.cwd, env)
        if await git.maybe("rev-parse", "--show-toplevel") is None:
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"Files reach workers by git, and {run.cwd} is in no repository. Run `git init` there.",
            )
        await AttemptRefs(git, remote, run.run_id).url()
        return address, remote

    async def temporal(self, address: str, env: Mapping[str, str]) -> "Temporal":
        """Return the connection for that address and those credentials. The library is imported on first use."""
        own = {name: value for name, value in env.items() if name.startswith(_CLIENT_SETTINGS)}
        if (key := (address, frozenset(own.items()))) not in self._connections:
            require_library()
            module = await anyio.to_thread.run_sync(importlib.import_module, "piewfd.operations.remote.temporal")
            self._connections.setdefault(key, module.Temporal(address, own))
        return self._connections[key]

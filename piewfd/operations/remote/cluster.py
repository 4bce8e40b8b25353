"""Checks that remote work is possible, and keeps the connections to Temporal."""

import importlib
import importlib.util
import shlex
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunCreated
from piewfd.operations.remote.refs import AttemptRefs
from piewfd.operations.remote.wire import not_remote
from piewfd.settings.daemon import FILE, ClusterSettings
from piewfd.workspaces.git import Git

if TYPE_CHECKING:
    from piewfd.operations.remote.temporal import Temporal

_CLIENT_SETTINGS = ("TEMPORAL_", "HOME", "XDG_CONFIG_HOME")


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

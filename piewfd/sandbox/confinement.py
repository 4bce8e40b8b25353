"""Decides what a run under bubblewrap may read and write.

Nothing that the run can write is executed outside the sandbox on its behalf. So git's configuration and Pi's are
read-only. Git also obeys any repository that it meets among the files, so the daemon's own git runs in the sandbox too.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunCreated, Sandbox, Worktree
from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.capture import run_command
from piewfd.system.files import real_path
from piewfd.workspaces.creation import is_private
from piewfd.workspaces.sidecar import Sidecar

_PRIVATE = ("/tmp", "/var/tmp", "/run")  # where other programs keep their sockets
_GIT_CONFIG_FILES = ("config", "config.worktree", "commondir", "hooks")


@dataclass(frozen=True)
class DaemonPaths:
    """The daemon's own files, which a sandbox must protect."""

    store: Path
    runtime: Path
    socket: Path


@dataclass(frozen=True)
class SandboxPolicy:
    """Builds the bubblewrap arguments for each kind of process. Each `of_` method returns None without a sandbox."""

    settings: Sandbox
    launch_folder: str
    checkout: str | None
    """The top of the git repository that the launch folder is in."""
    has_agents: bool
    env: Mapping[str, str] = field(repr=False)
    daemon_paths: DaemonPaths

    @classmethod
    def of(cls, created: RunCreated, env: Mapping[str, str], daemon_paths: DaemonPaths) -> "SandboxPolicy":
        checkout = created.checkout.root if created.checkout else None
        return cls(created.sandbox, created.cwd, checkout, created.has_agents, env, daemon_paths)

    @property
    def is_on(self) -> bool:
        return self.settings.provider != "local"

    async def require(self) -> None:
        """Raise unless the run's sandbox, if it has one, can be created on this machine."""
        if (bwrap := await self.of_reading()) is None:
            return
        command, env = bwrap.wrap(["/bin/sh", "-c", ":"], "/", self.env)
        try:
            code, output = await run_command(command, cwd="/", env=env)
            if code == 0:
                return
            cause = output.last_line or "it gave no reason"
        except OSError as error:
            cause = str(error.strerror)
        raise WorkflowError(
            Code.SANDBOX_UNAVAILABLE,
            f"{bwrap.program} cannot make a sandbox here ({cause}). It needs user namespaces: allow them in the "
            "kernel's settings, AppArmor or the container, or launch with `--sandbox local`, which confines nothing.",
        )

    def workspace(self, worktree: Worktree | None) -> Path:
        """Return the real path of the folder that work may write to. It does blocking I/O."""
        return real_path(worktree.root if worktree else self.launch_folder)

    async def of_work(self, worktree: Worktree | None) -> BwrapConfig | None:
        """Return the sandbox for commands and agents."""

        def build() -> BwrapConfig:
            root, pi = self.workspace(worktree), Path(worktree.cwd if worktree else self.launch_folder, ".pi")
            bwrap = self._in_worktree(root) if worktree else self._base().with_access("write", root)
            if self.has_agents and not os.path.lexists(pi):
                pi.mkdir(exist_ok=True)  # only what exists can be made read-only
            read_only = _existing(pi, locations.pi_agent_folder(self.env), *self._search_path())
            read_only += [] if worktree else _existing(root / ".git")
            return self._hide_daemon(bwrap.without_write("read", *(each for each in read_only if each != root)))

        return await self._build(build)

    async def of_git(self, root: str, *readable: Path) -> BwrapConfig | None:
        """Return the sandbox for the daemon's git in a worktree, and for copying its dependencies."""
        return await self._build(
            lambda: self._hide_daemon(self._in_worktree(real_path(root)).with_access("read", *readable))
        )

    async def of_snapshot(self, repository: Path, folder: Path) -> BwrapConfig | None:
        """Return the sandbox for the daemon's git in the launch folder, which writes its objects to `folder`."""

        def build() -> BwrapConfig:
            bwrap = self._hide_daemon(self._base().with_access("read", real_path(repository)))
            return bwrap.with_access("write", real_path(folder), *_existing(repository / "lfs"))

        return await self._build(build)

    async def of_reading(self, *more: str) -> BwrapConfig | None:
        """Return a read-only sandbox, in which the `more` paths are visible too."""
        return await self._build(lambda: self._hide_daemon(self._base().with_access("read", *map(real_path, more))))

    async def _build(self, build: Callable[[], BwrapConfig]) -> BwrapConfig | None:
        if not self.is_on:
            return None
        try:
            return await anyio.to_thread.run_sync(build)
        except OSError as error:
            message = f"Cannot create the sandbox: {error.filename}: {error.strerror}. Fix that, and retry the run."
            raise WorkflowError(Code.SANDBOX_UNAVAILABLE, message) from None

    def _base(self) -> BwrapConfig:
        """Return a sandbox with nothing writable. What the run needs is visible even if it is in a private folder."""
        private = _existing(*_PRIVATE, self.env.get("XDG_RUNTIME_DIR"))
        bwrap = BwrapConfig(self._program(), self.settings.network, dict.fromkeys(private, "scratch"))
        home = locations.user_home(self.env)
        needed = _existing(home, self.daemon_paths.store, self.checkout, self.launch_folder, "/etc/resolv.conf")
        for path in [*needed, *self._search_path()]:
            if bwrap.access_to(path) == "scratch" and path not in private:
                bwrap = bwrap.with_access("read", path)
        return bwrap

    def _hide_daemon(self, bwrap: BwrapConfig) -> BwrapConfig:
        """Protect the store and hide the sockets, since whoever reaches the daemon can start an unconfined command."""
        bwrap = bwrap.without_write("read", real_path(self.daemon_paths.store))
        for path in _existing(self.daemon_paths.runtime.parent, self.daemon_paths.socket):
            if bwrap.access_to(path) != "scratch":
                bwrap = bwrap.without_write("read", path).with_access("scratch" if path.is_dir() else "blank", path)
        return bwrap

    def _in_worktree(self, root: Path) -> BwrapConfig:
        """Make the worktree writable, except the files in `.git` that could make a person's git run a command."""
        sidecar, git_dir = Sidecar.of(root), root / ".git"
        bwrap = self._base().with_access("read", *_existing(sidecar.origin))
        bwrap = bwrap.with_access("write", root, sidecar.python, sidecar.pycache)
        if not is_private(root):
            return bwrap
        for name, content in (("config.worktree", ""), ("commondir", ".\n")):
            with suppress(FileExistsError), (git_dir / name).open("x") as file:  # only what exists can be guarded
                file.write(content)
        return bwrap.without_write("read", *(git_dir / name for name in _GIT_CONFIG_FILES))

    def _search_path(self) -> list[Path]:
        return [Path(os.path.normpath(each)) for each in os.get_exec_path(self.env) if each.startswith("/")]

    def _program(self) -> str:
        """Find `bwrap` on PATH, skipping the folders that the run could have written to."""
        writable = self.workspace(None)
        folders = [str(each) for each in self._search_path() if not real_path(each).is_relative_to(writable)]
        if found := shutil.which("bwrap", path=os.pathsep.join(folders)):
            return found
        raise WorkflowError(
            Code.SANDBOX_UNAVAILABLE,
            "The bubblewrap sandbox needs `bwrap`, which is not on PATH. Install it (`sudo apt install bubblewrap`), "
            "or launch with `--sandbox local`, which confines nothing.",
        )


def _existing(*paths: Path | str | None) -> list[Path]:
    return [real_path(path) for path in paths if path and os.path.exists(path)]  # noqa: PTH110 - it never raises

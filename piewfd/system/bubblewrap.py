"""Builds `bwrap` (bubblewrap) command lines. A path with no mount of its own is visible and read-only."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

Access = Literal["read", "write", "scratch", "blank"]
"""`scratch` replaces a folder with an empty, private one. `blank` replaces a file with /dev/null."""

# There is no `--new-session`: we start commands without a terminal, and end them by their process group.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--setenv", "TMPDIR", "/tmp")
_SYSTEM = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_LOADER_VARIABLES = ("LD_", "GCONV_PATH")


@dataclass(frozen=True)
class BwrapConfig:
    """The mounts and network access of a sandbox. `program` is the path of `bwrap`."""

    program: str
    network: bool
    mounts: Mapping[Path, Access]

    def with_access(self, access: Access, *paths: Path) -> "BwrapConfig":
        """Return a copy in which `paths` are mounted with `access`."""
        return replace(self, mounts={**self.mounts, **dict.fromkeys(paths, access)})

    def without_write(self, access: Access, *paths: Path) -> "BwrapConfig":
        """Return a copy in which those of `paths` that were writable have `access` instead.

        The writable folders above them become mount points too, so that a command cannot rename them.
        """
        bwrap = self
        for path in paths:
            if bwrap.access_to(path) == "write":
                above = [each for each in path.parents if bwrap.access_to(each) == "write"]
                bwrap = bwrap.with_access("write", *above).with_access(access, path)
        return bwrap

    def access_to(self, path: Path) -> Access:
        """Return the access of the innermost mount that contains `path`."""
        return next((self.mounts[each] for each in (path, *path.parents) if each in self.mounts), "read")

    def options(self) -> list[str]:
        """Return the program and all its options except `--chdir`."""
        network = ["--share-net"] if self.network else []
        return [self.program, *_ISOLATION, *network, *_SYSTEM, *self._mount_options()]

    def wrap(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the command line and the environment that run `command` in the sandbox.

        Variables that would load code into `bwrap` itself are set only inside. The others stay off its command line.
        """
        inside = {name: value for name, value in env.items() if name.startswith(_LOADER_VARIABLES)}
        setenv = [word for variable in inside.items() for word in ("--setenv", *variable)]
        outside = {name: value for name, value in env.items() if name not in inside}
        return [*self.options(), *setenv, "--chdir", cwd, "--", *command], outside

    def _mount_options(self) -> Iterator[str]:
        for path in sorted(self.mounts):  # A folder must be mounted before what is in it.
            match self.mounts[path]:
                case "read":
                    yield from ("--ro-bind-try", str(path), str(path))
                case "write":
                    yield from ("--bind-try", str(path), str(path))
                case "scratch":
                    yield from ("--tmpfs", str(path))
                case "blank":
                    yield from ("--ro-bind", "/dev/null", str(path))

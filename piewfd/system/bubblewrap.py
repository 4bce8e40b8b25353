"""The one place where a `bwrap` command is made. What has no mount of its own is visible, and read-only."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

Access = Literal["read", "write", "scratch", "blank"]
"""`scratch` puts an empty folder of the command's own in a folder's place, and `blank` puts nothing in a file's."""

# There is no `--new-session`: we start commands without a terminal, and end them by their process group.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--setenv", "TMPDIR", "/tmp")
_SYSTEM = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_LOADS_CODE = ("LD_", "GCONV_PATH")


@dataclass(frozen=True)
class BwrapConfig:
    program: str
    network: bool
    mounts: Mapping[Path, Access]

    def granting(self, access: Access, *paths: Path) -> "BwrapConfig":
        return replace(self, mounts={**self.mounts, **dict.fromkeys(paths, access)})

    def guarding(self, access: Access, *paths: Path) -> "BwrapConfig":
        """Takes away the right to write those. The folders above one become mounts too, which cannot be renamed."""
        bwrap = self
        for path in paths:
            if bwrap.access_to(path) == "write":
                above = [each for each in path.parents if bwrap.access_to(each) == "write"]
                bwrap = bwrap.granting("write", *above).granting(access, path)
        return bwrap

    def access_to(self, path: Path) -> Access:
        return next((self.mounts[each] for each in (path, *path.parents) if each in self.mounts), "read")

    def options(self) -> list[str]:
        """The program and all its options but `--chdir`."""
        return [self.program, *_ISOLATION, *["--share-net"] * self.network, *_SYSTEM, *self._mounting()]

    def around(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Variables that would load code into `bwrap` itself are set behind it. The rest stay off its command line."""
        late = {name: value for name, value in env.items() if name.startswith(_LOADS_CODE)}
        setting = [word for variable in late.items() for word in ("--setenv", *variable)]
        early = {name: value for name, value in env.items() if name not in late}
        return [*self.options(), *setting, "--chdir", cwd, "--", *command], early

    def _mounting(self) -> Iterator[str]:
        for path in sorted(self.mounts):  # a folder comes before what is in it
            match self.mounts[path]:
                case "read":
                    yield from ("--ro-bind-try", str(path), str(path))
                case "write":
                    yield from ("--bind-try", str(path), str(path))
                case "scratch":
                    yield from ("--tmpfs", str(path))
                case "blank":
                    yield from ("--ro-bind", "/dev/null", str(path))

"""Finds the dependencies and ignored files that a worktree needs from the user's checkout, which it only reads."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio import to_thread

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import NotText, normalize_text, read_utf8
from piewfd.system.linux import memory_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.staging import is_covered

_INCLUDE_FILE = ".worktreeinclude"
_CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_PI_FILES = (".pi/mcp.json", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md")
# Ignored folders such as `.tox` hold these, and a pattern such as `_version.py` is not meant for them.
_PACKAGE_FOLDERS = ("**/node_modules", "**/lib/python*/site-packages")


@dataclass(frozen=True)
class Inventory:
    """The paths to provide, relative to the checkout's root. One inventory serves many worktrees."""

    checkout: Path
    node_modules: list[str]
    venvs: list[str]
    files: list[str]
    """The ignored files to copy. A folder stands for all that is in it."""


async def take_inventory(git: Git, prefix: str, store: Path) -> Inventory:
    """List the dependencies and ignored files of the checkout at `git.cwd`, for a run launched in its `prefix`."""
    checkout, store = Path(await anyio.Path(git.cwd).resolve()), Path(await anyio.Path(store).resolve())
    untracked = _Untracked(checkout, str(store.relative_to(checkout)) if checkout in store.parents else None)
    await untracked.search(git)
    wanted = {*(prefix + name for name in _PI_FILES), *await _hooks_folder(git), *await _included(git, untracked)}
    files = await to_thread.run_sync(untracked.select_ignored, wanted)
    return Inventory(checkout, sorted(untracked.node_modules), sorted(untracked.venvs), files)


@dataclass
class _Untracked:
    """A checkout's untracked paths by kind, found without entering ignored folders, dependencies or the store."""

    checkout: Path
    store: str | None
    """None if the store lies outside the checkout."""
    node_modules: set[str] = field(default_factory=set)
    venvs: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)

    async def search(self, git: Git) -> None:
        # One level at a time, because git by itself would walk through a venv that is not ignored.
        level = _paths(await git.fields("ls-files", "-z", "--others", "--directory"))
        while level := await to_thread.run_sync(self._take_dependencies, level):
            level = await to_thread.run_sync(self._descend, level, await _ignored_among(git, level))

    def select_ignored(self, wanted: set[str]) -> list[str]:
        """Return the outermost paths that are both ignored and wanted. Context files are always wanted."""
        chosen = {path for path in self.ignored if is_covered(path, wanted) or _name(path) in _CONTEXT_NAMES}
        chosen |= {path for path in wanted if is_covered(path, self.ignored) and os.path.lexists(self.checkout / path)}
        return sorted(path for path in chosen if not is_covered(path.rpartition("/")[0], chosen))

    def _take_dependencies(self, paths: list[str]) -> list[str]:
        """Record the paths that are dependencies, and return the rest."""
        rest = []
        for path in paths:
            if self.store and is_covered(path, [self.store]):
                continue
            if _name(path) == "node_modules" and os.access(f"{self.checkout}/{path}/", os.F_OK):
                self.node_modules.add(path)
            elif os.access(f"{self.checkout}/{path}/pyvenv.cfg", os.F_OK):
                self.venvs.add(path)
            else:
                rest.append(path)
        return rest

    def _descend(self, paths: list[str], ignored: set[str]) -> list[str]:
        """Record the paths that are ignored, and return the contents of the other folders."""
        children: list[str] = []
        for path in paths:
            folder = f"{self.checkout}/{path}"
            # A folder that holds the store is split up, so that it can never be copied whole.
            if path in ignored and not (self.store and is_covered(self.store, [path])):
                self.ignored.add(path)
            elif not os.access(f"{folder}/.git", os.F_OK):
                children += (f"{path}/{name}" for name in _names_in(folder))
        return children


def _names_in(folder: str) -> list[str]:
    """List a folder as git does: a link or an unreadable folder is empty, and pipes and sockets are left out."""
    try:
        with os.scandir(folder) as entries:
            if Path(folder).is_symlink():
                return []
            return [each.name for each in entries if each.is_symlink() or each.is_file() or each.is_dir()]
    except OSError:
        return []


async def _ignored_among(git: Git, paths: list[str]) -> set[str]:
    # Without `./`, git would read a leading colon as pathspec magic.
    with memory_file(os.fsencode("".join(f"./{path}\0" for path in paths))) as stdin:
        listing = await git.fields("check-ignore", "-z", "--stdin", "--no-index", stdin=stdin, also=1)
    return {path.removeprefix("./") for path in _paths(listing)}


async def _hooks_folder(git: Git) -> list[str]:
    """Return the folder that the user's `core.hooksPath` names, if it is set."""
    values = _paths(await git.fields("config", "-z", "--get-all", "core.hooksPath"))
    # The last value is the one with which `Git` turns hooks off.
    return [str(Path(value)) for value in values[-2:-1]]


async def _included(git: Git, untracked: _Untracked) -> list[str]:
    """Return the untracked paths that match `.worktreeinclude`, whether or not they are ignored."""
    if not (patterns := await to_thread.run_sync(_read_patterns, untracked.checkout / _INCLUDE_FILE)):
        return []
    skipped = filter(None, (*untracked.venvs, untracked.store))
    pathspecs = [
        *(f":(exclude,literal){path}" for path in skipped),
        *(f":(exclude,glob){pattern}/**" for pattern in _PACKAGE_FOLDERS),
    ]
    options = ("-z", "--others", "--ignored", "--directory", "--exclude-from=/dev/stdin")
    with memory_file(patterns.encode()) as stdin:
        return _paths(await git.fields("ls-files", *options, "--", *pathspecs, stdin=stdin))


def _read_patterns(file: Path) -> str:
    """Read the file as text, since git would accept any bytes and match nothing."""
    try:
        return normalize_text(read_utf8(file)) if os.path.lexists(file) else ""
    except NotText as error:
        cause = f"{error}. {error.fix}"
    except OSError as error:
        cause = f"{error.strerror}. Make it readable, or remove it."
    raise WorkflowError(Code.WORKTREE_FAILED, f"Cannot read {file}: {cause}")


def _paths(listing: list[str]) -> list[str]:
    return [path.removesuffix("/") for path in listing]


def _name(path: str) -> str:
    return path.rpartition("/")[2]

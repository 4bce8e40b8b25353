"""Creates a worktree's own `.git`. It borrows the user's objects, and has copies of their refs, hooks and settings."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from piewfd.system.files import make_folder, remove_tree, replace_file
from piewfd.workspaces.origin import SHARED_REFS, Origin, link_lfs_objects
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar

Entry = tuple[str, str | None]
"""A key and its value. None is a key that stands alone, which means true."""

_LEFT_OUT = re.compile(
    r"""extensions\..* | include(if)?\..* | lfs\.storage | remote\..*\.mirror | maintenance\..*
    | core\.(bare|worktree|repositoryformatversion|fsmonitor|filemode|symlinks|ignorecase|precomposeunicode)""",
    re.VERBOSE,
)
# Commands such as `git remote set-url` rewrite these. In an included file they would gain a second value instead.
_REWRITTEN = ("remote.", "branch.", "submodule.")
_HOOKS = "core.hookspath"
_URL = re.compile(r"remote\..*\.(push)?url")

_COPIED = ("shallow", "info/exclude", "info/attributes", "git-crypt")
_ALTERNATES = "objects/info/alternates"


@dataclass(frozen=True)
class UserConfig:
    """The user's git configuration, split by the file that each part is copied to."""

    own: list[Entry]
    """The entries for the repository's own `config`, which is written once."""
    included: list[Entry]
    """The entries for a file that `config` includes, which is rewritten whenever a run opens the worktree."""
    global_: list[Entry]
    hooks: Path
    """The folder to copy the repository's hooks from."""
    shared_hooks: dict[Path, Path]
    """Maps each folder of hook stubs to the `core.hooksPath` folder, outside the checkout, that it replaces."""

    @classmethod
    async def read(cls, origin: Origin, sidecar: Sidecar) -> "UserConfig":
        """Read the configuration in the user's checkout, where their conditional includes apply."""
        fields = await origin.git.fields("config", "--list", "-z", "--show-scope")
        scopes: dict[str, list[Entry]] = {"global": [], "local": []}
        for scope, field in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = field.partition("\n")
            if _URL.fullmatch(key) and not re.match(r"[^/]*:|[/~]", value):
                value = str(origin.root / value)
            if not _LEFT_OUT.fullmatch(key):
                scopes.get(scope.replace("worktree", "local"), []).append((key, value if has_value else None))
        local, hooks = scopes["local"], origin.common / "hooks"
        hooks_path = Path(dict(local).get(_HOOKS) or "")
        # Hooks inside the user's repository are copied, or installing a hook in the worktree would change theirs.
        if hooks_path.is_relative_to(origin.root) or hooks_path.is_relative_to(origin.common):
            local, hooks = [each for each in local if each[0] != _HOOKS], hooks_path
        shared_hooks = {}
        for scope, entries in (("global", scopes["global"]), ("local", local)):
            folder = Path(re.sub(r"^~(?=/)", lambda _: origin.git.env.get("HOME", ""), dict(entries).get(_HOOKS) or ""))
            if folder.is_absolute() and folder != Path(os.devnull):
                shared_hooks[sidecar.hooks / scope] = folder
                entries.append((_HOOKS, str(sidecar.hooks / scope)))
        # A person who commits in the worktree has their own global file, whose `includeIf` does not match there.
        identity = [each for each in scopes["global"] if each[0].startswith("user.")]
        included = [*identity, *(each for each in local if not each[0].startswith(_REWRITTEN))]
        own = [each for each in local if each[0].startswith(_REWRITTEN)]
        return cls(own, included, scopes["global"], hooks, shared_hooks)


def format_config(entries: Iterable[Entry]) -> bytes:
    """Write entries in the syntax of a git configuration file."""
    lines, heading = [], None
    for key, value in entries:
        group, _, name = key.rpartition(".")
        section, has_subsection, subsection = group.partition(".")
        if group != heading:
            lines.append(f"[{section} {_quoted(subsection)}]\n" if has_subsection else f"[{section}]\n")
        heading = group
        lines.append(f"\t{name}\n" if value is None else f"\t{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def is_private(root: Path) -> bool:
    """Tell whether `root` still has a `.git` that `create_git_dir` made. This blocks."""
    return all((root / ".git" / name).is_file() for name in ("HEAD", "config", _ALTERNATES))


def config_heading(sidecar: Sidecar) -> bytes:
    """Return the first lines of a worktree's `config`, which include the user's. Later entries override them."""
    return format_config([("include.path", str(sidecar.user_config))])


async def create_git_dir(repository: Repository, head: str) -> None:
    """Create `.git`, replacing any that exists, with HEAD at the commit `head`. No other file is touched."""
    origin, sidecar, git_dir = repository.origin, repository.sidecar, repository.git_dir
    assert origin
    form = "--format=%(refname) %(objectname) %(symref)"
    listed = [line.split(" ") for line in await origin.git.fields("for-each-ref", form, *SHARED_REFS, separator="\n")]
    refs = {ref: value for ref, value, target in listed if not target}
    pointers = {ref: f"ref: {target}" for ref, _, target in listed if target} | {"HEAD": head}
    if branch := repository.branch:
        pointers |= {"HEAD": f"ref: refs/heads/{branch}", f"refs/heads/{branch}": head}
    config = await UserConfig.read(origin, sidecar)

    def write_files() -> None:
        _copy_files(origin, git_dir, config)
        _write_refs(git_dir, refs, pointers)
        initial = (git_dir / "config").read_bytes()
        replace_file(git_dir / "config", config_heading(sidecar) + initial + format_config(config.own))
        make_folder(sidecar.folder)
        sidecar.copied_refs.write(refs)
        replace_file(sidecar.user_config, format_config(config.included))
        replace_file(sidecar.global_config, format_config(config.global_))
        remove_tree(sidecar.hooks)
        write_hook_stubs(config)
        sidecar.origin.unlink(missing_ok=True)
        sidecar.origin.symlink_to(origin.common)
        (git_dir / _ALTERNATES).write_bytes(bytes(origin.common / "objects") + b"\n")

    await anyio.to_thread.run_sync(remove_tree, git_dir)
    init = replace(origin.git, settings=()).with_variables(GIT_DEFAULT_REF_FORMAT="files")
    await init("init", "--quiet", "--template=", f"--object-format={origin.object_format}", str(repository.root))
    await anyio.to_thread.run_sync(write_files)


def write_hook_stubs(config: UserConfig) -> None:
    """Write scripts that call the user's shared hooks, so that installing a hook cannot change those. This blocks.

    Each hook runs from its original path, because it may find other files from there.
    """
    for stubs, folder in config.shared_hooks.items():
        if not stubs.exists():
            stubs.mkdir(parents=True)
            for hook in filter(Path.is_file, folder.glob("*")):
                path, stub = shlex.quote(str(hook)), stubs / hook.name
                stub.write_bytes(os.fsencode(f'#!/bin/sh\n[ ! -x {path} ] || exec {path} "$@"\n'))
                stub.chmod(0o755)


def _copy_files(origin: Origin, git_dir: Path, config: UserConfig) -> None:
    for folder in ("info", "hooks"):
        (git_dir / folder).mkdir()
    for name in _COPIED:
        _copy(origin.common / name, git_dir / name)
    for name in ("info/sparse-checkout", "git-crypt"):  # A linked checkout has its own copy of these.
        _copy(origin.git_dir / name, git_dir / name)
    for hook in config.hooks.glob("*"):
        if hook.is_symlink() and hook.readlink().parts[:2] == ("..", ".."):  # It points to a tracked file.
            (git_dir / "hooks" / hook.name).symlink_to(hook.readlink())
        elif hook.suffix != ".sample":
            _copy(hook, git_dir / "hooks" / hook.name)
    if not origin.is_sandboxed:  # A sandboxed command could write to the user's objects through the links.
        link_lfs_objects(origin.common, git_dir)


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir():
        destination.mkdir(exist_ok=True)
        for each in source.iterdir():  # `copytree` mistakes a relative link for a dangling one.
            _copy(each, destination / each.name)
    elif source.is_file():
        shutil.copy2(source, destination)


def _write_refs(git_dir: Path, packed: Mapping[str, str], loose: Mapping[str, str]) -> None:
    lines = "".join(f"{value} {ref}\n" for ref, value in packed.items())
    (git_dir / "packed-refs").write_bytes(os.fsencode(f"# pack-refs with: sorted \n{lines}"))
    for ref, value in loose.items():
        (git_dir / ref).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / ref).write_bytes(os.fsencode(f"{value}\n"))

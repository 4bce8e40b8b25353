"""Creates a worktree's own `.git`. It borrows the user's objects, and has copies of their refs, hooks and settings."""

import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import anyio

from piewfd.system.files import make_folder, remove_tree, replace_file
from piewfd.workspaces.config import UserConfig, format_config
from piewfd.workspaces.origin import SHARED_REFS, Origin, link_lfs_objects
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar

_COPIED = ("shallow", "info/exclude", "info/attributes", "git-crypt")
_ALTERNATES = "objects/info/alternates"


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
    init = replace(origin.git, settings=()).using(GIT_DEFAULT_REF_FORMAT="files")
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
    if not origin.is_confined:  # A sandboxed command could write to the user's objects through the links.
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

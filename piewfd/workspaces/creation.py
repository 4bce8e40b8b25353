"""Makes the `.git` of a private repository. It borrows the user's objects, and has its own copy of everything else."""

import os
import shutil
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from piewfd.system.files import make_folder, remove_tree, replace_file
from piewfd.workspaces import lfs
from piewfd.workspaces.config import UserConfig, format_config
from piewfd.workspaces.origin import SHARED_REFS, Origin

_COPIED = ("shallow", "info/exclude", "info/attributes", "git-crypt")
_ALTERNATES = "objects/info/alternates"
_INCLUDED_CONFIG = "user-config"
_OF_A_LINK = ("commondir", "gitdir", "locked", "config.worktree")
_OF_REFTABLE = ("HEAD", "refs", "reftable")


def is_private(root: Path) -> bool:
    """Tell whether `root` still has a `.git` that was made here. Blocks."""
    return all((root / ".git" / name).is_file() for name in ("HEAD", "config", _ALTERNATES))


async def create_git_dir(origin: Origin, root: Path, sidecar: Path, branch: str | None, head: str) -> dict[str, str]:
    """Make `root/.git` anew, with HEAD at `head`, and return the refs that it copied. No file beside it is touched.

    What is sound in an earlier `.git` is carried over. If that was a linked worktree's, so is its whole state, such as
    a merge in progress. A crash at any point is mended by calling this again.
    """
    earlier = sidecar / "earlier-git"
    await anyio.to_thread.run_sync(_set_aside, origin, root, earlier)
    form = "--format=%(refname) %(objectname) %(symref)"
    listed = [line.split(" ") for line in await origin.git.fields("for-each-ref", form, *SHARED_REFS, separator="\n")]
    refs = {ref: value for ref, value, target in listed if not target}
    config = await UserConfig.read(origin)
    init = replace(origin.git, settings=()).using(GIT_DEFAULT_REF_FORMAT="files")
    await init("init", "--quiet", "--template=", f"--object-format={origin.object_format}", str(root))

    def fill() -> None:
        git_dir = root / ".git"
        _copy_files(origin, git_dir, config)
        pointers = {ref: f"ref: {target}" for ref, _, target in listed if target}
        pointers |= {"HEAD": f"ref: refs/heads/{branch}", f"refs/heads/{branch}": head} if branch else {"HEAD": head}
        _write_refs(git_dir, refs, pointers)
        included = format_config([("include.path", str(sidecar / _INCLUDED_CONFIG))])
        replace_file(git_dir / "config", included + (git_dir / "config").read_bytes() + format_config(config.own))
        write_included_config(sidecar, config)
        if (earlier / "gitdir").exists():
            _convert_link(earlier, git_dir, f"refs/heads/{branch}", refs)
        elif earlier.exists():
            _carry_over(earlier, git_dir, included)
        (git_dir / _ALTERNATES).write_bytes(bytes(origin.common / "objects") + b"\n")  # last, for `is_private`
        remove_tree(earlier)

    await anyio.to_thread.run_sync(fill)
    return refs


def write_included_config(sidecar: Path, config: UserConfig) -> None:
    replace_file(sidecar / _INCLUDED_CONFIG, format_config(config.included))


def _set_aside(origin: Origin, root: Path, earlier: Path) -> None:
    make_folder(earlier.parent)
    root.mkdir(parents=True, exist_ok=True)
    git_dir = root / ".git"
    if not earlier.exists():
        origin.unlink_worktree(root, keep_as=earlier)
    if git_dir.is_symlink() or not git_dir.is_dir():
        git_dir.unlink(missing_ok=True)
    elif earlier.exists():
        remove_tree(git_dir)
    else:
        git_dir.rename(earlier)


def _copy_files(origin: Origin, git_dir: Path, config: UserConfig) -> None:
    for folder in ("info", "hooks"):
        (git_dir / folder).mkdir()
    for source, name in [*((origin.common, name) for name in _COPIED), (origin.git_dir, "info/sparse-checkout")]:
        _copy(source / name, git_dir / name)
    _copy(origin.git_dir / "git-crypt", git_dir / "git-crypt")  # a linked checkout may have its own key
    for hook in config.hooks.glob("*"):
        if hook.is_symlink() and hook.readlink().parts[:2] == ("..", ".."):  # it leads to the worktree's own file
            (git_dir / "hooks" / hook.name).symlink_to(hook.readlink())
        elif hook.suffix != ".sample":
            _copy(hook, git_dir / "hooks" / hook.name)
    lfs.borrow_objects(origin.common, git_dir)


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    elif source.is_file():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, destination)


def _write_refs(git_dir: Path, packed: Mapping[str, str], loose: Mapping[str, str]) -> None:
    lines = "".join(f"{value} {ref}\n" for ref, value in packed.items())
    (git_dir / "packed-refs").write_bytes(os.fsencode(f"# pack-refs with: sorted \n{lines}"))
    for ref, value in loose.items():
        (git_dir / ref).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / ref).write_bytes(os.fsencode(f"{value}\n"))


def _convert_link(earlier: Path, git_dir: Path, branch: str, refs: Mapping[str, str]) -> None:
    """Take over a linked worktree's HEAD, index and work in progress. Its branch was in the user's repository."""
    left_out = _OF_A_LINK + _OF_REFTABLE * (earlier / "reftable").exists()
    for entry in earlier.iterdir():
        if entry.name not in left_out and entry.suffix != ".lock":
            _copy(entry, git_dir / entry.name)
    if branch in refs:
        (git_dir / branch).write_text(f"{refs[branch]}\n")


def _carry_over(earlier: Path, git_dir: Path, included: bytes) -> None:
    """Keep an earlier repository's objects, submodules, configuration and stash, as far as they are whole."""
    for file in [*earlier.glob("objects/pack/pack-*"), *filter(_is_whole, earlier.glob("objects/??/*"))]:
        (twin := git_dir / file.relative_to(earlier)).parent.mkdir(exist_ok=True)
        os.link(file, twin, follow_symlinks=False)
    lfs.export_objects(earlier, git_dir)
    _copy(earlier / "modules", git_dir / "modules")
    with suppress(OSError):
        if (earlier / "config").read_bytes().startswith(included):
            _copy(earlier / "config", git_dir / "config")
        stash = (earlier / "refs/stash").read_text().strip()
        if len(stash) > 2 and (git_dir / "objects" / stash[:2] / stash[2:]).is_file():
            for name in ("refs/stash", "logs/refs/stash"):
                _copy(earlier / name, git_dir / name)


def _is_whole(loose_object: Path) -> bool:
    """A power cut leaves objects empty or short, and git never writes an object again if its file exists."""
    try:
        zlib.decompress(loose_object.read_bytes())
    except (OSError, zlib.error):
        return False
    return True

"""Takes what is whole from an earlier `.git` into a new one. Everything here blocks.

The earlier one may have been damaged by a power cut, or written by a confined command. So nothing in it is taken on
trust, and no link in it is followed.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from piewfd.workspaces import lfs

_OF_A_LINK = ("commondir", "gitdir", "locked", "config.worktree")
_OF_REFTABLE = ("HEAD", "refs", "reftable")
_REF = re.compile(rb"^([0-9a-f]{40,64}) (refs/\S+)$", re.MULTILINE)


def salvage_objects(earlier: Path, git_dir: Path) -> None:
    """Take the objects, those of Git LFS and of the submodules that commands cloned too."""
    packs = _files(earlier, ["objects/pack"])
    loose = filter(_decompresses, _files(earlier, [f"objects/{byte:02x}" for byte in range(256)]))
    for file in (*(each for each in packs if each.name.startswith("pack-")), *loose):
        (shares_limit_with := git_dir / file.relative_to(earlier)).parent.mkdir(exist_ok=True)
        os.link(file, shares_limit_with, follow_symlinks=False)
    lfs.export_objects(earlier, git_dir)
    copy_entries(earlier, git_dir, ["modules", "shallow", "logs/refs/stash"])


def salvage_config(earlier: Path, git_dir: Path, heading: bytes) -> None:
    """Take the configuration, with what commands have added, if it still begins as ours did."""
    for file in _files(earlier, ["config"]):
        if file.read_bytes().startswith(heading):
            shutil.copyfile(file, git_dir / "config")


def read_refs(earlier: Path) -> dict[str, str]:
    """List the refs that can still be read. Their objects may be missing."""
    lines = [file.read_bytes() for file in _files(earlier, ["packed-refs"])]
    for file in _files(earlier, ["refs"]):
        if file.suffix != ".lock":
            lines.append(file.read_bytes().strip() + b" " + bytes(file.relative_to(earlier)))
    return {os.fsdecode(ref): value.decode() for value, ref in _REF.findall(b"\n".join(lines))}


def convert_link(linked: Path, git_dir: Path) -> None:
    """Take a linked worktree's HEAD, index and work in progress."""
    left_out = (*_OF_A_LINK, *(_OF_REFTABLE if (linked / "reftable").exists() else ()))
    names = [each.name for each in linked.iterdir() if each.name not in left_out and each.suffix != ".lock"]
    copy_entries(linked, git_dir, names)


def copy_entries(earlier: Path, git_dir: Path, names: Sequence[str]) -> None:
    """Copy those files and folders, as far as they exist."""
    for file in _files(earlier, names):
        (shares_limit_with := git_dir / file.relative_to(earlier)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, shares_limit_with)
    for name in names:  # git needs the empty `refs` of a submodule's repository
        if (earlier / name).resolve() == earlier / name:
            for folder, _, _ in os.walk(earlier / name):
                (git_dir / Path(folder).relative_to(earlier)).mkdir(parents=True, exist_ok=True)


def _files(earlier: Path, names: Iterable[str]) -> Iterator[Path]:
    """List the regular files that have those names, or lie in folders that do."""
    for top in (earlier / name for name in names):
        if top.resolve() == top:
            below = (Path(folder, name) for folder, _, files in os.walk(top) for name in files)
            yield from (each for each in (top, *below) if each.is_file() and not each.is_symlink())


def _decompresses(loose_object: Path) -> bool:
    """Tell whether an object is whole. Git never writes one again if its file exists, even empty."""
    try:
        zlib.decompress(loose_object.read_bytes())
    except (OSError, zlib.error):
        return False
    return True

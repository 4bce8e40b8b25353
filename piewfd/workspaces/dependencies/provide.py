"""Puts what an inventory lists into a worktree. What is there already is kept, so it is safe to do again."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.files import printable, real_path
from piewfd.workspaces.dependencies.copies import Copy
from piewfd.workspaces.dependencies.drafts import discard_draft
from piewfd.workspaces.dependencies.environment import spare_venv
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.tools import provide_tools
from piewfd.workspaces.dependencies.venvs import ThinVenvs, interpreters_to_activate, is_thin


@dataclass(frozen=True)
class Provided:
    """Says what a worktree was given."""

    paths: list[str]
    """The files and folders to keep out of commits, relative to the worktree's root."""
    venv: str | None
    """The absolute path of the thin venv to activate."""
    warnings: list[str]


async def provide(
    inventory: Inventory,
    root: Path,
    prefix: str,
    outside: Path,
    pycache: Path,
    env: Mapping[str, str],
    bwrap: BwrapConfig | None,
) -> Provided:
    """Give the worktree at `root` its own `node_modules`, ignored files and thin venvs.

    `outside` is a folder of this worktree alone, for thin venvs that its commands cannot remove.
    `pycache` receives Python's bytecode, and worktrees can share it.
    """
    checkout, root = inventory.checkout, Path(await anyio.Path(root).resolve())
    warnings: list[str] = []
    await to_thread.run_sync(discard_draft, root)
    places = await to_thread.run_sync(_places, inventory, root, warnings)
    venvs = ThinVenvs(checkout, root, prefix, pycache, env, bwrap, warnings)

    for path, place in places.items():
        if not await to_thread.run_sync(_is_needed, checkout / path, place):
            continue
        copy = Copy(checkout, root, checkout / path, place, bwrap, warnings)
        if path in inventory.venvs:
            await venvs.make(checkout / path / "bin" / "python", place, root)
        elif path in inventory.node_modules:
            await copy.of_node_modules(env)
        else:
            await copy.of_included(env)

    paths = await to_thread.run_sync(_present, root, list(places.values()))
    active = await _choose_venv(inventory, places, venvs, outside)
    await provide_tools(venvs, outside)
    return Provided(paths, active, list(dict.fromkeys(map(printable, warnings))))


def _places(inventory: Inventory, root: Path, warnings: list[str]) -> dict[str, Path]:
    """Map each path of the inventory to its real place in the worktree, in the order in which to make them."""
    # Links and venvs come last, because they depend on what else the worktree has.
    files = sorted(inventory.files, key=lambda path: (inventory.checkout / path).is_symlink())
    places = {}
    for path in (*inventory.node_modules, *files, *inventory.venvs):
        parent = real_path((root / path).parent)
        nearest = next(folder for folder in (parent, *parent.parents) if os.path.lexists(folder))
        if parent.is_relative_to(root) and nearest.is_dir():
            places[path] = parent / Path(path).name
        else:
            warnings.append(f"{path} was left out of the worktree, where its folder is a file or a link to elsewhere.")
    return places


def _is_needed(source: Path, place: Path) -> bool:
    """Tell whether the worktree lacks a path that the checkout still has. The inventory may be old."""
    return os.path.lexists(source) and not os.path.lexists(place)


def _present(root: Path, places: list[Path]) -> list[str]:
    return sorted(str(place.relative_to(root)) for place in places if os.path.lexists(place))


async def _choose_venv(inventory: Inventory, places: dict[str, Path], venvs: ThinVenvs, outside: Path) -> str | None:
    """Return the thin venv over the best environment that works.

    One is always made outside the worktree, so that after a `git clean` commands do not fall through to the user's.
    """
    listed = {inventory.checkout / path / "bin" / "python": places.get(path) for path in inventory.venvs}
    spare = spare_venv(outside)
    for python in await to_thread.run_sync(interpreters_to_activate, inventory, venvs.prefix, venvs.env):
        if await anyio.Path(spare).exists() or await venvs.make(python, spare, outside):
            inside = listed.get(python) or spare
            return str(inside) if await to_thread.run_sync(is_thin, inside) else str(spare)
    return None

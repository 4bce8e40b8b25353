"""Installs an inventory's dependencies and files in a worktree. What exists is kept, so it is safe to repeat."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.files import printable, real_path
from piewfd.workspaces.dependencies.copies import Copier, discard_draft
from piewfd.workspaces.dependencies.environment import fallback_venv
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.venvs import ThinVenvs, interpreters_to_activate, is_thin, provide_tools


@dataclass(frozen=True)
class Provided:
    """What was installed in a worktree."""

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
    """Give the worktree at `root` its own `node_modules`, ignored files and thin venvs (see `venvs`).

    `prefix` is the launch folder, relative to the root. `outside` is a folder of this worktree alone, for venvs that
    its commands cannot remove. `pycache` receives Python's bytecode, and worktrees can share it.
    """
    checkout, root = inventory.checkout, Path(await anyio.Path(root).resolve())
    warnings: list[str] = []
    await discard_draft(root)
    destinations = await to_thread.run_sync(_destinations, inventory, root, warnings)
    venvs = ThinVenvs(checkout, root, prefix, pycache, env, bwrap, warnings)

    for path, destination in destinations.items():
        if not await to_thread.run_sync(_is_needed, checkout / path, destination):
            continue
        copier = Copier(checkout, root, checkout / path, destination, bwrap, warnings)
        if path in inventory.venvs:
            await venvs.make(checkout / path / "bin" / "python", destination, root)
        elif path in inventory.node_modules:
            await copier.copy_node_modules(env)
        else:
            await copier.copy_included(env)

    paths = await to_thread.run_sync(_present, root, list(destinations.values()))
    active = await _choose_venv(inventory, destinations, venvs, outside)
    await provide_tools(venvs, outside)
    return Provided(paths, active, list(dict.fromkeys(map(printable, warnings))))


def _destinations(inventory: Inventory, root: Path, warnings: list[str]) -> dict[str, Path]:
    """Map each path of the inventory to its real place in the worktree, in the order in which to make them."""
    # Links and venvs come last, because they depend on what else the worktree has.
    files = sorted(inventory.files, key=lambda path: (inventory.checkout / path).is_symlink())
    destinations = {}
    for path in (*inventory.node_modules, *files, *inventory.venvs):
        parent = real_path((root / path).parent)
        nearest = next(folder for folder in (parent, *parent.parents) if os.path.lexists(folder))
        if parent.is_relative_to(root) and nearest.is_dir():
            destinations[path] = parent / Path(path).name
        else:
            warnings.append(f"{path} was left out of the worktree, where its folder is a file or a link to elsewhere.")
    return destinations


def _is_needed(source: Path, destination: Path) -> bool:
    """Tell whether the worktree lacks a path that the checkout still has. The inventory may be old."""
    return os.path.lexists(source) and not os.path.lexists(destination)


def _present(root: Path, destinations: list[Path]) -> list[str]:
    return sorted(str(destination.relative_to(root)) for destination in destinations if os.path.lexists(destination))


async def _choose_venv(
    inventory: Inventory, destinations: dict[str, Path], venvs: ThinVenvs, outside: Path
) -> str | None:
    """Return the thin venv over the best environment that works.

    One is always made outside the worktree, so that after a `git clean` commands do not fall through to the user's.
    """
    listed = {inventory.checkout / path / "bin" / "python": destinations.get(path) for path in inventory.venvs}
    fallback = fallback_venv(outside)
    for python in await to_thread.run_sync(interpreters_to_activate, inventory, venvs.prefix, venvs.env):
        if await anyio.Path(fallback).exists() or await venvs.make(python, fallback, outside):
            inside = listed.get(python) or fallback
            return str(inside) if await to_thread.run_sync(is_thin, inside) else str(fallback)
    return None

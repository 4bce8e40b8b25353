"""A user's checkout and a worktree of it, for tests of what the worktree is given."""

import os
import shlex
import subprocess
from pathlib import Path

from piewfd.workspaces.dependencies.environment import relocate
from piewfd.workspaces.dependencies.inventory import take_inventory
from piewfd.workspaces.dependencies.provide import provide
from piewfd.workspaces.git import Git


class Project:
    def __init__(self, folder, worktree="worktree"):
        self.folder = folder
        self.checkout = folder / "checkout"
        self.store = self.checkout / ".pi" / "store"
        self.root = folder / worktree
        self.outside, self.pycache = folder / "outside", folder / "pycache"
        for each in (self.checkout, self.outside, self.pycache, folder / "home"):
            each.mkdir()
        self.env = {"PATH": os.defpath, "HOME": str(folder / "home")}
        self.in_checkout("git init -q && git config user.name Ada && git config user.email ada@example.com")

    def write(self, files):
        write(self.checkout, files)

    def commit(self, files):
        self.write(files)
        self.in_checkout("git add -A && git commit -qm change")

    def in_checkout(self, command):
        return _shell(command, self.checkout, self.env)

    def in_worktree(self, command):
        env = relocate(self.env, str(self.checkout), str(self.root), self.provided.venv, self.outside, str(self.store))
        return _shell(command, self.root, env)

    async def inventory(self, prefix=""):
        return await take_inventory(Git(str(self.checkout), self.env), prefix, self.store)

    async def open_worktree(self, prefix="", bwrap=None):
        if not self.root.exists():
            self.in_checkout(f"git clone -q . {shlex.quote(str(self.root))}")
        inventory = await self.inventory(prefix)
        self.provided = await provide(inventory, self.root, prefix, self.outside, self.pycache, self.env, bwrap)
        return self.provided


def write(folder, files):
    """Write files by name. A `Path` as the content makes a link to it."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_bytes(os.fsencode(content))
            file.chmod(0o755 if content.startswith("#!") else 0o644)


def contents(folder):
    """Return every name in a tree, with each file's bytes."""
    return {path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in folder.rglob("*")}


def _shell(command, cwd, env):
    done = subprocess.run(command, shell=True, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()

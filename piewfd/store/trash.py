"""Removes large folders without anybody having to wait: each is moved away at once, and deleted in the background."""

import uuid
from contextlib import suppress
from pathlib import Path

import anyio

from piewfd.system.concurrency import Condition
from piewfd.system.files import make_folder, remove_tree, sync_files


class Trash:
    """The store's folder of what is yet to be deleted."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "trash"
        self._is_due = True  # an earlier daemon may have left some
        self._filled = Condition()

    async def put(self, paths: list[Path]) -> None:
        """Move away those of the paths that exist, and return once that is on disk."""

        def move() -> None:
            make_folder(self._folder)
            for path in paths:
                try:
                    path.rename(self._folder / uuid.uuid4().hex)
                except OSError:  # it is gone, or on another file system
                    remove_tree(path, ignore_errors=False)
            sync_files(*{path.parent for path in paths})

        try:
            await anyio.to_thread.run_sync(move)
        finally:
            self._is_due = True
            self._filled.notify_all()

    async def keep_emptying(self) -> None:
        while True:
            await self._filled.wait_for(lambda: self._is_due)
            self._is_due = False
            for each in await anyio.to_thread.run_sync(lambda: list(self._folder.glob("*"))):
                with suppress(OSError, RecursionError):
                    await anyio.to_thread.run_sync(remove_tree, each)

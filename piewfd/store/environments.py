"""Stores the environment that each active run was launched with, so that the next daemon can recover the run."""

from collections.abc import Container, Mapping
from pathlib import Path

import anyio
import msgspec

from piewfd.system.files import make_folder, replace_file


class Environments:
    """One file for each run. It holds secrets, so it is kept in the runtime folder, while the run is active."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def save(self, run_id: str, env: Mapping[str, str]) -> None:
        def write() -> None:
            make_folder(self._folder)
            replace_file(self._folder / run_id, msgspec.json.encode(env))

        await anyio.to_thread.run_sync(write)

    async def load(self, run_id: str) -> dict[str, str] | None:
        try:
            return msgspec.json.decode(await anyio.Path(self._folder, run_id).read_bytes(), type=dict[str, str])
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    async def delete_except(self, run_ids: Container[str]) -> None:
        async for path in anyio.Path(self._folder).glob("*"):
            if path.name not in run_ids:
                await path.unlink(missing_ok=True)

    async def delete(self, run_id: str) -> None:
        await anyio.Path(self._folder, run_id).unlink(missing_ok=True)

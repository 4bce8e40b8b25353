"""Keeps the files that a rollback must take out of a worktree, and that no commit has."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from piewfd.system.files import make_folder
from piewfd.workspaces.exclusions import is_regenerated
from piewfd.workspaces.repository import Repository


class SetAsideFiles:
    """Each batch has a numbered folder in the sidecar, and a list of its paths. Methods block."""

    def __init__(self, repository: Repository) -> None:
        self._root, self._folder = repository.root, repository.sidecar.set_aside

    def put(self, paths: Iterable[str]) -> list[Path]:
        """Set aside those of the paths that exist, and return where they are now."""
        if not (found := [each for each in paths if os.path.lexists(self._root / each) and self._is_inside(each)]):
            return []
        make_folder(batch := self._folder / str(len(self._batches()) + 1))
        batch.with_suffix(".list").write_bytes(os.fsencode("\0".join(found)))
        for path in found:
            (batch / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # it went with a folder above it
                (self._root / path).rename(batch / path)
            with suppress(OSError):
                for folder in PurePosixPath(path).parents[:-1]:
                    (self._root / folder).rmdir()
        return [batch / path for path in found]

    def put_all(self) -> None:
        self.put([each.name for each in self._root.glob("*")])

    def contents(self) -> dict[str, Path]:
        """Return where the latest version of each path is kept."""
        return {path: place for path, place in self._listed() if os.path.lexists(place)}

    def irreplaceable(self) -> list[str]:
        return sorted({path for path, place in self._listed() if os.path.lexists(place) and not is_regenerated(place)})

    def take(self, places: dict[str, Path]) -> None:
        for path, place in places.items():
            target = self._root / path
            has_home = target.parent.is_dir() or target.name != ".git"
            if has_home and self._is_inside(path) and not os.path.lexists(target):
                with suppress(OSError):  # a file now stands where its folder was
                    target.parent.mkdir(parents=True, exist_ok=True)
                    place.rename(target)

    def _listed(self) -> Iterator[tuple[str, Path]]:
        for batch in self._batches():
            for path in os.fsdecode(batch.read_bytes()).split("\0"):
                yield path, batch.with_suffix("") / path

    def _batches(self) -> list[Path]:
        return sorted(self._folder.glob("*.list"), key=lambda each: int(each.stem))

    def _is_inside(self, path: str) -> bool:
        """Tell whether no link leads out of the worktree on the way there, as a sandboxed command could arrange."""
        return (self._root / path).parent.resolve() == (self._root.resolve() / path).parent

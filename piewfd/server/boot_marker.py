"""Detects whether the machine lost power or crashed while the last daemon was running.

While a daemon runs, a link in the store points to a file in its runtime folder, which holds the kernel's boot ID. The
link survives a power cut, and the file does not. Both survive if only the daemon is killed. Everything here blocks.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from piewfd.system.files import replace_file, sync_folder
from piewfd.system.linux import boot_id, sync_file_systems


class BootMarker:
    """The link and the file that record that a daemon is running in this boot."""

    def __init__(self, store: Path, runtime: Path) -> None:
        self._link, self._boot = store / "running", runtime / "boot"

    def shows_power_cut(self) -> bool:
        return self._link.is_symlink() and not (self._link.exists() and self._link.read_bytes() == boot_id())

    def set(self) -> None:
        with suppress(OSError):  # A daemon has to start on a full disk, so that runs can be deleted.
            replace_file(self._boot, boot_id())
            if self._link.resolve() != self._boot.resolve():
                temporary = self._link.with_suffix(".tmp")
                temporary.unlink(missing_ok=True)
                temporary.symlink_to(self._boot)
                temporary.replace(self._link)
                sync_folder(self._link.parent)

    def clear(self, folders_in_use: Iterable[Path | str]) -> None:
        """Record a clean shutdown, after syncing the file systems of `folders_in_use`."""
        with suppress(OSError):
            sync_file_systems(*folders_in_use)
            self._link.unlink()

"""Folders that are made once for all the checkouts and test processes of this user."""

import fcntl
import os
import shutil
from pathlib import Path


def cached(name, make):
    """Return the folder with this name, which `make(folder)` creates if no earlier call has finished doing so."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "piewf-tests")
    folder = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (whole := folder / "whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            whole.touch()
    return folder

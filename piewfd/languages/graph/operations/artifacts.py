"""Keeps the files that a stage changed with its run. They are read, encoded and stored one at a time, in a thread."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio
from wcmatch import glob

from piewf_protocol.events import ArtifactsKept
from piewfd.languages.graph.operations.traces import is_fresh
from piewfd.operations.job import Job

_ARTIFACT_BYTES = 10 * 1024 * 1024
_ARTIFACTS = 100
_UNSEARCHED = ["**/.git/**", "**/node_modules/**", "**/.venv/**"]


async def keep_artifacts(job: Job, patterns: list[str], since: int) -> None:
    found = await anyio.to_thread.run_sync(lambda: list(islice(_changed(job.cwd, patterns, since), _ARTIFACTS + 1)))
    files = {}
    for name, path in found[:_ARTIFACTS]:
        if (content := await anyio.to_thread.run_sync(_encoded, path)) is not None:
            files[name] = await job.site.journal.keep_value(content)
    if len(files) < len(found):
        job.site.warn(f"Not all the artifacts of {job.subject} are kept: a stage may have 100, of up to 10 MB each.")
    if files:
        job.site.journal.append(ArtifactsKept(scope=job.operation.request.scope, files=files, path=job.path))


def _changed(folder: str, patterns: list[str], since: int) -> Iterator[tuple[str, Path]]:
    flags, root = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.MATCHBASE, os.path.realpath(folder)
    for name in glob.iglob(patterns, flags=flags, root_dir=root, exclude=_UNSEARCHED):
        with suppress(OSError):
            if (path := Path(root, name).resolve()).is_relative_to(root) and is_fresh(path, since):
                yield os.fsencode(path.relative_to(root)).decode(errors="replace"), path


def _encoded(path: Path) -> str | None:
    with suppress(OSError):
        if path.stat().st_size <= _ARTIFACT_BYTES:
            return base64.b64encode(path.read_bytes()).decode()
    return None

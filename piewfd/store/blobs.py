"""Stores large values as files beside a run's log, named by their SHA-256, so that equal values are stored once."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewfd.store.layout import BLOBS
from piewfd.system.files import make_folder, replace_file, sync_folder

INLINE_LIMIT = 4096


def pack(json: bytes, blobs: dict[str, bytes], inline_limit: int = INLINE_LIMIT) -> Payload:
    """Return a payload that holds `json` inline or names a blob. A blob is added to `blobs` for the caller to write."""
    if len(json) <= inline_limit:
        return Payload(value=msgspec.Raw(json))
    name = hashlib.sha256(json).hexdigest()
    blobs[name] = json
    return Payload(blob=name, size=len(json))


def write(directory: Path, blobs: Mapping[str, bytes]) -> None:
    """Write the blobs that the run's directory lacks, and sync them to disk."""
    folder = directory / BLOBS
    new = [name for name in blobs if not (folder / name).exists()]
    if new:
        make_folder(folder)
        for name in new:
            replace_file(folder / name, blobs[name], durable=True)
        sync_folder(folder)


async def fetch(directory: Path, payload: Payload) -> bytes:
    """Read a payload's JSON without blocking the event loop."""
    return await anyio.to_thread.run_sync(read, directory, payload) if payload.blob else read(directory, payload)


def read(directory: Path, payload: Payload) -> bytes:
    """Return a payload's JSON. A blob is read from disk, and checked against its hash."""
    if payload.blob is None:
        return msgspec.json.encode(payload.value)
    path = directory / BLOBS / payload.blob
    try:
        json = path.read_bytes()
    except OSError as error:
        raise WorkflowError(Code.RUN_DAMAGED, f"{path}: {error.strerror}. Restore it from a backup.") from None
    if hashlib.sha256(json).hexdigest() != payload.blob:
        raise WorkflowError(Code.RUN_DAMAGED, f"{path} does not match its hash. Restore it from a backup.")
    return json

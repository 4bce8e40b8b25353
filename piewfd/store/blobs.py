"""Large values, kept beside the log under their SHA-256. Equal values are stored once."""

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
    """Make the payload for `json`. If it needs a blob, that is added to `blobs` for the caller to write."""
    if len(json) <= inline_limit:
        return Payload(value=msgspec.Raw(json))
    name = hashlib.sha256(json).hexdigest()
    blobs[name] = json
    return Payload(blob=name, size=len(json))


def write(directory: Path, blobs: Mapping[str, bytes]) -> None:
    folder = directory / BLOBS
    new = [name for name in blobs if not (folder / name).exists()]
    if new:
        make_folder(folder)
        for name in new:
            replace_file(folder / name, blobs[name], durable=True)
        sync_folder(folder)


async def fetch(directory: Path, payload: Payload) -> bytes:
    return await anyio.to_thread.run_sync(read, directory, payload) if payload.blob else read(directory, payload)


def read(directory: Path, payload: Payload) -> bytes:
    if payload.blob is None:
        return msgspec.json.encode(payload.value)
    path = directory / BLOBS / payload.blob
    try:
        json = path.read_bytes()
    except OSError as error:
        raise WorkflowError(Code.RUN_DAMAGED, f"{path}: {error.strerror}. Restore it from a backup.") from None
    if hashlib.sha256(json).hexdigest() != payload.blob:
        raise WorkflowError(Code.RUN_DAMAGED, f"{path} is not what was stored. Restore it from a backup.")
    return json

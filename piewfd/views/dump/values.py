"""Read the log's payloads, and turn them into a dump's files."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import Payload, RunCreated
from piewf_protocol.graph import CompiledGraph
from piewfd.views.files import Unpack, pretty

_MAX_INLINE_BYTES = 100 * 1024


class File(NamedTuple):
    path: str
    """The path relative to the dump's folder."""
    content: bytes


def json_file(path: str, value: object) -> File:
    return File(path, pretty(msgspec.json.encode(value)))


class Values:
    """A reader of payloads, which remembers the large ones that the dump must include as blobs."""

    def __init__(self, unpack: Unpack) -> None:
        self.unpack = unpack
        self._blobs: dict[str, Payload] = {}

    def json(self, payload: Payload) -> Json:
        return msgspec.json.decode(self.unpack(payload))

    def text(self, payload: Payload) -> bytes:
        """Return a string payload as it is, and any other as indented JSON."""
        json = self.unpack(payload)
        return msgspec.json.decode(json, type=str).encode() if json.startswith(b'"') else pretty(json)

    def compiled_graph(self, created: RunCreated) -> CompiledGraph | None:
        return msgspec.json.decode(self.unpack(created.compiled), type=CompiledGraph) if created.compiled else None

    def for_checkpoint(self, table: dict[str, Payload]) -> dict[str, msgspec.Raw]:
        """Return the values for a checkpoint. A large one becomes a `blob://` reference, so that it is not repeated."""
        return {key: msgspec.Raw(self._inline_or_refer(payload)) for key, payload in table.items()}

    def blob_files(self) -> Iterator[File]:
        return (File(f"blobs/{name}", self.unpack(payload)) for name, payload in self._blobs.items())

    def _inline_or_refer(self, payload: Payload) -> bytes:
        if payload.blob is None or (payload.size or 0) <= _MAX_INLINE_BYTES:
            return self.unpack(payload)
        self._blobs[payload.blob] = payload
        return msgspec.json.encode(f"blob://sha256/{payload.blob}")

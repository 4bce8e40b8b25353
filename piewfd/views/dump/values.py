"""What the log's payloads hold, and how a dump's files are made of that."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import Payload
from piewfd.views.files import Unpack, pretty

_QUOTED_BYTES = 100 * 1024


class File(NamedTuple):
    path: str
    """From the top of the dump."""
    content: bytes


def json_file(path: str, value: object) -> File:
    return File(path, pretty(msgspec.json.encode(value)))


class Values:
    def __init__(self, unpack: Unpack) -> None:
        self.unpack = unpack
        self._referred: dict[str, Payload] = {}

    def json(self, payload: Payload) -> Json:
        return msgspec.json.decode(self.unpack(payload))

    def text(self, payload: Payload) -> bytes:
        """A string as it is, and anything else as JSON."""
        json = self.unpack(payload)
        return msgspec.json.decode(json, type=str).encode() if json.startswith(b'"') else pretty(json)

    def quoted(self, table: dict[str, Payload]) -> dict[str, msgspec.Raw]:
        """For checkpoints, which would repeat a large value many times, and so only refer to it."""
        return {key: msgspec.Raw(self._quoted(payload)) for key, payload in table.items()}

    def referred_to(self) -> Iterator[File]:
        return (File(f"blobs/{name}", self.unpack(payload)) for name, payload in self._referred.items())

    def _quoted(self, payload: Payload) -> bytes:
        if payload.blob is None or (payload.size or 0) <= _QUOTED_BYTES:
            return self.unpack(payload)
        self._referred[payload.blob] = payload
        return msgspec.json.encode(f"blob://sha256/{payload.blob}")

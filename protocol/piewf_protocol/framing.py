"""One JSON text per line, on every socket and pipe. Bytes in, frames out: the caller does the I/O."""

import msgspec

FRAME_LIMIT = 64 * 1024 * 1024
"""Room for a script and a largest value together, even when JSON escapes most of their characters."""

_encode = msgspec.json.Encoder().encode


def frame(message: object) -> bytes:
    return _encode(message) + b"\n"


class Oversized:
    """Stands for a line that passed the limit. Its bytes are dropped as they arrive."""


class Splitter:
    """Cuts a stream into lines in linear time, and never holds more than `limit` bytes."""

    def __init__(self, limit: int = FRAME_LIMIT) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """The lines that `data` completes, without blank ones. A long one is reported as soon as it is known."""
        frames: list[bytes | Oversized] = []
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if not self._skipping:
                self._partial += piece
                if len(self._partial) > self._limit:
                    frames.append(Oversized())
                    self._partial.clear()
                    self._skipping = True
            if number < len(pieces):
                if self._partial and not self._partial.isspace():
                    frames.append(bytes(self._partial))
                self._partial.clear()
                self._skipping = False
        return frames

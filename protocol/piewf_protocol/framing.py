"""Newline-delimited JSON, which every socket and pipe uses. The caller does the I/O."""

import msgspec

FRAME_LIMIT = 64 * 1024 * 1024
"""The longest line. It fits a script and the largest value, even when JSON escapes most of their characters."""

_encode = msgspec.json.Encoder().encode


def frame(message: object) -> bytes:
    """Encode a message as one line of JSON."""
    return _encode(message) + b"\n"


class Oversized:
    """A placeholder for a line that exceeded the limit. Its bytes are dropped as they arrive."""


class Splitter:
    """A splitter of a byte stream into lines, which takes linear time and never holds more than `limit` bytes."""

    def __init__(self, limit: int = FRAME_LIMIT) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """Return the non-blank lines that `data` completes. An oversized line is reported before it ends."""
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

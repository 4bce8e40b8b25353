"""Sends and receives newline-delimited JSON over a byte stream."""

from collections import deque

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from piewf_protocol.framing import FRAME_LIMIT, Oversized, Splitter

PEER_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


class Channel:
    """A line connection for one receiving task and any number of senders. A closed peer raises `PEER_GONE`."""

    def __init__(self, incoming: ByteReceiveStream, outgoing: ByteSendStream, limit: int = FRAME_LIMIT) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._splitter = Splitter(limit)
        self._frames: deque[bytes | Oversized] = deque()
        self._sending = anyio.Lock(fast_acquire=True)

    async def receive(self) -> bytes | Oversized:
        """Return the next line, or `Oversized` for one that exceeds the limit."""
        while not self._frames:
            self._frames.extend(self._splitter.feed(await self._incoming.receive(256 * 1024)))
        return self._frames.popleft()

    def unterminated(self) -> bytes | None:
        """Return the peer's last line if it has no newline. Call this once the peer has finished sending."""
        return next((line for line in self._splitter.feed(b"\n") if isinstance(line, bytes)), None)

    async def send(self, frames: bytes) -> None:
        """Send complete lines. Cancelling may leave half a line, so cancel only to abandon the channel."""
        async with self._sending:
            await self._outgoing.send(frames)

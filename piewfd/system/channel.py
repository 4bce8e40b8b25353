"""Lines of JSON over a byte stream."""

from collections import deque

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from piewf_protocol.framing import FRAME_LIMIT, Oversized, Splitter

PEER_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


class Channel:
    """One task may receive, and any number may send. Both raise one of `PEER_GONE` when the other side is."""

    def __init__(self, incoming: ByteReceiveStream, outgoing: ByteSendStream, limit: int = FRAME_LIMIT) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._splitter = Splitter(limit)
        self._frames: deque[bytes | Oversized] = deque()
        self._sending = anyio.Lock(fast_acquire=True)

    async def receive(self) -> bytes | Oversized:
        while not self._frames:
            self._frames.extend(self._splitter.feed(await self._incoming.receive(256 * 1024)))
        return self._frames.popleft()

    def unterminated(self) -> bytes | None:
        """Once the other side has finished: its last line, if it left off the newline."""
        return next((line for line in self._splitter.feed(b"\n") if isinstance(line, bytes)), None)

    async def send(self, frames: bytes) -> None:
        """A send that is cancelled may leave half a line, so cancel one only to abandon the channel."""
        async with self._sending:
            await self._outgoing.send(frames)

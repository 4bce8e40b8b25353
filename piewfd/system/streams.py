"""Talks to other processes: newline-delimited JSON over a byte stream, and a pipe that is written without blocking."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import ByteStream

from piewf_protocol.framing import FRAME_LIMIT, Oversized, Splitter

PEER_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


class Channel:
    """A line connection for one receiving task and any number of senders. A closed peer raises `PEER_GONE`."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._splitter = Splitter(FRAME_LIMIT)
        self._frames: deque[bytes | Oversized] = deque()
        self._sending = anyio.Lock(fast_acquire=True)

    async def receive(self) -> bytes | Oversized:
        """Return the next line, or `Oversized` for one that exceeds the limit."""
        while not self._frames:
            self._frames.extend(self._splitter.feed(await self._stream.receive(256 * 1024)))
        return self._frames.popleft()

    def unterminated(self) -> bytes | None:
        """Return the peer's last line if it has no newline. Call this once the peer has finished sending."""
        return next((line for line in self._splitter.feed(b"\n") if isinstance(line, bytes)), None)

    async def send(self, frames: bytes) -> None:
        """Send complete lines. Cancelling may leave half a line, so cancel only to abandon the channel."""
        async with self._sending:
            await self._stream.send(frames)


@asynccontextmanager
async def open_pipe() -> AsyncIterator[tuple[int, asyncio.WriteTransport]]:
    """Yield a pipe's read end, for a child's input, and a writer that buffers whatever the pipe does not take at once.

    The read end stays open here too, so a write never fails because the child has exited.
    """
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb") as file:
        writer, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, file)
        try:
            yield read_end, writer
        finally:
            writer.abort()

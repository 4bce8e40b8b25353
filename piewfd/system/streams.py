"""Talks to other processes: newline-delimited JSON over a byte stream, and a pipe that is written without blocking."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from piewf_protocol.framing import FRAME_LIMIT, Oversized, Splitter
from piewfd.system.concurrency import Condition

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


class PipeWriter:
    """A buffered pipe writer. Data is written at once if it fits, and otherwise by the `flush_until_closed` task."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._unsent = bytearray()
        self._backlog = Condition()

    @contextmanager
    def open_pipe(self, until: AsyncExitStack) -> Iterator[int]:
        """Create the pipe, and yield its read end for starting the child. The write end closes with `until`."""
        read_end, self._pipe = os.pipe()
        until.callback(self._close, self._pipe)
        os.set_blocking(self._pipe, False)
        try:
            yield read_end
        finally:
            os.close(read_end)

    def write(self, data: bytes) -> None:
        """Write as much of `data` as the pipe takes now, and buffer the rest."""
        has_backlog = bool(self._unsent)
        self._unsent += data
        if not has_backlog:
            self._flush()
        if self._unsent:
            self._backlog.notify_all()

    async def flush_until_closed(self) -> None:
        """Write buffered data whenever the pipe has room, until the pipe is closed."""
        while self._pipe is not None:
            await self._backlog.wait_for(lambda: self._unsent)
            await anyio.wait_writable(self._pipe)
            self._flush()

    def _flush(self) -> None:
        try:
            if self._pipe is not None:
                del self._unsent[: os.write(self._pipe, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # The task that reads from the child will notice that it has exited.
            self._unsent.clear()

    def _close(self, pipe: int) -> None:
        self._pipe = None
        os.close(pipe)

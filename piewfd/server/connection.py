"""Serves JSON-RPC 2.0 on a connection. Requests run concurrently, and bad input gets an error response."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from difflib import get_close_matches

import anyio
import msgspec
import structlog
from anyio.abc import SocketAttribute, SocketListener, SocketStream

from piewf_protocol import jsonrpc
from piewf_protocol.base import Json
from piewf_protocol.errors import INTERNAL_FAULT, Code, Failure, WorkflowError
from piewf_protocol.framing import FRAME_LIMIT, Oversized, frame
from piewf_protocol.jsonrpc import Error, Request, Response
from piewf_protocol.methods import METHODS, Method
from piewfd.server.peer import Peer
from piewfd.system.linux import peer_credentials, peer_has_closed
from piewfd.system.streams import PEER_GONE, Channel

Handler = Callable[[Method[Json], Peer], Awaitable[object]]

_MAX_OPEN_REQUESTS = 1024  # Reading pauses at this many, which bounds a connection's memory.
_MAX_CONNECTIONS = 4096  # This leaves most of the daemon's descriptors to its runs.
_FIRST_REQUEST_SECONDS = 1
_NO_PARAMS = (msgspec.Raw(b"[]"), msgspec.Raw(b"null"))

log = structlog.get_logger()


async def accept(listener: SocketListener, handler: Handler) -> None:
    """Serve each connection to the socket until cancelled, and reject those beyond the limit."""
    connections = anyio.Semaphore(_MAX_CONNECTIONS, fast_acquire=True)

    async def handle(stream: SocketStream) -> None:
        if not connections.value:
            return await _reject_connection(stream)
        async with connections:
            return await serve(stream, handler)

    async with listener, anyio.create_task_group() as tasks:
        while True:
            try:
                tasks.start_soon(handle, await listener.accept())
            except anyio.BrokenResourceError as error:  # No descriptor is free. The backlog is served as others leave.
                log.error("cannot accept a connection", cause=str(error.__cause__))
                await anyio.sleep(1)


async def _reject_connection(stream: SocketStream) -> None:
    message = f"The daemon has {_MAX_CONNECTIONS:,} connections. Close some: one can carry many requests."
    async with stream:
        with suppress(*PEER_GONE):
            with anyio.move_on_after(_FIRST_REQUEST_SECONDS):  # A client whose first write fails reads nothing.
                await stream.receive()
            await stream.send(frame(_error_response(None, jsonrpc.INVALID_REQUEST, message, Code.RPC_LIMIT_EXCEEDED)))


async def serve(stream: SocketStream, handler: Handler) -> None:
    """Serve a connection until it closes. A connection from another user is closed at once."""
    async with stream:
        socket = stream.extra(SocketAttribute.raw_socket)
        caller = peer_credentials(socket)
        if caller.uid != os.getuid():
            log.warning("refused another user's connection", uid=caller.uid)
            return
        await _Connection(Channel(stream), caller.pid, handler).serve(lambda: peer_has_closed(socket))


class _Connection:
    def __init__(self, channel: Channel, pid: int, handler: Handler) -> None:
        self._channel = channel
        self._peer = Peer(channel, pid)
        self._handler = handler
        self._request_slots = anyio.Semaphore(_MAX_OPEN_REQUESTS, fast_acquire=True)

    async def serve(self, has_closed: Callable[[], bool]) -> None:
        async with anyio.create_task_group() as requests:
            with suppress(*PEER_GONE):
                while True:
                    line = await self._channel.receive()
                    await self._request_slots.acquire()
                    requests.start_soon(self._reply_to, line)
            if last := self._channel.unterminated():
                await self._request_slots.acquire()
                requests.start_soon(self._reply_to, last)
            # A client such as `socat` stops sending and still reads. Nothing signals its final close.
            while self._request_slots.value < _MAX_OPEN_REQUESTS and not has_closed():  # noqa: ASYNC110
                await anyio.sleep(0.1)
            self._peer.disconnect()

    async def _reply_to(self, line: bytes | Oversized) -> None:
        try:
            reply = frame(answer) if (answer := await self._handle_line(line)) else None
        except Exception:
            log.exception("a request hit a fault in the daemon")
            reply = frame(Response("2.0", None, error=Error.of(INTERNAL_FAULT)))
        if reply:
            with suppress(*PEER_GONE):
                await self._channel.send(reply)
        self._request_slots.release()

    async def _handle_line(self, line: bytes | Oversized) -> Response | list[Response] | None:
        if isinstance(line, Oversized):
            message = f"A request is limited to {FRAME_LIMIT >> 20} MB. Pass large data as a file's path."
            return _error_response(None, jsonrpc.INVALID_REQUEST, message, Code.RPC_LIMIT_EXCEEDED)
        try:
            text = msgspec.json.decode(line, type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            return _error_response(None, jsonrpc.PARSE_ERROR, f"Send one JSON text on each line ({error}).")
        if not line.lstrip().startswith(b"["):
            return await self._handle_request(text)
        calls = msgspec.json.decode(text, type=list[msgspec.Raw])
        if not 0 < len(calls) <= _MAX_OPEN_REQUESTS:
            return _error_response(None, jsonrpc.INVALID_REQUEST, f"A batch holds 1 to {_MAX_OPEN_REQUESTS} requests.")
        responses: list[Response | None] = [None] * len(calls)

        async def answer(index: int) -> None:
            responses[index] = await self._handle_request(calls[index])

        async with anyio.create_task_group() as batch:
            for index in range(len(calls)):
                batch.start_soon(answer, index)
        return [response for response in responses if response]

    async def _handle_request(self, call: msgspec.Raw) -> Response | None:
        try:
            request = msgspec.json.decode(call, type=Request)
        except (ValueError, RecursionError) as error:
            shape = '{"jsonrpc": "2.0", "id": 1, "method": "…", "params": {…}}'
            return _error_response(None, jsonrpc.INVALID_REQUEST, f"A request looks like {shape}. {error}.")
        response = await self._call_method(None if request.id is msgspec.UNSET else request.id, request)
        return None if request.id is msgspec.UNSET else response

    async def _call_method(self, id: jsonrpc.Id, request: Request) -> Response | None:
        if (kind := METHODS.get(request.method)) is None:
            near = get_close_matches(request.method[:100], METHODS, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else "`rpc.discover` lists the methods."
            message = f"There is no method {request.method[:100]!r}. {hint}"
            return _error_response(id, jsonrpc.METHOD_NOT_FOUND, message, Code.UNKNOWN_METHOD)
        try:
            params = msgspec.json.decode(b"{}" if request.params in _NO_PARAMS else request.params, type=kind)
        except (ValueError, RecursionError) as error:
            message = f"Bad parameters for {request.method}: {error}. `rpc.discover` describes them."
            return _error_response(id, jsonrpc.INVALID_PARAMS, message)
        try:
            return Response("2.0", id, result=await self._handler(params, self._peer))
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):  # The client has disconnected.
            return None
        except WorkflowError as error:
            failure = error.failure
        except OSError as error:
            advice = "Free some space or fix its permissions, and try again."
            failure = Failure(
                Code.STORAGE_FAILED, f"Cannot use {error.filename or 'the store'}: {error.strerror}. {advice}"
            )
        except Exception:
            log.exception("a request hit a fault in the daemon", method=request.method)
            failure = INTERNAL_FAULT
        return Response("2.0", id, error=Error.of(failure))


def _error_response(id: jsonrpc.Id, number: int, message: str, code: Code = Code.INVALID_REQUEST) -> Response:
    return Response("2.0", id, error=Error.of(Failure(code, message), number))

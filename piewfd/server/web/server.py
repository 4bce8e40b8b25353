"""The HTTP server of the web page. It forwards an allowed set of methods to the daemon, as an ordinary client."""

import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio
import msgspec
import uvicorn
from anyio.abc import ByteStream
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from piewf_protocol import jsonrpc, methods
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.framing import Oversized, frame
from piewfd.server.web.access import Grant
from piewfd.server.web.document import document
from piewfd.system.concurrency import race
from piewfd.system.streams import PEER_GONE, Channel

Connect = Callable[[], Awaitable[ByteStream]]

_FORWARDED: dict[str, type[methods.Method[Json]]] = {
    kind.method: kind
    for kind in (
        methods.GetOverviews,
        methods.GetTimeline,
        methods.GetGraphImage,
        methods.GetArtifact,
        methods.GetDiff,
        methods.Pause,
        methods.Resume,
        methods.Stop,
        methods.Retry,
        methods.RetrySubagent,
        methods.Steer,
        methods.Respond,
        methods.Land,
        methods.Drop,
    )
}
_FORBIDDEN_ARTIFACTS = ("script", "output")
"""A script may contain the values of `env`. Output is sent as notifications, which an HTTP response cannot carry."""
_BODY_LIMIT = 8 * 1024 * 1024
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class WebServer(uvicorn.Server):
    """A uvicorn server that runs as one task of the daemon."""

    def __init__(self, grant: Grant, save_grant: Callable[[], Awaitable[None]], connect: Connect) -> None:
        """Load the page and the application. This blocks."""
        self._closing = anyio.Event()
        config = uvicorn.Config(
            _application(grant, save_grant, connect, self._closing),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        config.load()
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, since the daemon has its own."""
        yield

    async def serve_until_cancelled(self, listener: socket.socket) -> None:
        async def serve() -> None:
            with anyio.CancelScope(shield=True):  # uvicorn closes its connections only if it is asked to exit.
                await self.serve([listener])

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                await anyio.sleep_forever()
            finally:
                self._closing.set()
                self.should_exit = True


class _Call(msgspec.Struct, rename="camel"):
    method: str
    params: dict[str, Json] = {}
    cwd: str = "/"
    session_id: str | None = None
    """`cwd` and `session_id` are for retrying a subagent, which belongs to its caller's folder and session."""


def _application(
    grant: Grant, save_grant: Callable[[], Awaitable[None]], connect: Connect, closing: anyio.Event
) -> ASGIApp:
    """Build the ASGI application, which serves the page, exchanges tickets for the token, and forwards calls."""
    html, policy = document()

    async def get_page(_: Request) -> Response:
        headers = _HEADERS | {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}
        return Response(html, headers=headers, media_type="text/html")

    async def redeem_ticket(request: Request) -> Response:
        if not grant.redeem(_bearer_token(request)):
            return _error_response(401, "This address has been used, or is too old. `piewfctl ui` gives a new one.")
        await save_grant()
        return _json(200, msgspec.json.encode({"result": grant.token}))

    async def call(request: Request) -> Response:
        if not grant.accepts_token(_bearer_token(request)):
            message = "This browser has no valid token. `piewfctl ui` gives an address that lets it in."
            return _error_response(401, message)
        return await race(partial(_forward, request, grant, connect), fail_on_close)

    async def fail_on_close() -> Response:
        """Answer when the server closes. Otherwise uvicorn would wait for the call, and then log an error."""
        await closing.wait()
        return _error_response(503, "The page is being turned off.", Code.DAEMON_UNAVAILABLE)

    routes = [
        Route("/", get_page),
        Route("/token", redeem_ticket, methods=["POST"]),
        Route("/rpc", call, methods=["POST"]),
    ]
    app, hosts = Starlette(routes=routes), {f"{name}:{grant.port}" for name in ("127.0.0.1", "localhost")}

    async def same_origin_only(scope: Scope, receive: Receive, send: Send) -> None:
        """Reject a request with another Host (DNS rebinding) or another Origin (another site or port)."""
        headers = Headers(scope=scope)
        host = headers.get("host")
        is_ours = host in hosts and headers.get("origin") in (None, f"http://{host}")
        refusal = f"Only the page at http://127.0.0.1:{grant.port} may send requests."
        await (app if is_ours else _error_response(403, refusal))(scope, receive, send)

    return same_origin_only


async def _forward(request: Request, grant: Grant, connect: Connect) -> Response:
    """Send an allowed call to the daemon on a new connection, and return the daemon's response."""
    if int(request.headers.get("content-length", _BODY_LIMIT + 1)) > _BODY_LIMIT:
        return _error_response(413, f"A request needs a Content-Length of at most {_BODY_LIMIT >> 20} MB.")
    try:
        call = msgspec.json.decode(await request.body(), type=_Call)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        return _error_response(400, f'A request looks like {{"method": "…", "params": {{…}}}}. {error}.')
    if (kind := _FORWARDED.get(call.method)) is None:
        return _error_response(403, f"The page cannot call {call.method[:100]!r}. Use the socket.", Code.UNKNOWN_METHOD)
    if kind is methods.GetArtifact and call.params.get("kind") in _FORBIDDEN_ARTIFACTS:
        return _error_response(403, "The page cannot read that kind of artifact. Use the socket.")
    if "context" in kind.__struct_fields__:
        call.params["context"] = methods.Context(call.cwd, grant.env, call.session_id)
    if issubclass(kind, methods.Start):
        call.params["wait"] = False
    try:
        async with await connect() as stream:
            channel = Channel(stream)
            await channel.send(frame({"jsonrpc": "2.0", "id": 1, "method": call.method, "params": call.params}))
            answer = await channel.receive()
    except PEER_GONE:
        return _error_response(503, "The daemon is shutting down.", Code.DAEMON_UNAVAILABLE)
    if isinstance(answer, Oversized):
        message = "That is too large for the page. `piewfctl dump` writes it."
        return _error_response(502, message, Code.RPC_LIMIT_EXCEEDED)
    return _json(200, answer)


def _bearer_token(request: Request) -> str:
    """Read the Authorization header. A cookie is not used, since a browser sends it to every port of a host."""
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _error_response(status: int, message: str, code: Code = Code.INVALID_REQUEST) -> Response:
    response = jsonrpc.Response("2.0", None, error=jsonrpc.Error.of(Failure(code, message)))
    return _json(status, msgspec.json.encode(response))


def _json(status: int, body: bytes) -> Response:
    return Response(body, status, _HEADERS, "application/json")

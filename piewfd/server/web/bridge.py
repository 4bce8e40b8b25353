"""HTTP to JSON-RPC. To the daemon the page is one more client, which may call only some methods."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import msgspec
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
from piewfd.server.web.access import Grant, GrantFile
from piewfd.server.web.document import Document
from piewfd.system.channel import PEER_GONE, Channel
from piewfd.system.race import first_of

Dial = Callable[[], Awaitable[ByteStream]]

_FORWARDED: dict[str, type[methods.Method[Json]]] = {
    kind.method: kind
    for kind in (
        methods.GetGlances,
        methods.GetTimeline,
        methods.GetPicture,
        methods.GetArtifact,
        methods.GetDiff,
        methods.Pause,
        methods.Resume,
        methods.Stop,
        methods.Retry,
        methods.RetrySubagent,
        methods.Steer,
        methods.Respond,
    )
}
_WITHHELD = ("script", "output")
"""A script may hold the values of `env`, and output comes as notifications, for which a response has no room."""
_BODY_LIMIT = 8 * 1024 * 1024
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class _Call(msgspec.Struct, rename="camel"):
    method: str
    params: dict[str, Json] = {}
    cwd: str = "/"
    session_id: str | None = None
    """These two are for a subagent's retry, which belongs where its caller is."""


def application(page: Document, grant: Grant, grant_file: GrantFile, dial: Dial, closing: anyio.Event) -> ASGIApp:
    async def show(_: Request) -> Response:
        policy = {"Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'"}
        return Response(page.html, headers=_HEADERS | policy, media_type="text/html")

    async def trade(request: Request) -> Response:
        if not grant.redeem(_bearer(request)):
            return _refusal(401, "This address has been used, or is too old. `piewfctl ui` gives a new one.")
        await grant_file.keep(grant)
        return _json(200, msgspec.json.encode({"result": grant.token}))

    async def call(request: Request) -> Response:
        if not grant.admits(_bearer(request)):
            return _refusal(401, "This browser has no valid token. `piewfctl ui` gives an address that lets it in.")
        return await first_of(partial(_forward, request, grant, dial), give_up)

    async def give_up() -> Response:
        """A daemon that is shutting down may never answer, and uvicorn would wait for it and then log a fault."""
        await closing.wait()
        return _refusal(503, "The page is being turned off.", Code.DAEMON_UNAVAILABLE)

    routes = [Route("/", show), Route("/token", trade, methods=["POST"]), Route("/rpc", call, methods=["POST"])]
    return _guarded(Starlette(routes=routes), grant.port)


def _guarded(app: ASGIApp, port: int) -> ASGIApp:
    """Another name for this address is a rebinding of DNS, and another origin is another site, or another port."""
    hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        is_ours = host in hosts and headers.get("origin") in (None, f"http://{host}")
        answer = app if is_ours else _refusal(403, f"Only the page at http://127.0.0.1:{port} may ask.")
        await answer(scope, receive, send)

    return guard


async def _forward(request: Request, grant: Grant, dial: Dial) -> Response:
    if int(request.headers.get("content-length", _BODY_LIMIT + 1)) > _BODY_LIMIT:
        return _refusal(413, f"A request states its length, which is at most {_BODY_LIMIT >> 20} MB.")
    try:
        call = msgspec.json.decode(await request.body(), type=_Call)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        return _refusal(400, f'A request looks like {{"method": "…", "params": {{…}}}}. {error}.')
    if (kind := _FORWARDED.get(call.method)) is None:
        return _refusal(403, f"The page cannot call {call.method[:100]!r}. Use the socket.", Code.UNKNOWN_METHOD)
    if kind is methods.GetArtifact and call.params.get("kind") in _WITHHELD:
        return _refusal(403, "The page cannot have that. Use the socket.")
    if "context" in kind.__struct_fields__:
        call.params["context"] = methods.Context(call.cwd, grant.env, call.session_id)
    if issubclass(kind, methods.Start):
        call.params["wait"] = False
    try:
        async with await dial() as stream:
            channel = Channel(stream, stream)
            await channel.send(frame({"jsonrpc": "2.0", "id": 1, "method": call.method, "params": call.params}))
            answer = await channel.receive()
    except PEER_GONE:
        return _refusal(503, "The daemon is shutting down.", Code.DAEMON_UNAVAILABLE)
    if isinstance(answer, Oversized):
        return _refusal(502, "That is too large for the page. `piewfctl dump` writes it.", Code.RPC_LIMIT_EXCEEDED)
    return _json(200, answer)


def _bearer(request: Request) -> str:
    """Never a cookie, which a browser would send to every port of this host."""
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _refusal(status: int, message: str, code: Code = Code.INVALID_REQUEST) -> Response:
    refusal = jsonrpc.Response("2.0", None, error=jsonrpc.Error.of(Failure(code, message)))
    return _json(status, msgspec.json.encode(refusal))


def _json(status: int, body: bytes) -> Response:
    return Response(body, status, _HEADERS, "application/json")

"""A strict loopback server for one provider's API, whose replies follow the scripted model's directives.

`@hold` and `@sleep` take effect after the response has begun. `before_response` holds a request up before that.
"""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from piewfctl.demo.model import OUTPUT_LIMIT, Request, Response, Script

CHARACTERS_PER_TOKEN = 4
CONTEXT_WINDOW = 1_000_000


class Rejected(Exception):
    """The request breaks one of the API's rules."""


@dataclass
class Usage:
    input: int
    output: int = 10
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class ApiRequest(Request):
    """A request. `body` is its translation to chat completions, and `sent` is what came."""

    sent: dict = field(default_factory=dict)
    path: str = ""
    arrived: float = field(default_factory=time.monotonic)


class Handler(BaseHTTPRequestHandler):
    """Answers each POST with a refusal or a stream."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A stopped agent closes its connection.
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.respond(json.loads(data), self.path, headers)
        if isinstance(reply, Response):
            self._send(reply.status, reply.headers or {}, iter([reply.body]))
        else:
            self._send(200, {}, reply)

    def _send(self, status, headers, pieces):
        first = next(pieces)  # Not even the headers come before the response begins.
        self.send_response(status)
        kind = self.server.api.content_type if status == 200 else "application/json"
        for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self._send_chunk(first)
        for piece in pieces:
            self._send_chunk(piece)
        self._send_chunk(b"")

    def _send_chunk(self, piece):
        data = piece.encode() if isinstance(piece, str) else piece
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


class RefusingHandler(Handler):
    """Answers each POST with what `refuse` returns, for a client whose requests are not JSON."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        response = self.server.refuse(None, 0)
        self._send(response.status, {}, iter([response.body]))


class Api:
    """One provider's wire format and rules. An instance serves one server, so it may hold a cache."""

    name = ""
    """The `api` in Pi's models.json."""
    path = ""
    key = "made-up"
    env = ()
    """What the API's client needs in its environment, to reach this server and nothing else."""
    handler = Handler
    content_type = "text/event-stream"
    prices = (("input", 3), ("output", 15), ("cacheRead", 0), ("cacheWrite", 0))

    def model_of(self, sent, path):
        return sent.get("model")

    def translate(self, sent):
        """Return the `messages` and `tools` of a request as chat completions has them, or raise `Rejected`."""
        raise NotImplementedError

    def check_schema(self, schema):
        """Raise `Rejected` if the API would not take this as a tool's parameters."""

    def error(self, status, message):
        return Response(status, json.dumps({"error": {"message": message}}))

    def meter(self, request):
        """Return the usage of a request that has just arrived."""
        return Usage(tokens_in(request.body))

    def began(self, request):
        """Note that the response to a request is about to begin."""

    def stream(self, turn, usage):
        """Yield a reply in pieces, as text or bytes. The first one begins the response."""
        raise NotImplementedError


def tokens_in(value):
    return len(json.dumps(value, ensure_ascii=False)) // CHARACTERS_PER_TOKEN


def server_sent(data):
    """Encode one server-sent event, which is named after its `type` if it has one."""
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


class ApiServer(ThreadingHTTPServer):
    """Serves an `Api` inside a `with` block."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), api.handler)
        self.api = api
        self.requests = []
        self.refuse = lambda request, in_flight: None
        """May reject a request by returning a `Response`."""
        self.before_response = lambda request: None
        """May block, as a provider does until its first token."""
        self.in_flight = 0
        self._released, self._is_closed = set(), False
        self._changed = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.shutdown()
        self.server_close()

    def install(self, world, name="strict", **changes):
        """Add the models `NAME/echo` and `NAME/other`, and leave Pi no setting but the first as its default."""
        model = {"contextWindow": CONTEXT_WINDOW, "maxTokens": OUTPUT_LIMIT, "cost": dict(self.api.prices)}
        provider = {
            "baseUrl": f"http://127.0.0.1:{self.server_port}{self.api.path}",
            "api": self.api.name,
            "apiKey": self.api.key,
            "models": [{"id": each, **model} for each in ("echo", "other")],
        }
        world.env.update(self.api.env)
        provider = {key: value for key, value in (provider | changes).items() if value is not None}
        models = world.agent_folder / "models.json"
        world.write(models, {"providers": json.loads(models.read_text())["providers"] | {name: provider}})
        world.write(world.agent_folder / "settings.json", {"defaultProvider": name, "defaultModel": "echo"})

    def hold(self, name, seconds=None):
        """Block until `release(name)`, or for at most `seconds`."""
        with self._changed:
            self._changed.wait_for(lambda: name in self._released or self._is_closed, seconds)

    def release(self, name):
        with self._changed:
            self._released.add(name)
            self._changed.notify_all()

    def respond(self, sent, path, headers):
        """Return a `Response` that refuses the request, or else the pieces of its reply."""
        try:
            body = {"model": self.api.model_of(sent, path), **self.api.translate(sent)}
            for tool in body["tools"]:
                self.api.check_schema(tool["function"]["parameters"])
        except Rejected as error:
            return self.api.error(400, str(error))
        request = ApiRequest(body, headers, sent, path)
        with self._changed:
            self.requests.append(request)
            return self.refuse(request, self.in_flight) or self._reply(request, self.api.meter(request))

    def _reply(self, request, usage):
        turn = Script.parse(request.task).turn_for(request)
        with self._changed:
            self.in_flight += 1
        try:
            self.before_response(request)
            with self._changed:
                self.api.began(request)
            pieces = self.api.stream(turn, usage)
            yield next(pieces)
            self.hold(turn.hold, None if turn.hold else turn.seconds)
            yield from pieces
        finally:
            with self._changed:
                self.in_flight -= 1

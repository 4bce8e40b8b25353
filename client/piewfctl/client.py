"""The Python client. It is synchronous, and imports little, since every command pays for what it loads.

with Client() as client:
    run = client.call(Launch(name="hello", script="return 1", context=client.context()))
    print(client.call(Wait(run_id=run.run_id)).value)
"""

import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from piewf_protocol import PROTOCOL, __version__
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import frame
from piewf_protocol.jsonrpc import Incoming
from piewf_protocol.locations import Environment, passable
from piewf_protocol.methods import Context, Hello, Method, Result, Subscribe, result_type
from piewf_protocol.results import EventNotice
from piewfctl import daemon

_RECONNECTS = 20
_HEALTHY_SECONDS = 5  # a connection that lasted this long is no sign of a crash loop
_decode = msgspec.json.Decoder(Incoming).decode


class Client:
    """Starts the daemon if none runs, and rides out its restarts where asking twice is safe."""

    def __init__(self, env: Environment | None = None, *, autostart: bool = True) -> None:
        self._env = os.environ if env is None else env
        self._autostart = autostart
        self.extensions: list[str] = []
        """For each `context`."""
        self._connection: _Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def context(self, cwd: Path | None = None, *, trusted: bool | None = None, model: str | None = None) -> Context:
        cwd, env = cwd or Path.cwd(), passable(self._env)
        return Context(cwd=str(cwd), env=env, trusted=trusted, model=model, extensions=self.extensions)

    def call(self, request: Method[Result]) -> Result:
        """Raises `WorkflowError` for an error response."""
        if hasattr(request, "idempotency_key") and request.idempotency_key is None:
            request = msgspec.structs.replace(request, idempotency_key=os.urandom(16).hex())
        *_, answer = self._exchange(lambda: request)
        return msgspec.json.decode(answer.result, type=result_type(type(request)))

    def events(self, run_id: str, *, after: int = 0, follow: bool = False) -> Iterator[bytes]:
        """Each event's JSON, once and in order. `piewf_protocol.events.Event` decodes it."""

        def from_where_we_are() -> Subscribe:
            return Subscribe(run_id=run_id, after=after, follow=follow)

        for message in self._exchange(from_where_we_are):
            if message.method == "event":
                after += 1
                yield bytes(msgspec.json.decode(message.params, type=EventNotice).event)

    def converse(self, request: Callable[[], Method[Result]], hear: Callable[[Incoming], None]) -> Result:
        """Like `call`, for a method that sends notifications before its answer."""
        for message in self._exchange(request):
            if message.method:
                hear(message)
        return msgspec.json.decode(message.result, type=result_type(type(request())))

    def _exchange(self, request: Callable[[], Method[Result]]) -> Iterator[Incoming]:
        """Notifications, and then the response. A request is made afresh for each connection."""
        hangups = 0
        while hangups < _RECONNECTS:
            began = time.monotonic()
            # Taken for the while, so that an exchange that is given up leaves no answer for the next to find.
            connection, self._connection = self._connection, None
            try:
                connection = connection or self._connect()
                yield from connection.exchange(request())
            except ConnectionError:
                hangups = hangups + 1 if time.monotonic() - began < _HEALTHY_SECONDS else 0
            else:
                connection, self._connection = self._connection, connection
                return
            finally:
                if connection:
                    connection.close()
        raise WorkflowError(
            Code.DAEMON_UNAVAILABLE, "The daemon keeps hanging up. See its journal, or daemon.log in PIEWF_HOME."
        )

    def _connect(self) -> "_Connection":
        dialled = daemon.dial_or_start(self._env) if self._autostart else daemon.dial(self._env)
        if dialled is None:
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, "No daemon is running. `piewfctl daemon start` starts one.")
        return _Connection(dialled)


class _Connection:
    def __init__(self, dialled: socket.socket) -> None:
        self._socket = dialled
        self._lines = dialled.makefile("rb")
        self._greeted = False

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def exchange(self, request: Method[Result]) -> Iterator[Incoming]:
        if not self._greeted:
            self._greeted = True
            list(self.exchange(Hello(protocol=PROTOCOL, version=__version__)))
        self._socket.sendall(frame({"jsonrpc": "2.0", "id": 1, "method": request.method, "params": request}))
        while (line := self._lines.readline()).endswith(b"\n"):
            message = _decode(line)
            if message.error:
                raise WorkflowError.of(message.error.data)
            yield message
            if message.method is None:
                return
        raise ConnectionResetError

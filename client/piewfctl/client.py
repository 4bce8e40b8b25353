"""The Python client. It is synchronous and imports little, to keep every command's start-up short.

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
from piewf_protocol.locations import Environment, encodable_variables
from piewf_protocol.methods import Context, Hello, Method, Result, Subscribe, result_type
from piewf_protocol.results import EventNotice
from piewfctl import daemon

_MAX_DISCONNECTS = 20
_HEALTHY_SECONDS = 5  # A connection that lasted this long resets the count of disconnects.
_decode = msgspec.json.Decoder(Incoming).decode


class Client:
    """A connection to the daemon. It starts the daemon if none runs, and resends a request after a restart."""

    def __init__(self, env: Environment | None = None, *, autostart: bool = True) -> None:
        self._env = os.environ if env is None else env
        self.autostart = autostart
        self.extensions: list[str] = []
        """The extensions to load, which `context` adds to each request."""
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
        """Build a request's `context` parameter: the caller's folder, environment, trust decision and model."""
        cwd, env = cwd or Path.cwd(), encodable_variables(self._env)
        return Context(cwd=str(cwd), env=env, trusted=trusted, model=model, extensions=self.extensions)

    def call(self, request: Method[Result]) -> Result:
        """Send a request and return its result. An error response is raised as `WorkflowError`."""
        if hasattr(request, "idempotency_key") and request.idempotency_key is None:
            request = msgspec.structs.replace(request, idempotency_key=os.urandom(16).hex())
        *_, response = self._exchange(lambda: request)
        return _result_of(request, response)

    def events(self, run_id: str, *, after: int = 0, follow: bool = False) -> Iterator[bytes]:
        """Yield the JSON of each of a run's events, once and in order. `piewf_protocol.events.Event` decodes it."""

        def subscription() -> Subscribe:
            return Subscribe(run_id=run_id, after=after, follow=follow)

        for message in self._exchange(subscription):
            if message.method == "event":
                after += 1
                yield bytes(msgspec.json.decode(message.params, type=EventNotice).event)

    def call_with_notifications(
        self, request: Callable[[], Method[Result]], on_notification: Callable[[Incoming], None]
    ) -> Result:
        """Send a request like `call`, and pass each notification before the response to `on_notification`."""
        for message in self._exchange(request):
            if message.method:
                on_notification(message)
        return _result_of(request(), message)

    def _exchange(self, request: Callable[[], Method[Result]]) -> Iterator[Incoming]:
        """Yield the notifications and then the response. `request` is called again after each reconnection."""
        disconnects = 0
        while disconnects < _MAX_DISCONNECTS:
            started_at = time.monotonic()
            # Take the connection while it is in use, so an abandoned exchange leaves no response for the next one.
            connection, self._connection = self._connection, None
            try:
                connection = connection or self._connect()
                yield from connection.exchange(request())
            except ConnectionError:
                disconnects = disconnects + 1 if time.monotonic() - started_at < _HEALTHY_SECONDS else 0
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
        connected = daemon.connect_or_start(self._env) if self.autostart else daemon.connect_if_running(self._env)
        if connected is None:
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, "No daemon is running. `piewfctl daemon start` starts one.")
        return _Connection(connected)


def _result_of(request: Method[Result], response: Incoming) -> Result:
    try:
        return msgspec.json.decode(response.result, type=result_type(type(request)))
    except msgspec.ValidationError as error:
        raise WorkflowError(
            Code.VERSION_MISMATCH,
            f"The daemon's answer is from another version of piewfd ({error}). Run `piewfctl daemon stop`. "
            "The next command starts a new daemon, and runs carry on.",
        ) from None


class _Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._lines = connected.makefile("rb")
        self._sent_hello = False

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def exchange(self, request: Method[Result]) -> Iterator[Incoming]:
        if not self._sent_hello:
            self._sent_hello = True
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

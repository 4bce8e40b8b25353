"""TLS with client certificates in front of a server on loopback. One self-signed certificate serves both ends."""

import ssl
import subprocess
from contextlib import suppress

import anyio
from anyio.abc import SocketAttribute
from anyio.from_thread import start_blocking_portal
from anyio.streams.tls import TLSListener

_REQUEST = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
)


def make_certificate(folder):
    """Gives the paths of a new certificate and its key."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    folder.mkdir()
    subprocess.run([*_REQUEST.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class TlsProxy:
    def __init__(self, folder, behind):
        (self.certificate, self.key), self._port = make_certificate(folder), int(behind.split(":")[1])

    def __enter__(self):
        self._thread = start_blocking_portal()
        self._serving, self.address = self._thread.__enter__().start_task(self._serve)
        return self

    def __exit__(self, *failure):
        self._serving.cancel()
        self._thread.__exit__(*failure)

    async def _serve(self, *, task_status):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.certificate)
        context.load_cert_chain(self.certificate, self.key)
        context.set_alpn_protocols(["h2"])
        context.verify_mode = ssl.CERT_REQUIRED
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            task_status.started(f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}")
            await TLSListener(listener, context, standard_compatible=False).serve(self._join)

    async def _join(self, client):
        async def copy(source, sink):
            with suppress(anyio.BrokenResourceError, OSError):
                async for chunk in source:
                    await sink.send(chunk)
            both.cancel_scope.cancel()

        async with (
            client,
            await anyio.connect_tcp("127.0.0.1", self._port) as server,
            anyio.create_task_group() as both,
        ):
            both.start_soon(copy, client, server)
            both.start_soon(copy, server, client)

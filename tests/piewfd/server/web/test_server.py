import socket

import anyio
from anyio.abc import UNIXSocketStream

from piewfd.server.web.access import Grant
from piewfd.server.web.server import WebServer


async def test_a_request_that_the_daemon_will_never_answer_is_refused_as_the_server_stops(caplog):
    near, far = [await UNIXSocketStream.from_socket(end) for end in socket.socketpair()]

    async def dial():
        return near

    with socket.create_server(("127.0.0.1", 0)) as listener:
        grant = Grant(listener.getsockname()[1], {})
        body = '{"method": "trajectory.runs"}'
        headers = f"Host: 127.0.0.1:{grant.port}\r\nAuthorization: Bearer {grant.token}\r\nContent-Length: {len(body)}"
        async with far, await anyio.connect_tcp("127.0.0.1", grant.port) as browser:
            await browser.send(f"POST /rpc HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(WebServer(grant, anyio.lowlevel.checkpoint, dial).serve_until_cancelled, listener)
                assert b"trajectory.runs" in await far.receive()
                tasks.cancel_scope.cancel()

            assert (await browser.receive()).startswith(b"HTTP/1.1 503")
    assert not caplog.records

"""Who the page's server answers."""

import json
import socket
import stat
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from piewf_protocol import locations
from tests.support.browser import address
from tests.support.world import until


def post(port, path, body, **headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def enter(url):
    port, activity_input = urlsplit(url).port, url.rpartition("=")[2]
    return port, {
        "Authorization": f"Bearer {post(port, '/token', {}, Authorization=f'Bearer {activity_input}')[1]['result']}"
    }


def listeners(world):
    return [tuple(each.laddr) for each in world.daemon.net_connections("inet") if each.status == "LISTEN"]


@pytest.mark.cold
def test_it_is_off_until_asked_for_and_answers_only_its_own_page(world):
    run = world.launch('await checkpoint({ name: "go", prompt: "Go?", context: {} })')
    world.reaches(run, "awaiting_input")
    assert listeners(world) == []
    url = address(world, env={**world.env, "API_KEY": "of-the-page"})
    port, token = enter(url)
    assert listeners(world) == [("127.0.0.1", port)]

    approve = {"method": "respond", "params": {"runId": run, "name": "go", "approved": True}}
    activity_input = {"Authorization": f"Bearer {url.rpartition('=')[2]}"}
    for status, headers in [
        (401, {}),
        (401, {"Authorization": "Bearer é"}),
        (401, activity_input),
        (403, {**token, "Origin": "https://example.com"}),
        (403, {**token, "Origin": f"http://127.0.0.1:{port + 1}"}),
        (403, {**token, "Origin": "null"}),
        (403, {**token, "Host": f"example.com:{port}", "Origin": f"http://example.com:{port}"}),
    ]:
        assert post(port, "/rpc", approve, **headers)[0] == status, headers
    assert post(port, "/token", {}, **activity_input)[0] == 401
    assert post(port, "/rpc", {"method": "workflow", "params": {"name": "x", "script": ""}}, **token)[0] == 403
    for kind in ("script", "output"):
        assert post(port, "/rpc", {"method": "artifact", "params": {"runId": run, "kind": kind}}, **token)[0] == 403
    assert post(port, "/rpc", b"[", **token)[0] == 400
    assert post(port, "/rpc", {"method": "pause"}, **token)[1]["error"]["data"]["code"] == "INVALID_REQUEST"
    assert world.status(run).state == "awaiting_input"
    assert post(port, "/rpc", approve, **token, Origin=f"http://127.0.0.1:{port}")[1]["result"]["accepted"]

    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
        assert run.encode() not in response.read()

    secrets = token["Authorization"].split()[1].encode(), b"of-the-page"
    until(lambda: not (locations.runtime_folder(world.env) / "env" / run).exists())  # it goes when the run ends
    files = [file for file in world.root.rglob("*") if file.is_file()]
    [kept] = [file for file in files if any(secret in file.read_bytes() for secret in secrets)]
    assert (kept.parent, stat.S_IMODE(kept.stat().st_mode)) == (locations.runtime_folder(world.env), 0o600)

    assert world.ctl("ui", "--stop").stderr == "The page is off.\n"
    assert (listeners(world), kept.exists()) == ([], False)
    world.output("ui", "--port", port)
    assert post(port, "/rpc", approve, **token)[0] == 401


@pytest.mark.cold
def test_the_port_is_the_settings_and_one_that_was_lost_voids_the_token(world):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        world.settings({"extensionSettings": {"trajectory": {"port": port}}})
        assert world.ctl("ui").stderr.startswith(f"CONFIG_ERROR: Cannot listen on port {port} ")
    opener = world.write("open", '#!/bin/sh\necho "$1" > opened.txt\n')
    opener.chmod(0o700)
    url = world.output("ui", env={**world.env, "BROWSER": str(opener)})
    assert until(lambda: world.lines("opened.txt")) == [url]
    found, token = enter(url)
    assert found == port

    world.stop_daemon()
    with socket.create_server(("127.0.0.1", port)):
        world.output("list")
        until(lambda: "cannot serve the page again" in Path(locations.daemon_log(world.env)).read_text())
    world.output("ui")
    assert post(port, "/rpc", {"method": "trajectory.runs"}, **token)[0] == 401


@pytest.mark.cold
def test_the_usual_port_gives_way_to_a_free_one(world):
    with ExitStack() as occupant:
        with suppress(OSError):  # or something else has it already
            occupant.enter_context(socket.create_server(("127.0.0.1", 7432)))
        port = urlsplit(world.output("ui")).port
        assert port != 7432
        assert listeners(world) == [("127.0.0.1", port)]

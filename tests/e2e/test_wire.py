"""The socket, as a client in any language meets it."""

import json
import os
import socket
from typing import ClassVar

import jsonschema_rs
import pytest

from piewf_protocol.base import Message
from piewf_protocol.framing import FRAME_LIMIT
from piewf_protocol.methods import Discover, Hello, Launch, List, Method
from tests.support.world import refusal


class Wire:
    def __init__(self, connection):
        self.connection, self._lines = connection, connection.makefile("rb")

    def send(self, message):
        self.connection.sendall(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")

    def read(self):
        return json.loads(self._lines.readline())

    def ask(self, message):
        self.send(message)
        return self.read()

    def close(self):
        self._lines.close()
        self.connection.close()


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@pytest.fixture
def wire(world):
    wire = Wire(world.connect())
    yield wire
    wire.close()


def test_bad_requests_get_their_standard_numbers_and_the_connection_lives_on(wire):
    for sent, number, code in [
        (b"{not json\n", -32700, "INVALID_REQUEST"),
        (b"\xff\xfe\n", -32700, "INVALID_REQUEST"),
        (b"[" * 100_000 + b"\n", -32700, "INVALID_REQUEST"),
        (
            b'{"jsonrpc":"2.0","method":"list","params":' + b"[" * 10**6 + b"]" * 10**6 + b"}\n",
            -32700,
            "INVALID_REQUEST",
        ),
        (b"[]\n", -32600, "INVALID_REQUEST"),
        (b"7\n", -32600, "INVALID_REQUEST"),
        ({"id": 1, "method": "list"}, -32600, "INVALID_REQUEST"),
        (request("statos"), -32601, "UNKNOWN_METHOD"),
        (request("status"), -32602, "INVALID_REQUEST"),
        (request("workflow", name="x", script="1", scirpt="1"), -32602, "INVALID_REQUEST"),
        (request("status", runId="nothing"), -32000, "RUN_NOT_FOUND"),
        (request("workflow", name=" ", script="1"), -32000, "INVALID_METADATA"),
        (request("workflow", name="x", script="1", scriptPath="x.js"), -32000, "INVALID_METADATA"),
        (request("workflow", name="x"), -32000, "INVALID_SYNTAX"),
    ]:
        error = wire.ask(sent)["error"]
        assert (error["code"], error["data"]["code"]) == (number, code), sent

    assert wire.ask(request("list", id="last")) == {"jsonrpc": "2.0", "id": "last", "result": []}


def test_no_depth_of_nesting_brings_the_daemon_down(world, wire):
    daemon = world.daemon.pid
    for depth in range(960, 1000):
        nested = b"[" * depth + b"]" * depth
        assert "error" in wire.ask(b'{"jsonrpc":"2.0","id":1,"method":"status","params":{"runId":%s}}\n' % nested)

    assert world.daemon.pid == daemon


def test_a_last_request_needs_no_newline(wire):
    wire.send(json.dumps(request("list")).encode())
    wire.connection.shutdown(socket.SHUT_WR)

    assert wire.read()["result"] == []


def test_an_oversized_frame_is_refused_and_the_next_one_served(wire):
    assert wire.ask(b"x" * (FRAME_LIMIT + 1) + b"\n")["error"]["data"]["code"] == "RPC_LIMIT_EXCEEDED"
    assert wire.ask(request("list"))["result"] == []


def test_a_batch_answers_all_but_its_notifications(wire):
    notification = {"jsonrpc": "2.0", "method": "list"}
    wire.send([notification])
    answers = wire.ask([request("list", id=1), notification, 5, request("nothing", id=2)])

    assert [(answer["id"], "result" in answer) for answer in answers] == [(1, True), (None, False), (2, False)]


def test_a_request_that_waits_holds_up_no_other(world, wire, gate):
    run = world.launch(f"await shell(`{gate.command}`); return 'late'")
    wire.send(request("wait", id="slow", runId=run))

    assert wire.ask(request("status", id="quick", runId=run))["id"] == "quick"
    gate.open()
    assert wire.read()["result"]["value"] == "late"


def test_a_client_that_has_finished_sending_still_gets_its_answer(world, wire, gate):
    script = f"await shell(`{gate.command}`); return 5"
    wire.send(request("workflow", name="x", script=script, foreground=True, context={"env": world.env}))
    wire.connection.shutdown(socket.SHUT_WR)
    gate.reached()
    gate.open()

    assert wire.read()["result"]["value"] == 5


def test_without_a_context_the_folder_is_the_callers_not_the_daemons(world, wire):
    script = "return (await shell('pwd -P')).stdout.trim()"
    answer = wire.ask(request("workflow", name="x", script=script, foreground=True, context={"env": world.env}))

    assert answer["result"]["value"] == os.path.realpath(".")


def test_a_subscription_resumes_from_a_sequence_number(world, wire, gate):
    run = world.launch(f"log('one'); await shell(`{gate.command}`); log('two')")
    gate.reached()
    seen = world.status(run).last_seq
    wire.send(request("subscribe", runId=run, after=seen))
    gate.open()

    events = []
    while "method" in (message := wire.read()):
        events.append(message["params"]["event"])
    assert events == world.events(run)[seen:]
    assert [event["message"] for event in events if "message" in event] == ["two"]
    assert message["result"]["lastSeq"] == events[-1]["seq"]


def test_neither_a_client_that_never_reads_nor_one_that_vanishes_holds_up_a_run(world, wire, gate):
    run = world.launch(f"await shell(`{gate.command}`); for (let i = 0; i < 2000; i++) log('x'.repeat(4000)); return 1")
    wire.send(request("subscribe", runId=run))
    with world.connect() as fleeting:
        fleeting.sendall(json.dumps([request("subscribe", runId=run), request("wait", runId=run)]).encode() + b"\n")
    gate.open()

    assert world.result(run) == 1


def test_a_launch_is_seen_through_though_its_client_hangs_up_at_once(world, gate):
    launch = request("workflow", name="x", script=f"await shell(`{gate.command}`)", foreground=True)
    launch["params"]["context"] = {"cwd": str(world.project), "env": world.env}
    with world.connect() as fleeting:
        fleeting.sendall(json.dumps(launch).encode() + b"\n")

    assert gate.reached()


def test_an_idempotency_key_starts_one_run_even_across_a_crash(world):
    launch = Launch(name="once", script="return 1", idempotency_key="k", context=world.context())
    first = world.call(launch).run_id
    world.crash()

    assert world.call(launch).run_id == first
    assert len(world.call(List())) == 1


def test_the_handshake_explains_a_mismatch(world):
    failure = refusal(world.call, Hello(protocol=99, version="9.9"))

    assert failure.code == "VERSION_MISMATCH"
    assert "9.9" in failure.message and "piewfctl daemon stop" in failure.message


def test_an_answer_that_lacks_what_a_newer_client_needs_is_a_mismatch(world):
    class NewerInfo(Message, frozen=True):
        added_later: int

    class NewerHello(Method[NewerInfo], frozen=True):
        method: ClassVar = Hello.method

    failure = refusal(world.call, NewerHello())

    assert failure.code == "VERSION_MISMATCH"
    assert "addedLater" in failure.message and "piewfctl daemon stop" in failure.message


def test_the_openrpc_document_puts_required_params_first_and_writes_tuples_as_draft_7_does(world):
    document = world.call(Discover())
    for method in document["methods"]:
        required = [each["required"] for each in method["params"]]
        assert required == sorted(required, reverse=True), method["name"]
    assert "prefixItems" not in json.dumps(document)
    operation_id = jsonschema_rs.Draft7Validator(document["components"]["schemas"]["OperationId"])
    assert (operation_id.is_valid(["run", "path"]), operation_id.is_valid(["run", 1])) == (True, False)


def test_real_answers_fit_the_openrpc_document(world, wire):
    document = world.call(Discover())
    results = {method["name"]: method["result"]["schema"] for method in document["methods"]}
    run = world.launch("phase('p'); return withWorktree('w', () => agent('hi'))")

    def check(schema, value):
        jsonschema_rs.Draft7Validator({**schema, "components": document["components"]}, offline=True).validate(value)

    for method, params in [("wait", {"runId": run}), ("status", {"runId": run}), ("stop", {"runId": run})]:
        check(results[method], wire.ask(request(method, **params))["result"])
    check(results["list"], wire.ask(request("list"))["result"])
    for event in world.events(run):
        check({"$ref": "#/components/schemas/Event"}, event)

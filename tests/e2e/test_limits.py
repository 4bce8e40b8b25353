"""What `docs/limits.md` promises, tried at its real sizes."""

import json
import os
import resource
import socket
from contextlib import ExitStack

import pytest

from piewf_protocol.methods import Hello
from tests.support.world import until

pytestmark = pytest.mark.cold

MB = 2**20
CONNECTIONS = 4096
RUNAWAYS = {
    "for (;;);": ("WORKER_UNRESPONSIVE", "endless loop"),
    "for (;;) await null": ("WORKER_UNRESPONSIVE", "endless loop"),
    "const f = () => f(); f()": ("SCRIPT_ERROR", "recursion"),
    "const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)": ("SCRIPT_ERROR", "out of memory"),
}


def test_large_input_works_and_input_past_a_limit_is_refused_without_being_held(world):
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (500 * MB, 500 * MB))

    table = "".join(
        f"rows.push({{ id: {n}, note: 'row {n} of a table that someone pasted' }});\n" for n in range(16_000)
    )
    script = world.write("large.js", f"const rows = [];\n{table}return [rows.length, args.length];")
    arguments = world.write("large.json", [{"text": "x" * 1000}] * 5300)
    assert script.stat().st_size > MB and arguments.stat().st_size > 5 * MB
    assert json.loads(world.output("run", script, "--input", f"@{arguments}")) == [16_000, 5300]

    echo, huge, graph = world.write("echo.js", "return args"), world.write("huge.js", ""), world.write("huge.fabro", "")
    for file in (huge, graph):
        os.truncate(file, 5000 * MB)
    for given, code, cause in [
        ([huge], "RPC_LIMIT_EXCEEDED", "over 4 MB"),
        ([graph], "INVALID_GRAPH", "over 4 MB"),
        ([echo, "--input", f"@{huge}"], "RPC_LIMIT_EXCEEDED", "over 64 MB"),
        ([echo, "--input", f"@{world.write('wide.json', ['x' * 11 * MB])}"], "RPC_LIMIT_EXCEEDED", "over 10 MB"),
        ([echo, "--input", "[" * 201 + "]" * 201], "RPC_LIMIT_EXCEEDED", "200"),
        ([echo, "--input", "[" * 900 + "]" * 900], "RPC_LIMIT_EXCEEDED", "200"),
        ([echo, "--input", "[" * 50_000 + "]" * 50_000], "RPC_LIMIT_EXCEEDED", "200"),
    ]:
        done = world.ctl("run", *given, preexec_fn=capped)
        last = done.stderr.splitlines()[-1]
        assert done.returncode == 1 and last.startswith(f"{code}: ") and cause in last, done.stderr
    assert world.daemon.memory_info().rss < 500 * MB

    world.daemon_settings("notify = " + "[" * 50_000)
    assert "nested too deeply" in world.status(world.ended("return 1")).warnings[0]


def test_runaway_scripts_and_a_crowd_of_clients_leave_a_neighbour_alone(world, gate):
    neighbour = world.launch("await shell(args); return 'unharmed'", args=gate.command)
    runaways = {world.launch(script): expected for script, expected in RUNAWAYS.items()}

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as crowd:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, CONNECTIONS + 1000), hard))
        crowd.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        address = world.call(Hello()).socket
        for _ in range(CONNECTIONS - 1):  # the world has one
            last = crowd.enter_context(socket.socket(socket.AF_UNIX))
            last.connect(address)
        last.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "hello"}\n')
        assert "result" in json.loads(last.recv(4096))
        assert world.ctl("status", neighbour).stderr.startswith("RPC_LIMIT_EXCEEDED: The daemon has 4,096 connections")
    until(lambda: world.ctl("status", neighbour).returncode == 0)

    for run, (code, cause) in runaways.items():
        error = world.wait(run).error
        assert error.code == code and cause in error.message
    gate.open()
    assert world.result(neighbour) == "unharmed" and len(gate.arrivals) == 1

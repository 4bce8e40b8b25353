"""A graph's `stall_timeout` and agents that are slow but not silent, in the real Pi. Only the model is scripted."""

import time

from tests.support.apis.anthropic import Anthropic
from tests.support.apis.openai import Completions
from tests.support.apis.server import server_sent
from tests.support.graphs import dot, node
from tests.support.world import bash

STALL_SECONDS, BUSY_SECONDS = 2, 3


class Slow(Completions):
    """Streams some prose, word by word, before each reply."""

    def stream(self, turn, usage):
        pieces = super().stream(turn, usage)
        prose = next(pieces)
        for _ in range(BUSY_SECONDS * 100 if turn.text else 1):
            yield prose
            time.sleep(0.01)
        yield from pieces


class Pinging(Anthropic):
    """Begins each reply, and then only keeps the connection open."""

    def stream(self, turn, usage):
        yield next(super().stream(turn, usage))
        while True:
            yield server_sent({"type": "ping"})
            time.sleep(0.1)


def graph(*directives):
    work = node("work", prompt="\n".join(["Work.", *directives]))
    return dot(f'{work} start -> work -> exit; stall_timeout="{STALL_SECONDS}s"')


def test_a_reply_that_streams_and_a_tool_that_prints_are_no_stall_but_silence_is(world, serve):
    serve(Slow())
    world.value("return agent('Start the host.')")
    printing = bash(f"for i in $(seq {BUSY_SECONDS * 10}); do echo .; sleep 0.1; done")

    runs = [world.launch(graph(step)) for step in ("@say word", printing, bash("echo once; sleep 600"))]

    streamed, printed, silent = (world.wait(run) for run in runs)
    assert (streamed.error, printed.error) == (None, None)
    assert f"no activity for {STALL_SECONDS} s" in silent.error.message
    assert len(world.events(runs[0], "agent.active")) < 50  # of 300 pieces


def test_pis_wait_before_it_retries_is_no_stall_but_a_reply_of_only_pings_is(world, serve):
    server = serve(Pinging())
    server.refuse = lambda *_: server.api.error(500, "Internal error") if len(server.requests) <= 2 else None

    error = world.wait(world.launch(graph())).error  # Pi waits for 2 s, and then for 4 s.

    assert f"no activity for {STALL_SECONDS} s" in error.message and len(server.requests) == 3


def test_with_no_such_limit_a_short_stream_logs_nothing_more(world, serve):
    serve(Slow())

    assert not world.events(world.ended("return agent('@say word')"), "agent.active")

"""A graph's `stall_timeout` and agents that are slow but not silent, in the real Pi. Only the model is scripted."""

import time

from tests.support.apis.openai import Completions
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


def test_with_no_such_limit_a_short_stream_logs_nothing_more(world, serve):
    serve(Slow())

    assert not world.events(world.ended("return agent('@say word')"), "agent.active")

"""A graph's `stall_timeout` and agents that are slow but not silent, in the real Pi. Only the model is scripted."""

import json
import time

from tests.support.apis.server import server_sent
from tests.support.compaction import FILLS_THE_CONTEXT, SMALL_MODEL, SUMMARY, Billing
from tests.support.graphs import dot, node
from tests.support.world import bash

STALL_SECONDS = 6  # It also covers the start of a session, on a busy machine.
BUSY_SECONDS = STALL_SECONDS + 1


class Slow(Billing):
    """Draws out the prose of each reply, and of a summary, to that many seconds. After "ping" it only pings."""

    def __init__(self, seconds):
        super().__init__(SUMMARY)
        self.seconds = seconds

    def stream(self, turn, usage):
        for piece in super().stream(turn, usage):
            yield piece
            while turn.text == "ping":
                yield server_sent({"type": "ping"})
                time.sleep(0.1)
            end = time.monotonic() + self.seconds
            while turn.text and "text_delta" in piece and time.monotonic() < end:
                time.sleep(0.01)
                yield piece


def graph(task):
    return dot(f'{node("work", prompt=task)} start -> work -> exit; stall_timeout="{STALL_SECONDS}s"')


def test_streaming_printing_and_pis_wait_before_it_retries_are_no_stall_but_silence_and_pings_are(world, serve):
    server = serve(api := Slow(BUSY_SECONDS), models=SMALL_MODEL)
    failures = [api.error(500, "Internal error")]
    server.refuse = lambda request, _: failures.pop() if request.task.startswith("Fail once.") and failures else None
    settings = world.agent_folder / "settings.json"
    world.write(settings, json.loads(settings.read_text()) | {"retry": {"baseDelayMs": BUSY_SECONDS * 1000}})
    world.value("return agent('Start the host.')")
    printing = bash(f"for i in $(seq {BUSY_SECONDS * 2}); do echo .; sleep 0.5; done")

    busy = [world.launch(graph(task)) for task in ("@say word", FILLS_THE_CONTEXT, printing, "Fail once.")]
    silent = [world.launch(graph(task)) for task in (bash("echo once; sleep 600"), "@say ping")]

    assert [world.wait(run).error for run in busy] == [None] * 4 and api.summaries == failures == []
    assert all(f"no activity for {STALL_SECONDS} s" in world.wait(run).error.message for run in silent)
    assert len(world.events(busy[0], "agent.active")) < BUSY_SECONDS * 10  # of up to 100 pieces a second


def test_with_no_such_limit_a_short_stream_logs_nothing_more(world, serve):
    serve(Slow(1))

    run = world.launch("return agent(args)", args='@say word\n@result {"result": "Done."}')

    assert (world.result(run), world.events(run, "agent.active")) == ("Done.", [])

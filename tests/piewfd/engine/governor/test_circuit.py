"""The policy, against made-up providers and a made-up clock."""

import heapq
import math
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from piewfd.engine.governor.circuit import Circuit, exceeds_max_wait, refused, replied, request_limit, unblocked

START = 10**12
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

troubles = st.sampled_from(["rate_limit", "unreachable", "quota", "login"])
answers = st.tuples(
    st.none() | troubles,  # None is a reply
    st.none() | st.integers(1, 10**7),  # the wait that it asks for
    st.booleans(),  # whether it was in flight at the last closing
    st.integers(0, 20),  # the others in flight
    st.integers(0, 10**6),  # the time since the answer before
)


def lived(history):
    circuit, now = Circuit(), START
    for trouble, wait, is_old, in_flight, passed in history:
        before, now, epoch = circuit, now + passed, circuit.epoch - is_old
        if trouble:
            circuit = refused(circuit, trouble, "", wait, epoch=epoch, in_flight=in_flight, now=now)
        else:
            circuit = replied(circuit, epoch, now)
        yield before, circuit, now


@seeded
@given(st.lists(answers, max_size=40))
def test_a_stated_wait_is_honoured_and_no_old_answer_cuts_a_wait_short(history):
    for (trouble, wait, is_old, *_), (before, after, now) in zip(history, lived(history), strict=True):
        if trouble and wait:
            assert request_limit(after, now + wait - 1) == 0
        if trouble or is_old:
            assert after.until >= before.until


@seeded
@given(st.lists(answers, min_size=1, max_size=40))
def test_whatever_has_happened_it_opens_again_and_replies_restore_it_in_full(history):
    *_, (_, circuit, now) = lived(history)
    assert circuit.until <= now + 10**7
    assert request_limit(unblocked(circuit, now), now) >= 1
    now = max(now, circuit.until)
    assert request_limit(circuit, now) == 1 or circuit.trouble not in ("quota", "login")
    for _ in range(1000):
        circuit = replied(circuit, circuit.epoch, now)
    assert (request_limit(circuit, now), exceeds_max_wait(circuit, 0, 0, now)) == (math.inf, False)


def fan_out(requests, width, limit, random):
    """Gives the refusals and the time that it takes, where a reply takes about a second."""
    circuit, now, flying, served, refusals = Circuit(), START, [], 0, 0
    while requests or flying:
        while requests and len(flying) < min(width, request_limit(circuit, now)):
            is_served = served < limit
            served, requests = served + is_served, requests - 1
            heapq.heappush(flying, (now + (random.randint(500, 1500) if is_served else 20), is_served, circuit.epoch))
        if not flying or (requests and now < circuit.until < flying[0][0]):
            now = circuit.until
            continue
        now, was_served, epoch = heapq.heappop(flying)
        if was_served:
            circuit, served = replied(circuit, epoch, now), served - 1
        else:
            circuit = refused(circuit, "rate_limit", "", None, epoch=epoch, in_flight=len(flying), now=now)
            requests, refusals = requests + 1, refusals + 1
    return refusals, now - START


@seeded
@given(st.integers(1, 12), st.integers(32, 400), st.integers())
def test_a_fan_out_is_seldom_refused_and_keeps_the_provider_busy(limit, requests, seed):
    refusals, took = fan_out(requests, 16, limit, Random(seed))
    assert refusals <= 20 + requests / (4 * limit)
    assert took <= 1.25 * requests / limit * 1000 + 2000


def test_an_outage_is_probed_ever_more_seldom_up_to_a_limit():
    circuit, now, pauses = Circuit(), START, []
    for _ in range(6):
        circuit = refused(circuit, "quota", "", None, epoch=circuit.epoch, in_flight=0, now=now)
        pauses.append((circuit.until - now) // 60_000)
        now = circuit.until
    assert (pauses, circuit.since) == ([1, 2, 4, 8, 15, 15], START)

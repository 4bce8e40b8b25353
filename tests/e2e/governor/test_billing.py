"""Every request that a provider bills reaches the run's spend, whatever becomes of its reply or its compaction."""

import json
from dataclasses import replace

import pytest

from tests.support.apis.server import server_sent
from tests.support.compaction import FILLS_THE_CONTEXT, SMALL_MODEL, SUMMARY, Billing
from tests.support.world import alive, until

pytestmark = pytest.mark.cold


@pytest.fixture
def launch(world, serve):
    def start(api):
        serve(api, models=SMALL_MODEL)
        return world.launch("await agent(args)", args=FILLS_THE_CONTEXT)

    return start


def counted(world, run):
    spent = [event["spent"] for event in world.events(run, "agent.spent")]
    return sum(each.get(kind, 0) for each in spent for kind in ("input", "cacheRead", "cacheWrite"))


@pytest.mark.parametrize(
    "summaries",
    [[SUMMARY], [f"@cut\n{SUMMARY}"], [f"@drop\n{SUMMARY}", SUMMARY]],
    ids=["finished", "cut off", "broken and asked again"],
)
def test_each_request_for_a_summary_is_counted_once(world, launch, summaries):
    run = launch(api := Billing(*summaries))
    world.result(run)
    assert (len(api.bills), counted(world, run)) == (4 + len(summaries), sum(api.bills))


def test_a_refused_summary_does_not_put_the_key_in_the_log(world, serve):
    server = serve(api := Billing(SUMMARY), apiKey="the-secret-key", models=SMALL_MODEL)
    server.refuse = lambda request, _: None if request.tools else api.error(400, "Not for the-secret-key")
    [refused] = world.events(world.ended("await agent(args)", args=FILLS_THE_CONTEXT), "agent.refused")
    assert "Not for [its key]" in refused["message"]


def test_a_summary_that_a_stop_aborts_is_counted(world, launch):
    run = launch(api := Billing(f"@hold forever\n{SUMMARY}"))
    until(lambda: len(api.bills) == 4)
    world.value('await agent("By now the host has read the start.", { model: "scripted/echo:off" })')
    world.output("stop", run)
    assert counted(world, run) == sum(api.bills)


def test_a_summary_that_a_crash_aborts_is_counted_when_the_run_goes_on(world, launch):
    run = launch(api := Billing(f"@hold forever\n{SUMMARY}", SUMMARY))
    until(lambda: len(api.bills) == 4)
    world.value('await agent("By now the host has read the start.", { model: "scripted/echo:off" })')
    host = world.host.pid
    world.crash()
    until(lambda: not alive(host))
    world.result(run)
    assert (len(api.bills), counted(world, run)) == (6, sum(api.bills))


class Streaming(Billing):
    """Begins each reply's first block before it pauses. After `@drop` it is overloaded in mid-stream."""

    def stream(self, turn, usage):
        start, block, *rest = super().stream(replace(turn, fault=None), usage)
        overloaded = server_sent(json.loads(self.error(529, "Overloaded").body))
        return iter([start + block, *([overloaded] if turn.fault else rest)])


def test_a_reply_that_a_killed_host_never_saved_is_counted(world, serve):
    server = serve(api := Streaming())
    run = world.launch('await agent("Work.\\n@hold rest")')
    until(lambda: world.events(run, "agent.spent"))
    world.host.kill()
    until(lambda: len(api.bills) == 2)
    server.release("rest")

    world.result(run)
    assert counted(world, run) == sum(api.bills)


def test_replies_that_are_paid_for_and_then_overloaded_are_not_asked_for_without_end(world, serve):
    serve(api := Streaming())
    world.write(
        world.agent_folder / "settings.json",
        {"defaultProvider": "strict", "defaultModel": "echo", "retry": {"enabled": False}},
    )
    run = world.ended('await agent("Work.\\n@drop")')

    assert (world.status(run).state, len(api.bills), counted(world, run)) == ("failed", 4, sum(api.bills))

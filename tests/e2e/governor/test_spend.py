"""`daily_cost_usd` and `piewfctl usage`. A million input tokens of the scripted model cost a dollar."""

import json

import pytest

from piewfctl.demo.model import Response
from tests.support.providers import add_provider, waits_on
from tests.support.scripts import spender

pytestmark = pytest.mark.cold


def test_usage_is_summed_four_ways_and_a_model_without_a_price_is_flagged(world):
    add_provider(world, "local", models=[{"id": "free"}])
    world.daemon_settings("daily_cost_usd = 100")
    run = world.ended(f'{spender(2)}; await agent("Go.", {{ model: "local/free:off" }})', name="mixed")
    assert world.status(run).warnings == ["Pi has no price for local/free, so no limit on cost can count it."]

    report = json.loads(world.output("usage", "--json"))
    assert [(each["key"], each["spent"]["cost"], each.get("unpricedTokens")) for each in report["models"]] == [
        ("scripted/echo", 2, None),
        ("local/free", 0, 110),
    ]
    assert [report[by][0]["key"] for by in ("projects", "runs")] == [str(world.project), run]
    rows = [line.split() for line in world.output("usage").splitlines()]
    assert ["local/free", "100", "10", "0", "0", "?"] in rows
    assert [run[:8], "mixed", "2,000,100", "10", "0", "0", "$2.00", "+", "?"] in rows


def test_a_reply_that_ends_in_an_error_counts_towards_the_cap(world):
    usage = {"choices": [], "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0}}
    stream = "".join(f"data: {json.dumps(each)}\n\n" for each in (usage, {"error": {"message": "Overloaded"}}))
    world.model.refuse = lambda *_: Response(200, stream)
    world.daemon_settings("daily_cost_usd = 2")
    run = world.launch('await agent("Go.")')
    waits_on(world, run, "daily_cost_usd")
    assert len(world.tasks) == 2

    world.daemon_settings("")
    assert (world.wait(run).error.code, len(world.tasks)) == ("AGENT_FAILED", 4)

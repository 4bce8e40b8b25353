"""`daily_cost_usd` and `piewfctl usage`. A million input tokens of the scripted model cost a dollar."""

from piewf_protocol.methods import Delete, GetUsage
from piewfd.system.clock import midnight_after, now
from tests.support.providers import waits_on
from tests.support.scripts import spender


def test_the_cap_holds_all_runs_between_turns_through_deletion_and_a_crash_until_it_is_raised(engine):
    engine.daemon_settings("daily_cost_usd = 3")
    engine.call(Delete(run_id=engine.ended(spender(1)), context=engine.context()))
    first = engine.launch(spender(4))
    assert "daily_cost_usd" in waits_on(engine, first, "daily_cost_usd").message

    engine.crash()
    second = engine.launch(spender(1))
    waits_on(engine, first, "daily_cost_usd"), waits_on(engine, second, "daily_cost_usd")
    assert (len(engine.tasks), engine.call(GetUsage()).total.spent.cost) == (3, 3)

    engine.daemon_settings("daily_cost_usd = 10")
    engine.result(first), engine.result(second)
    assert (engine.lines("marks"), engine.call(GetUsage()).total.spent.cost) == (["0", "1", "2"], 6)


def test_a_run_goes_on_when_the_day_turns(engine):
    engine.clock.advance((midnight_after(now()) - now()) / 1000 + 1)
    engine.clock.advance((midnight_after(now()) - now()) / 1000 - 120)
    engine.daemon_settings("daily_cost_usd = 1")
    engine.result(engine.launch(spender(2)))
    today, yesterday = engine.call(GetUsage()).days
    assert (today.spent.cost, yesterday.spent.cost) == (1, 1)


def test_a_retro_is_not_waited_for(engine):
    engine.daemon_settings("daily_cost_usd = 1")
    run = engine.ended(spender(1), retro=True)
    assert (engine.status(run).state, len(engine.tasks)) == ("completed", 1)

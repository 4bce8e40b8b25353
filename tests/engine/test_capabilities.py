"""What a harness cannot do is refused by name, before a model is asked."""

import pytest

from piewf_protocol.methods import Attach
from tests.support.graphs import configured, hook, node
from tests.support.world import refusal

OPTIONS = [("outputSchema", "{outputSchema: {type: 'number'}}"), ("children", "{tools: ['agent']}")]


def assert_refused(engine, failure, capability):
    assert failure.code == "CONFIG_ERROR"
    assert f"The harness fake does not support {capability}." in failure.message
    assert engine.model.requests == []


def test_a_harness_with_no_capabilities_runs_a_plain_agent(engine):
    engine.harness.capabilities = frozenset()

    assert engine.value("return agent('Hello.')") == "echo:Hello."


@pytest.mark.parametrize(("capability", "options"), OPTIONS)
def test_a_literal_option_is_refused_at_launch(engine, capability, options):
    engine.harness.capabilities -= {capability}

    assert_refused(engine, refusal(engine.launch, f"await agent('a', {options})"), capability)


@pytest.mark.parametrize(("capability", "options"), OPTIONS)
def test_a_computed_option_fails_its_call(engine, capability, options):
    engine.harness.capabilities -= {capability}

    assert_refused(engine, engine.failure(f"const options = {options}; await agent('a', options)"), capability)


def test_children_that_the_settings_turn_on_are_refused(engine):
    engine.harness.capabilities -= {"children"}
    engine.settings({"tools": ["agent"]})

    assert_refused(engine, engine.failure("await agent('a')"), "children")


def test_a_handle_is_refused(engine):
    engine.harness.capabilities -= {"handles"}

    assert_refused(engine, engine.failure("await agent.create({name: 'writer'}).send('a')"), "handles")


def test_a_budget_is_refused_if_requests_cannot_be_gated(engine):
    engine.harness.capabilities -= {"budgets"}

    assert_refused(engine, engine.failure("await agent('a')", budget={"tokens": {"hard": 1000}}), "budgets")


def test_an_agent_does_not_run_outside_the_sandbox(engine):
    assert_refused(engine, engine.failure("await agent('a')", sandbox="bubblewrap"), "sandbox")


def test_an_agent_does_not_run_without_its_tool_hooks(engine):
    graph = configured(engine, node("work", prompt="a") + "start -> work -> exit", hook("pre_tool_use", "true"))

    [agent] = engine.status(engine.ended(None, **graph)).agents

    assert_refused(engine, agent.error, "tool hooks")


def test_attaching_is_refused(engine):
    run = engine.ended("await agent('a')")

    error = refusal(engine.call, Attach(run_id=run, agent="1", context=engine.context()))

    assert error.message == "The harness fake does not support attach."

"""How the engine validates and admits `agent()` calls."""

from piewf_protocol.methods import Context, Stop
from tests.support.world import refusal


def test_a_schema_cannot_make_the_daemon_read_a_file(engine):
    schema = engine.write("schema.json", {"type": "string"})

    assert (
        refusal(engine.launch, f"agent('x', {{outputSchema: {{$ref: '{schema.as_uri()}'}}}})").code == "INVALID_SCHEMA"
    )


def test_a_mistyped_option_draws_one_warning(engine):
    run = engine.launch("const options = {retry: 2, ticket: 7}; await agent('a', options); await agent('b', options)")
    engine.result(run)

    assert engine.status(run).warnings == ["agent() has no option `retry`; did you mean `retries`?"]


def test_agents_are_admitted_in_call_order_up_to_the_runs_concurrency(engine):
    engine.value("await Promise.all([...'abcdefgh'].map((name) => agent(name)))", concurrency=1)

    assert (engine.tasks, engine.model.peak) == (list("abcdefgh"), 1)


def test_a_pi_session_has_sixteen_agents_at_most_and_owns_its_runs(engine):
    def session(name):
        return Context(cwd=str(engine.project), env=engine.env, session_id=name)

    script = "await Promise.all(Array.from({length: 10}, (_, n) => agent(n + '\\n@hold all')))"
    runs = [engine.launch(script, concurrency=16, context=session("one")) for _ in range(2)]
    engine.asked(16)
    assert engine.value("return agent('outside')", context=session("two")) == "echo:outside"
    assert sum(agent.state == "queued" for run in runs for agent in engine.status(run).agents) == 4

    assert engine.call(Stop(run_id=runs[0], context=session("two"))).reason == "unknown_run"
    engine.model.release("all")
    assert [engine.wait(run).state for run in runs] == ["completed", "completed"]

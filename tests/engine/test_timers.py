"""A timer takes no slot and waits for no question."""

from tests.support.world import until

TIMER = "await new Promise((resolve) => setTimeout(resolve, 500)); log('rang');"


def launch(engine, script):
    return engine.launch(script, dialect="claude")


def milliseconds_until_it_rang(engine, run):
    [rang] = until(lambda: engine.events(run, "program.logged"))
    [started] = engine.events(run, "wait.started")
    [requested] = (each for each in engine.events(run, "operation.requested") if each["path"] == started["path"])
    return rang["at"] - requested["at"]


def test_a_timer_fires_on_time_behind_128_busy_commands(engine):
    run = launch(
        engine,
        f"""
        const busy = Array.from({{ length: 129 }}, () => shell("exec sleep 600"));
        await agent("@hold busy");
        {TIMER}
        await Promise.all(busy);""",
    )
    until(lambda: len(engine.events(run, "shell.started")) == 128)

    engine.model.release("busy")

    assert 500 <= milliseconds_until_it_rang(engine, run) < 2000
    assert len(engine.events(run, "shell.started")) == 128


def test_a_timer_fires_on_time_beside_an_open_question(engine):
    run = launch(
        engine,
        f"""
        const answer = ask({{ name: "word", prompt: "Which?" }});
        {TIMER}
        return answer;""",
    )

    assert 500 <= milliseconds_until_it_rang(engine, run) < 2000
    assert [each.name for each in engine.status(run).waiting_on] == ["word"]
    engine.respond(run, name="word", text="late")
    assert engine.result(run) == "late"


def test_the_time_that_the_daemon_is_down_counts_towards_a_timer(engine):
    run = launch(engine, "await new Promise((resolve) => setTimeout(resolve, 600_000)); log('rang');")
    until(lambda: engine.events(run, "wait.started"))
    engine.crash()
    engine.clock.advance(400)

    engine.result(run)

    first, *_ = engine.events(run, "wait.started")
    [rang] = engine.events(run, "program.logged")
    assert 0 <= rang["at"] - first["until"] < 60_000


def test_timers_that_came_due_while_no_daemon_ran_fire_in_the_order_of_their_times(engine):
    run = launch(
        engine,
        """
        const rang = [];
        const timer = (n) => new Promise((done) => setTimeout(() => done(rang.push(n)), n * 60_000));
        await Promise.all([7, 5, 6].map(timer));
        return rang;""",
    )
    until(lambda: len(engine.events(run, "wait.started")) == 3)

    engine.crash()
    engine.clock.advance(600)

    assert engine.result(run) == [5, 6, 7]

"""Every program takes the one replay loop: a run's own, and a script under `workflow()`."""

import json

import pytest

from tests.support.claude import META, save
from tests.support.world import bash, until


@pytest.fixture(params=["as the run's own", "under workflow()"])
def script_for(request, engine):
    """Give the text to launch so that `body` runs in one of the two places."""

    def script_for(body):
        if request.param == "as the run's own":
            return f"{META}\n{body}"
        save(engine, "inner", body)
        return "return workflow('inner')"

    return script_for


def test_a_retry_delivers_reused_outcomes_in_their_first_order_even_after_a_crash(engine, script_for):
    gate = engine.gate()
    script = script_for(f"""
        const order = [];
        await Promise.all(["@hold slow", "quick"].map(async (task) => {{
          await agent(task);
          order.push(await agent(`after ${{order.length}} ${{task.slice(-4)}}`));
        }}));
        if ((await shell({json.dumps(f'test -n "$FIXED" && {{ {gate.command}; }}')})).exitCode) throw Error("red");
        return order;
    """)
    failed = engine.launch(script)
    until(lambda: len(engine.events(failed, "operation.completed")) == 2)
    engine.model.release("slow")
    assert engine.wait(failed).state == "failed"
    paid_for = list(engine.tasks)

    engine.env["FIXED"] = "yes"
    [check] = (each["path"] for each in engine.events(failed, "shell.started"))
    retry = engine.retry(failed, rerun=[check])
    gate.reached()
    engine.crash()
    gate.open()

    assert engine.result(retry) == ["echo:after 0 uick", "echo:after 1 slow"]
    assert (engine.tasks, engine.status(retry).warnings) == (paid_for, [])


def test_a_cleared_timer_is_cancelled_once_and_never_fires(engine, script_for):
    gate = engine.gate()
    script = script_for(f"""
        let rang = false;
        const timer = setTimeout(() => (rang = true), 3_600_000);
        await agent("first");
        clearTimeout(timer);
        await shell({json.dumps(gate.command)});
        return rang;
    """)
    run = engine.launch(script, dialect="claude")
    gate.reached()
    [timer], [cancelled] = engine.events(run, "wait.started"), engine.events(run, "operation.cancelled")
    assert cancelled["path"] == timer["path"]

    engine.crash()
    gate.open()

    assert engine.result(run) is False
    assert len(engine.events(run, "wait.started", "operation.cancelled")) == 2
    assert engine.retried(run)[1] == []


def test_a_timer_that_is_cleared_after_it_was_due_is_not_delivered(engine, script_for):
    script = script_for("""
        const rang = [];
        const timers = [0, 1, 2].map((index) => setTimeout(() => (rang.push(index), timers.forEach(clearTimeout)), 0));
        await new Promise((resolve) => setTimeout(resolve, 50));
        return rang;
    """)

    run = engine.ended(script, dialect="claude")

    assert engine.result(run) == [0]
    assert engine.result(engine.retry(run)) == [0]


def test_a_budget_that_runs_out_after_a_long_wait_for_an_answer_exhausts_the_run(engine, script_for):
    task = "\n".join(["Work.", bash("true"), bash("true")])
    script = script_for(f"await ask({{ name: 'go', prompt: 'Go?' }}); return agent({json.dumps(task)})")
    run = engine.launch(script, budget={"tokens": {"hard": 200}})
    engine.reaches(run, "awaiting_input")
    engine.clock.advance(60)  # long enough for every program to be evicted

    engine.respond(run, name="go", text="yes")

    assert engine.wait(run).state == "budget_exhausted"


def test_a_timer_beside_a_question_does_not_make_the_wait_count_as_work(engine, script_for):
    script = script_for("""
        await Promise.race([ask({ name: "go", prompt: "Go?" }), new Promise((done) => setTimeout(done, 3_600_000))]);
        return agent("work");
    """)
    run = engine.launch(script, dialect="claude", budget={"durationMs": {"hard": 60_000}})
    until(lambda: len(engine.events(run, "question.asked", "wait.started")) == 2)
    engine.clock.advance(600)

    engine.respond(run, name="go", text="yes")

    assert engine.result(run) == "echo:work"


@pytest.mark.parametrize(("seconds", "ending"), [(40, "echo:work"), (80, "late")])
def test_on_a_retry_a_deadline_gives_the_work_that_it_races_its_time_again(engine, script_for, seconds, ending):
    deadline = script_for("await new Promise((done) => setTimeout(done, 60_000)); throw Error('late');")
    script = f"return Promise.race([agent('work'), (async () => {{ {deadline.removeprefix(META)} }})()])"
    engine.model.direct = lambda task: f"{task}\n@hold slow"
    failed = engine.ended(script, dialect="claude")
    assert "late" in engine.wait(failed).error.message
    assert "wait" not in [each.kind for each in engine.plan(failed).reused]
    engine.model.direct = lambda task: f"{task}\n@sleep {seconds}000"

    result = engine.wait(retry := engine.retry(failed))

    assert (result.error.message if result.error else result.value).endswith(ending)
    assert engine.events(retry, "wait.started") == []


@pytest.mark.parametrize("ending", ["clearTimeout(guard);", ""])
def test_a_timer_that_never_fired_is_no_work_for_a_retry(engine, script_for, ending):
    script = script_for(f"""
        const guard = setTimeout(() => log("slow"), 3_600_000);
        await new Promise((done) => setTimeout(done, 60_000));
        const answer = await agent("work");
        {ending}
        return answer;
    """)
    run = engine.ended(script, dialect="claude")
    edit = {"script": f"{script}\n// edited"}

    plan = engine.plan(run, **edit)
    retry, paid_for = engine.retried(run, **edit)

    assert (plan.rerun, plan.unreached, paid_for) == ([], [], [])
    assert [each.kind for each in plan.reused].count("agent") == 1
    assert engine.status(retry).usage.duration_ms - engine.status(run).usage.duration_ms < 60_000


def test_a_run_of_format_1_replays_the_timers_that_it_has_cleared_since(engine, script_for, monkeypatch):
    monkeypatch.setattr("piewfd.engine.launch.draft.FORMAT", 1)
    script = script_for("""
        const answers = [];
        for (const task of ["quick", "@hold slow"]) {
          let timer;
          const late = new Promise((done) => (timer = setTimeout(() => done("late"), 60_000)));
          answers.push(await Promise.race([agent(task), late]));
          clearTimeout(timer);
        }
        await ask({ name: "go", prompt: "Go?" });
        return answers;
    """)
    run = engine.launch(script, dialect="claude")
    until(lambda: len(engine.events(run, "wait.started")) == 2)
    engine.clock.advance(61)
    until(lambda: engine.events(run, "question.asked"))
    engine.model.release("slow")
    until(lambda: len(engine.events(run, "operation.completed")) == 3)

    engine.crash()
    engine.respond(run, name="go", text="yes")

    assert engine.result(run) == ["echo:quick", "late"]
    assert engine.events(run, "run.created")[0]["format"] == 1
    assert (len(engine.events(run, "wait.started")), engine.status(run).warnings) == (2, [])

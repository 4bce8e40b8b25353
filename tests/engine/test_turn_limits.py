"""What counts as a loop, and what follows from an agent's limits."""

import json

import pytest

from tests.support.graphs import dot, node, stages
from tests.support.world import bash, refusal

TEST, LOOK, MISS = bash("false"), '@tool read {"path": "README.md"}', '@tool read {"path": "missing"}'
BAD_WRITE = '@tool write {"path": "README.md/file", "content": ""}'
WRITE = '@tool write {"path": "fix", "content": "same"}'
MIGRATE = bash("echo >> steps; echo migrated $(wc -l < steps) of 9; false")


def between_tests(step):
    return [each for number in range(7) for each in (TEST, step.replace("{n}", str(number)))]


def outcome(engine, *directives, **options):
    args = {"task": "\n".join(["Work.", *directives, '@result {"result": "done"}']), "options": options}
    return engine.value("return agent(args.task, args.options).catch((error) => error.code)", args=args)


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        pytest.param([TEST] * 5, "done", id="it stops in time"),
        pytest.param([TEST] * 6, "AGENT_LOOPING", id="it goes on"),
        pytest.param([TEST, LOOK] * 6, "AGENT_LOOPING", id="reading changes nothing"),
        pytest.param([TEST, BAD_WRITE] * 6, "AGENT_LOOPING", id="nor does a write that failed"),
        pytest.param([MISS, '@tool read {"path": "lost"}'] * 6, "AGENT_LOOPING", id="two calls in turn"),
        pytest.param([TEST, bash("exit 2")] * 6, "AGENT_LOOPING", id="two commands in turn"),
        pytest.param([TEST, bash("exit 2").replace("@tool", "@also")] * 6, "AGENT_LOOPING", id="or in each turn"),
        pytest.param([BAD_WRITE, bash("head -1 README.md")] * 7, "AGENT_LOOPING", id="a command finds the same"),
        pytest.param([WRITE, TEST] * 6, "AGENT_LOOPING", id="it writes the same"),
        pytest.param(between_tests(WRITE.replace("same", "{n}")), "done", id="a new edit may change the outcome"),
        pytest.param(between_tests(bash("touch {n}")), "done", id="so may a new command"),
        pytest.param(between_tests(bash("touch {n}; false")), "done", id="even one that fails"),
        pytest.param(between_tests(MIGRATE), "done", id="or an old one with new output"),
        pytest.param(between_tests(MISS.replace("missing", "{n}")), "AGENT_LOOPING", id="but no new read"),
        pytest.param([MIGRATE] * 8, "done", id="the failing command advances"),
        pytest.param([bash("true")] * 7, "done", id="the call succeeds"),
        pytest.param([TEST, *[TEST.replace("@tool", "@also")] * 7], "done", id="it has had no turn to learn in"),
    ],
)
def test_what_counts_as_a_loop(engine, directives, expected):
    assert outcome(engine, *directives) == expected


def test_an_agent_that_turns_to_something_else_is_no_longer_shown_as_looping(engine):
    task = "\n".join([*[TEST] * 3, "@hold first", LOOK, "@hold second"])
    run = engine.launch("return agent(args)", args=task)
    engine.asked(4)
    assert engine.status(run).agents[0].looping
    engine.model.release("first")
    engine.asked(5)
    assert not engine.status(run).agents[0].looping


def test_each_attempt_has_the_limits_anew(engine):
    assert outcome(engine, *[LOOK] * 3, maxTurns=2, retries=1) == "AGENT_TURN_LIMIT"
    assert outcome(engine, *[TEST] * 9, retries=1) == "AGENT_LOOPING"

    assert [request.turn for request in engine.model.requests] == [*range(2)] * 2 + [*range(6)] * 2


def test_a_loop_fails_a_graphs_stage_so_that_an_edge_can_handle_it(engine):
    work = node("work", prompt="\n".join(["Work.", *[TEST] * 9]))
    run = engine.ended(dot(f'{work} start -> work -> exit; work -> exit [condition="outcome=failed"]'))

    assert ("work", "failed") in stages(engine, run) and engine.status(run).state == "completed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"maxTurns": 0}, "`maxTurns` must be a whole number from 1."),
        ({"maxTurns": 1.5}, "`maxTurns` must be a whole number."),
        ({"maxTurns": "3"}, "`maxTurns` must be a whole number, not a string."),
        ({"maxTurns": True}, "`maxTurns` must be a whole number, not a boolean."),
        ({"retries": -1}, "`retries` must be a whole number from 0."),
        ({"tools": "read"}, "`tools` must be an array, not a string."),
        ({"excludeTools": [" "]}, "`excludeTools[0]` must be text that is not blank."),
    ],
)
def test_a_bad_option_is_refused_at_the_launch_in_the_scripts_terms(engine, options, words):
    error = refusal(engine.launch, f"return agent('Work.', {json.dumps(options)})")

    assert error.code == "INVALID_METADATA" and words in str(error)

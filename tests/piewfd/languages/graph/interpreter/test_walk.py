"""The machine alone, with the outcomes of its operations made up."""

import json

import pytest

from piewf_protocol.errors import Failure
from piewfd.engine.program import Annotate, Call, Fault, Returned, Threw, Value
from piewfd.languages.graph.compiler.load import load
from piewfd.languages.graph.interpreter.context import failed_result
from piewfd.languages.graph.interpreter.model_nodes import find_report
from piewfd.languages.graph.interpreter.program import graph_program
from tests.support.graphs import command, dot, node
from tests.support.paper import deliver


class Walked:
    """An agent replies with its prompt's last line, and `exit N TEXT` is a command. `answers` come first, by label."""

    def __init__(self, answers):
        self.answers, self.calls, self.events = answers, [], []

    def outcome(self, call):
        if waiting := self.answers.get(call.scope[-1].name if call.kind in ("agent", "shell", "ask") else call.kind):
            value = waiting.pop(0)
        elif call.kind == "shell":
            _, code, text = [*call.subject.split(" ", 2), ""][:3]
            value = {"exitCode": int(code), "stdout": text, "stderr": ""}
        else:
            values = {"agent": call.subject.rpartition("\n")[2], "worktree": {"path": "/w", "branch": call.subject}}
            value = (values | {"commit": {"commit": f"{len(self.calls):08}"}, "report": []}).get(call.kind)
        return Fault(value, "path") if isinstance(value, Failure) else Value(json.dumps(value).encode())

    def of(self, kind):
        return [call for call in self.calls if call.kind == kind]

    def finished(self, name):
        return [each for each in self.events if hasattr(each, "status") and each.scope[-1].name == name]


@pytest.fixture
def walk(tmp_path):
    async def walk(body, **answers):
        given = {"cwd": str(tmp_path), "env": {"HOME": str(tmp_path)}, "inputs": {}, "goal": None, "trusted": False}
        reading = load(path=None, text=dot(body), **given)
        assert reading.compiled, reading.diagnostics
        program, walked, waiting = graph_program(reading.compiled, "RUN", "/p", is_dry=False), Walked(answers), []
        step = await program.start()
        while True:
            for said in step:
                match said:
                    case Call():
                        walked.calls.append(said)
                        waiting.append(said)
                    case Annotate(event):
                        walked.events.append(event)
                    case Returned(value):
                        walked.path = " ".join(value["path"][1:])
                        return walked
                    case Threw(failure):
                        walked.failure = failure
                        return walked
            call = waiting.pop(0)
            step = await deliver(program, call.number, walked.outcome(call))

    return walk


def says(name, **report):
    return node(name, prompt=json.dumps(report))


def exits(code, text=""):
    return {"exitCode": code, "stdout": text, "stderr": ""}


ENDS = "a -> exit\nb -> exit\nc -> exit\nstart -> pick\n"


@pytest.mark.parametrize(
    ("report", "edges", "taken"),
    [
        ({}, "pick -> b\npick -> a\npick -> c", "a"),
        ({}, "pick -> a\npick -> b [weight=2]\npick -> c [weight=2]", "b"),
        ({"suggested_next_ids": ["nowhere", "c", "b"]}, "pick -> a\npick -> b\npick -> c", "c"),
        (
            {"preferred_next_label": " FIX it", "suggested_next_ids": ["c"]},
            'pick -> a\npick -> b [label="[F] Fix it"]\npick -> c',
            "b",
        ),
        (
            {"preferred_next_label": "Go", "context_updates": {"n": 7}},
            'pick -> a [label="Go", weight=9]\npick -> b [condition="n < 7"]\npick -> c [condition="context.n >= 7"]',
            "c",
        ),
        ({"outcome": "failed"}, 'pick -> a [condition="outcome=succeeded"]\npick -> b\npick -> c', "b"),
        ({"outcome": "fail"}, 'pick -> a\npick -> b\npick -> c [condition="outcome=fail"]', "c"),
        ({"outcome": "splendid"}, 'pick -> a\npick -> b [condition="outcome=succeeded"]\npick -> c', "b"),
    ],
)
async def test_a_condition_beats_a_label_which_beats_a_suggestion_which_beats_weight(walk, report, edges, taken):
    assert (await walk(says("pick", **report) + ENDS + edges)).path == f"pick {taken} exit"


@pytest.mark.parametrize(("luck", "taken"), [(0, "a"), (0.19, "a"), (0.2, "b"), (0.79, "b"), (0.99, "c")])
async def test_a_random_choice_goes_by_weight_and_by_a_logged_draw(walk, luck, taken):
    edges = "pick -> a\npick -> b [weight=3]\npick -> c [weight=-4]"
    assert (await walk(node("pick", selection="random") + ENDS + edges, random=[luck])).path == f"pick {taken} exit"


async def test_a_diamond_lets_the_outcome_through_and_counts_its_own_visits(walk):
    loop = 'start -> test -> gate\ngate -> exit [condition="outcome=succeeded"]\ngate -> fix -> test\n'
    loop += "gate [shape=diamond]\n"
    walked = await walk(loop + command("test", "exit 0"), test=[exits(1, "a"), exits(1, "b")])
    assert walked.path == "test gate fix test gate fix test gate exit"

    counted = loop.replace("outcome=succeeded", "context.internal.node_visit_count >= 2")
    assert (await walk(counted + command("test", "exit 0"))).path == "test gate fix test gate exit"


async def test_the_breaker_knows_a_failure_whatever_its_numbers_but_leaves_transient_ones(walk):
    loop = 'start -> test\ntest -> exit [condition="outcome=succeeded"]\ntest -> fix -> test\n' + command(
        "test", "exit 0"
    )
    alike = [exits(1, f"3{n} failed,  at {commit}") for n, commit in enumerate(["abc1234", "0badf00d", "decade0"])]

    walked = await walk(loop, test=[alike[0], exits(1, "another"), *alike[1:]])

    assert (
        "3 times in the same way: test|deterministic|exit code <n>. stdout: <n> failed,at <hex>"
        in walked.failure.message
    )
    assert [each.repeats for each in walked.finished("test")] == [1, 1, 2, 3]
    assert (await walk(loop, test=[exits(7, "connection refused")] * 5)).path.endswith("exit")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Operation cancelled: timeout", "canceled"),
        ("HTTP 503", "transient_infra"),
        ("1503 tests failed", "deterministic"),
        ("context length exceeded", "budget_exhausted"),
        ("write scope violation", "structural"),
    ],
)
def test_a_failure_is_classed_by_its_words(message, kind):
    assert failed_result("n", message).failure_class == kind


@pytest.mark.parametrize(
    ("attributes", "delays"),
    [
        ({}, []),
        ({"max_retries": "2"}, [5000, 10_000]),
        ({"max_retries": 6}, [5000, 10_000, 20_000, 40_000, 60_000, 60_000]),
        ({"retry_policy": "none", "max_retries": 3}, []),
        ({"retry_policy": "standard"}, [5000, 10_000, 20_000, 40_000]),
        ({"retry_policy": "aggressive"}, [500, 1000, 2000, 4000]),
        ({"retry_policy": "linear"}, [500, 500]),
        ({"retry_policy": "patient"}, [2000, 6000]),
    ],
)
async def test_each_retry_policy_has_its_delays(walk, attributes, delays):
    overloaded = [Failure("AGENT_FAILED", "m: 529 Overloaded")] * 9
    walked = await walk(node("work", prompt="Work", **attributes) + "start -> work -> exit", work=overloaded)
    assert [call.options["ms"] for call in walked.of("wait")] == delays


async def test_only_what_another_try_could_mend_is_retried(walk):
    graph = "default_max_retries=1\nstart -> work -> exit\n"

    async def tries(declaration, *answers):
        walked = await walk(graph + declaration, work=list(answers))
        return len(walked.of("wait")) + 1, walked.finished("work")[0].status

    assert await tries(command("work", "exit 3")) == (1, "failed")
    assert await tries(command("work", "exit 0"), Failure("SHELL_FAILED", "`x` timed out after 5 ms")) == (
        2,
        "succeeded",
    )
    assert await tries(says("work"), Failure("AGENT_FAILED", "m: 401 Bad key; try again")) == (1, "failed")
    assert await tries(says("work", outcome="failed")) == (1, "failed")
    assert await tries(says("work", outcome="retry") + node("work", allow_partial=True)) == (2, "partially_succeeded")
    assert await tries(command("work", "exit 3", auto_status=True)) == (1, "succeeded")
    assert (await walk(graph, work=[Failure("UNKNOWN_MODEL", "Gone")])).failure.code == "UNKNOWN_MODEL"


async def test_an_unmet_goal_gate_sends_the_run_back_or_fails_it(walk):
    graph = "start -> plan -> test -> report -> exit\n" + command("test", "exit 0", goal_gate=True)

    back = await walk(graph + "fallback_retry_target=plan", test=[exits(1)])
    assert back.path == "plan test report plan test report exit"
    assert "The goal gate test has not succeeded" in (await walk(graph, test=[exits(1)])).failure.message


async def test_a_failure_with_no_edge_takes_its_retry_target_or_fails_the_run(walk):
    graph = 'start -> a\na -> exit [condition="outcome=succeeded"]\na -> end_of_line\n' + command("a", "exit 0")
    graph += command("end_of_line", "exit 2 no")

    assert "end_of_line failed, and there is no edge" in (await walk(graph, a=[exits(1)])).failure.message
    assert (await walk(graph + "retry_target=a", a=[exits(1)])).path == "a end_of_line a exit"


@pytest.mark.parametrize("limit", ["a [max_visits=3]", "max_node_visits=3"])
async def test_a_visit_limit_fails_the_run_on_reaching_it(walk, limit):
    walked = await walk(f'start -> a -> b -> a\nb -> exit [condition="never"]\n{limit}')
    assert "has reached a 3 times" in walked.failure.message
    assert len(walked.finished("a")) == 2


async def test_a_restart_empties_the_context_and_is_closed_to_a_lasting_failure(walk):
    graph = 'start -> look\nlook -> exit [condition="seen || internal.node_visit_count > 2"]\nlook -> work\n'
    graph += "work -> look [loop_restart=true]\nlook [shape=diamond]\n"

    assert (await walk(graph + says("work", context_updates={"seen": True}))).path == "look work look work look exit"
    assert "only a transient failure" in (await walk(graph + command("work", "exit 1"))).failure.message
    endless = graph.replace("> 2", "> 9") + command("work", "exit 1 rate limit")
    assert "3 times in the same way" in (await walk(endless)).failure.message


async def test_fidelity_decides_what_a_model_is_told(walk):
    async def told(fidelity):
        output = "\n".join(f"line {n}" for n in range(1, 61))
        graph = f'goal="Ship it"\nstart -> plan -> test\ntest -> last [fidelity="{fidelity}"]\nlast -> exit\n'
        graph += says("plan", context_updates={"colour": "red"}) + command("test", f"exit 0 {output}")
        return (await walk(graph + node("last", prompt="Go on", fidelity="summary:low"))).of("agent")[-1].subject

    assert await told("full") == "Go on"
    assert await told("truncate") == "Goal: Ship it\nRun ID: RUN\n\nGo on"
    compact, high = await told("compact"), await told("summary:high")
    assert "- plan: succeeded" in compact and "- colour: red" in compact and "context_updates" not in compact
    stdouts = [text.partition("Stdout:")[2] for text in (compact, high)]
    assert [text.count("line ") for text in stdouts] == [25, 50]
    assert "context_updates" in high


async def test_nodes_at_full_fidelity_share_their_threads(walk):
    graph = "default_fidelity=full\nstart -> a -> b -> c -> d -> exit\n"
    graph += "a [class=one]\nb [thread_id=two]\nc [thread_id=one]\nd [thread_id=one, fidelity=compact]"
    turns = [call.turn and (call.turn.handle, call.turn.number) for call in (await walk(graph)).of("agent")]
    assert turns == [("one", 1), ("two", 1), ("one", 2), None]


FORK = "fork [shape=component]\njoin [shape=tripleoctagon]\nstart -> fork\nfork -> a -> join\nfork -> b -> join\n"


async def test_branches_keep_their_context_to_themselves_and_the_best_is_taken(walk):
    graph = FORK + 'join -> leaked [condition="secret"]\njoin -> exit\nleaked -> exit\n'
    walked = await walk(graph + command("a", "exit 1") + says("b", context_updates={"secret": 1}))

    assert walked.path == "fork join exit"
    (fork,), (join,) = walked.finished("fork"), walked.finished("join")
    results = fork.updates["parallel.results"].value
    assert (fork.status, [each["status"] for each in results]) == ("partially_succeeded", ["failed", "succeeded"])
    assert join.updates["parallel.fan_in.best_id"].value == "b"
    assert [call.options["take"] for call in walked.of("commit") if "take" in call.options] == [results[1]["head_sha"]]


async def test_a_fan_in_goes_by_score_or_by_its_models_word(walk):
    async def best(graph, **answers):
        walked = await walk(FORK + "join -> exit\n" + graph, **answers)
        return walked.finished("join")[0].updates["parallel.fan_in.best_id"].value

    assert await best("") == "a"
    assert await best(says("b", context_updates={"score": 2})) == "b"
    assert await best('join [prompt="Judge"]', join=["a is slow.\nSo not a, but b."]) == "b"
    assert await best('join [prompt="Judge"]', join=["No idea."]) == "a"


async def test_first_success_fails_only_if_every_branch_does(walk):
    graph = FORK + "join -> exit\nfork [join_policy=first_success]\n" + command("a", "exit 1")
    assert (await walk(graph)).finished("fork")[0].status == "succeeded"
    assert "None of its branches" in (await walk(graph + command("b", "exit 2"))).failure.message


async def test_branches_of_several_nodes_run_until_they_meet(walk):
    walked = await walk(FORK.replace("a -> join", "a -> a2 -> join") + "join -> exit\nfork [max_parallel=1]")
    assert [call.scope[-1].name for call in walked.of("agent")] == ["a", "a2", "b"]
    assert walked.path == "fork join exit"


@pytest.mark.parametrize("fork", [FORK, FORK.replace("a -> join", "a -> a2 -> join")])
async def test_a_goal_gate_in_a_branch_holds_the_exit(walk, fork):
    graph = fork + "join -> exit\n" + command("a", "exit 0", goal_gate=True)

    assert "The goal gate a has not succeeded" in (await walk(graph, a=[exits(1)])).failure.message
    back = await walk(graph + "a [retry_target=fix]\nfix -> fork", a=[exits(1)])
    assert back.path == "fork join fix fork join exit"


async def test_branches_that_meet_at_the_exit_leave_their_gates_to_the_run(walk):
    graph = "fork [shape=component]\nstart -> fork -> a -> a2 -> exit\nfork -> b -> exit\nfix -> fork\n"
    walked = await walk(graph + command("a", "exit 0", goal_gate=True, retry_target="fix"), a=[exits(1)])
    assert walked.path == "fork fix fork exit"


async def test_the_breaker_and_the_visit_limits_reach_into_branches(walk):
    loop = FORK + 'join -> fork\njoin -> exit [condition="never"]\nmax_node_visits=7\n'

    walked = await walk(loop + command("a", "exit 1 same"))
    assert "a has failed 3 times in the same way" in walked.failure.message
    assert len(walked.finished("a")) == 3
    assert "has reached a 2 times" in (await walk(loop + "a [max_visits=2]")).failure.message


async def test_a_branch_that_fails_with_no_way_on_fails_only_itself(walk):
    graph = FORK.replace("a -> join", 'a -> a2 [condition="outcome=succeeded"]\na2 -> join\na -> stuck')
    walked = await walk(graph + "join -> exit\n" + command("a", "exit 1") + command("stuck", "exit 1"))
    assert (walked.path, walked.finished("fork")[0].status) == ("fork join exit", "partially_succeeded")


async def test_a_child_graph_hands_back_its_changes_or_its_failure(walk):
    async def managed(child):
        graph = node("boss", shape="house", stack__child_dot_source=dot(f"start -> inner -> exit\n{child}"))
        return await walk(graph + 'start -> boss\nboss -> exit [condition="found=yes"]\nboss -> sorry -> exit')

    assert (await managed(says("inner", context_updates={"found": "yes"}))).path == "boss exit"
    walked = await managed(command("inner", "exit 1", goal_gate=True))
    assert (walked.path, walked.finished("boss")[0].status) == ("boss sorry exit", "failed")


@pytest.mark.parametrize(
    ("reply", "report"),
    [
        ('{"outcome": "failed"} and then {"outcome": "skipped"} {"other": 1}', {"outcome": "skipped"}),
        ('```json\n{"a": {"failure_reason": "}{"}}\n```', {"failure_reason": "}{"}),
        ('{"outcome": "failed", "context_updates": {"n": 1}}', {"outcome": "failed", "context_updates": {"n": 1}}),
        ('The "outcome" is {"outcome": unclosed', None),
        ('{"context_updates": {"n": NaN}}', None),
    ],
)
def test_the_report_is_the_object_that_starts_last(reply, report):
    assert find_report(reply) == report

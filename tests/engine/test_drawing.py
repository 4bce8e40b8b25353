from tests.support.queries import parts


def test_a_scripts_run_is_drawn_as_its_operations(engine):
    gate = engine.gate()
    run = engine.launch(f"await shell('echo one'); await shell(`{gate.command}`)")
    gate.reached()
    drawn = parts(engine.output("graph", run))
    assert drawn["run_0"] == ("completed", ["echo one", "(completed)"])
    assert drawn["run_1"][0] == "running"


def test_a_graphs_run_shows_where_it_has_been_and_where_it_is(engine):
    gate = engine.gate()
    engine.write("child.fabro", 'digraph Child { start -> check -> exit; check [type=command, script="true"] }')
    engine.write("gate.sh", gate.command)
    engine.write(
        "tour.fabro",
        """digraph Tour { rankdir=LR
            start; exit; node [shape=parallelogram, script="true"]
            test [script="test -e fixed"]; fix [script="touch fixed"]; hold [script="bash gate.sh"]
            fork [shape=component]; bad [script="false"]; join [shape=tripleoctagon]
            inner [shape=house, stack.child_workflow="child.fabro"]

            start -> test
            test -> fork [condition="outcome=succeeded"]
            test -> never [condition="outcome=skipped"]
            test -> fix -> test
            fork -> good -> join; fork -> bad -> join
            join -> inner -> hold -> exit; never -> exit
        }""",
    )
    run = engine.launch(None, script_path="tour.fabro")
    gate.reached()
    svg = engine.output("graph", run[:8])
    drawn = parts(svg)
    states = {name: drawn[name][0] for name in ("good", "bad", "fork", "inner/check", "hold", "never", "exit")}
    assert list(states.values()) == [
        "succeeded",
        "failed",
        "partially_succeeded",
        "succeeded",
        "running",
        "node",
        "node",
    ]
    assert drawn["test"] == ("succeeded", ["test", "(succeeded, visit 2)"])
    untaken = {name for name, (kind, _) in drawn.items() if kind == "edge"}
    assert untaken == {"test->never", "never->exit", "hold->exit", "inner->inner/start"}
    assert "fork->join" not in drawn

    gate.open()
    engine.wait(run)
    drawn = parts(engine.output("graph", run))
    assert (drawn["hold"][0], drawn["hold->exit"][0], drawn["exit"][0]) == ("succeeded", "taken", "succeeded")


def test_long_branches_and_a_leap_to_a_retry_target_are_drawn(engine):
    engine.write(
        "leap.fabro",
        """digraph Leap { start; exit; node [shape=parallelogram, script="true"]
            fork [shape=component]; join [shape=tripleoctagon]
            check [script="false", retry_target=mend]
            start -> fork; fork -> a -> a2 -> join; fork -> b -> join; join -> check; mend -> exit
        }""",
    )
    run = engine.launch(None, script_path="leap.fabro")
    engine.wait(run)
    edges = {name: look for name, look in parts(engine.output("graph", run)).items() if "->" in name}
    assert edges.pop("check->mend") == ("taken", ["retry target"])
    assert list(edges.values()) == [("taken", [])] * 8

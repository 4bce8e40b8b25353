from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"


def parts(svg):
    """Each node's and edge's last class, and its text, by its name."""
    groups = (group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("class") != "graph")
    return {
        group.findtext(f"{SVG}title"): (
            group.get("class").split()[-1],
            [text.text for text in group.iter(f"{SVG}text")],
        )
        for group in groups
    }


def test_a_file_is_drawn_with_its_labels_as_text_and_none_of_its_other_attributes(world):
    world.write(
        "odd.fabro",
        r"""digraph Odd { graph [stylesheet="evil.css", rankdir=LR]
            a [label="{{ inputs.label }}", shape=record, image="/etc/evil.png", URL="javascript:evil()"]
            start -> a [label="<i>\\G</i>", href="evil"]; a -> exit; exit -> a }""",
    )
    done = world.ctl("graph", "odd.fabro", "--input", r'{"label": "<b>&lt; \"\\N|\u0007"}', "--output", "odd.svg")
    assert (done.returncode, done.stdout) == (0, "")
    assert "odd.fabro:3: error" in done.stderr and "[exit_no_outgoing]" in done.stderr
    svg = (world.project / "odd.svg").read_text()
    assert parts(svg)["a"][1][0].strip() == '<b>&lt; "\\N|'
    assert parts(svg)["start->a"][1] == ["<i>\\G</i>"]
    assert "evil" not in svg


def test_the_outputs_ending_gives_its_format_and_no_source_is_written_over(world):
    graph = 'digraph G { nap [shape=insulator, duration="1s"]; start -> nap -> exit }'
    source = world.write("a.fabro", graph)

    assert "ends in .svg, .png or .pdf" in world.ctl("graph", "a.fabro", "--output", "a.fabro").stderr
    assert source.read_text() == graph
    for name, opening in (("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")):
        world.output("graph", "a.fabro", "--output", name)
        assert (world.project / name).read_bytes().startswith(opening)
    assert "<title>nap</title>\n<ellipse" in (world.project / "a.svg").read_text()


def test_what_cannot_be_drawn_is_explained(world):
    world.write("flow.js", "return 1")
    world.write("broken.fabro", "digraph G {\n a -- b }")
    world.write("fine.fabro", "digraph G { start -> exit }")
    assert "give the ID of its run" in world.ctl("graph", "flow.js").stderr
    assert "broken.fabro:2: Edges have a direction." in world.ctl("graph", "broken.fabro").stderr
    assert world.ctl("graph", "abc123").stderr.startswith("RUN_NOT_FOUND")
    done = world.ctl("graph", "fine.fabro", "-o", "fine.svg", env={**world.env, "PATH": str(world.project)})
    assert done.stderr.startswith("GRAPHVIZ_FAILED") and "apt install graphviz" in done.stderr
    assert not (world.project / "fine.svg").exists()


def test_a_scripts_run_is_drawn_as_its_operations(world):
    gate = world.gate()
    run = world.launch(f"await shell('echo one'); await shell(`{gate.command}`)")
    gate.reached()
    drawn = parts(world.output("graph", run))
    assert drawn["run_0"] == ("completed", ["echo one", "(completed)"])
    assert drawn["run_1"][0] == "running"


def test_a_graphs_run_shows_where_it_has_been_and_where_it_is(world):
    gate = world.gate()
    world.write("child.fabro", 'digraph Child { start -> check -> exit; check [type=command, script="true"] }')
    world.write("gate.sh", gate.command)
    world.write(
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
    run = world.launch(None, script_path="tour.fabro")
    gate.reached()
    svg = world.output("graph", run[:8])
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
    world.wait(run)
    drawn = parts(world.output("graph", run))
    assert (drawn["hold"][0], drawn["hold->exit"][0], drawn["exit"][0]) == ("succeeded", "taken", "succeeded")


def test_long_branches_and_a_leap_to_a_retry_target_are_drawn(world):
    world.write(
        "leap.fabro",
        """digraph Leap { start; exit; node [shape=parallelogram, script="true"]
            fork [shape=component]; join [shape=tripleoctagon]
            check [script="false", retry_target=mend]
            start -> fork; fork -> a -> a2 -> join; fork -> b -> join; join -> check; mend -> exit
        }""",
    )
    run = world.launch(None, script_path="leap.fabro")
    world.wait(run)
    edges = {name: look for name, look in parts(world.output("graph", run)).items() if "->" in name}
    assert edges.pop("check->mend") == ("taken", ["retry target"])
    assert list(edges.values()) == [("taken", [])] * 8

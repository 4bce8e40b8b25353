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


def test_what_cannot_be_drawn_is_explained(world):
    world.write("flow.js", "return 1")
    world.write("broken.fabro", "digraph G {\n a -- b }")
    world.write("fine.fabro", "digraph G { start -> exit }")
    assert "give the ID of its run" in world.ctl("graph", "flow.js").stderr
    assert "Edges have a direction. (line 2)" in world.ctl("graph", "broken.fabro").stderr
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

from tests.support.queries import parts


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
    assert "broken.fabro:2: Undirected edges are not supported." in world.ctl("graph", "broken.fabro").stderr
    assert world.ctl("graph", "abc123").stderr.startswith("RUN_NOT_FOUND")
    done = world.ctl("graph", "fine.fabro", "-o", "fine.svg", env={**world.env, "PATH": str(world.project)})
    assert done.stderr.startswith("GRAPHVIZ_FAILED") and "apt install graphviz" in done.stderr
    assert not (world.project / "fine.svg").exists()

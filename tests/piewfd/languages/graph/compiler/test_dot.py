import os
import random
import subprocess
import sys

import msgspec
import pytest

from piewf_protocol.graph import CompiledGraph
from piewfd.languages.graph.compiler.load import is_graph

RICH = r"""// A comment before it
digraph Rich {
    graph [goal="Mend {{ inputs.what | default('it') }}", model_stylesheet="* { model: a; } .loop { backend: cli }"]
    start [shape=Mdiamond]; exit [shape=Msquare]
    subgraph inner { label="Loop"
        fix [prompt="Déjà vu:
$goal", timeout=90s]
    }
    {% if true %}
    test [shape=parallelogram, script="make \"a b\"", goal_gate=true, retry_target=fix] /* note */
    {% endif %}
    start -> fix -> test
    test -> exit [condition="outcome=succeeded && x matches a+", weight=-2]
    test -> fix
}
"""


def test_statements_values_and_escapes(project):
    graph = project.graph(r"""
        rankdir=LR; graph [goal="a // b /* c */"]
        a [prompt="one\ntwo\t\"q\" \\n \d", model=gpt-5.2, label=1.50, my.key=-3, on=true]
        start -> a -> exit [weight=2]
    """)
    assert (graph.name, graph.goal) == ("Flow", "a // b /* c */")
    node = graph.nodes["a"]
    assert (node.prompt, node.model, node.label, node.line) == ('one\ntwo\t"q" \\n \\d', "gpt-5.2", "1.50", 3)
    assert (node.attributes["my.key"], node.attributes["on"]) == (-3, True)
    assert [(edge.source, edge.target, edge.weight) for edge in graph.edges] == [("start", "a", 2), ("a", "exit", 2)]


def test_strings_and_comments_span_lines(project):
    nodes = project.graph('a [type=command, script="make \\\nall", timeout=0] /* one\ntwo */\nb').nodes
    assert (nodes["a"].script, nodes["a"].timeout_ms, nodes["b"].line) == ("make \\\nall", None, 5)


def test_quoted_numbers_booleans_and_durations_count(project):
    graph = project.graph("""
        graph [stall_timeout="1200", max_node_visits="20"]
        a [goal_gate="true", max_retries="3", timeout=250ms, project_memory="false"]
        pause [shape=insulator, duration="2m"]
        start -> a -> pause -> exit
    """)
    node = graph.nodes["a"]
    assert (graph.stall_timeout_ms, graph.max_node_visits, graph.nodes["pause"].duration_ms) == (1_200_000, 20, 120_000)
    assert (node.goal_gate, node.max_retries, node.timeout_ms, node.project_memory) == (True, 3, 250, False)


def test_a_node_has_the_defaults_of_its_first_mention_and_a_subgraphs_cover_all_of_it(project):
    nodes = project.graph("""
        start -> early
        node [model=outer]
        subgraph cluster_x { inside; node [model=inner]; label="Loop A!"; subgraph { deeper } early [label=E] }
        late [label=L]; late [prompt=P, class="x, y"]
    """).nodes
    models = {name: nodes[name].model for name in ("early", "inside", "deeper", "late")}
    assert models == {"early": None, "inside": "inner", "deeper": "inner", "late": "outer"}
    assert [nodes[name].classes for name in models] == [["loop-a"], ["loop-a"], [], ["x", "y"]]
    assert (nodes["late"].label, nodes["late"].prompt, nodes["early"].prompt) == ("L", "P", "E")


def test_a_type_beats_a_shape_and_older_spellings_are_known(project):
    text = """digraph G { start; end; a [shape=tab, type=human]; b [codergen_mode=one_shot]
              c [type=tool, tool_command="ls"]; d [shape=star] }"""
    nodes = project.load(text=text).compiled.graph.nodes
    assert [node.handler for node in nodes.values()] == ["start", "exit", "human", "prompt", "command", "agent"]
    assert nodes["c"].script == "ls"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nstrict digraph G {}", "strict"),
        ("\ngraph G { a -- b }", "begins with `digraph`"),
        ("\ndigraph { a }", "no name"),
        ("digraph G {\na -- b }", "Undirected"),
        ("digraph G {\na:n -> b }", "ports"),
        ("digraph G {\na [label=<b>] }", "HTML"),
        ("digraph G {\na -> {b c} }", "grouped"),
        ('digraph G {\n"a b" -> c }', "cannot be in quotes"),
        ("digraph G {\na [max-retries=1] }", "cannot hold `-`"),
        ("digraph G {\na [x=1][y=2] }", "one list"),
        ("digraph G {\na [x=1 y=2] }", "need a comma"),
        ("digraph G {\na [x=1,] }", "comma cannot follow"),
        ("digraph G {\nsubgraph s { a }; }", "follow a subgraph"),
        ('digraph G {\na [x="b] }', "string is not closed"),
        ("digraph G {\n/* a }", "comment is not closed"),
        ("digraph G {\na -> b\n\n", "ends before"),
        ("digraph G { a }\ndigraph H {}", "after the end"),
        ("digraph G {\n1a }", "found `1a`"),
    ],
)
def test_dot_outside_the_subset_is_explained(project, text, said):
    reading = project.load(text=text)
    (error,) = reading.diagnostics
    assert (error.rule, error.line, reading.nodes) == ("syntax", 2, None)
    assert said in error.message and error.fix


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them_give_the_same_blueprint(project, encoding, newline):
    files = {
        "workflow.toml": '_version = 1\n[[run.prepare.steps]]\nscript = """\na\nb"""\n',
        "workflow.fabro": RICH.replace("start -> fix", 'ask [prompt="@ask.md"]; start -> ask -> fix'),
        "ask.md": "Ça va?\n{{ goal }}\n",
    }
    for name, text in files.items():
        project.write(name, text.encode())
    clean = project.load("workflow.toml")
    for name, text in files.items():
        project.write(name, text.replace("\n", newline).encode(encoding))
    assert clean.compiled and project.load("workflow.toml") == clean


def test_a_file_that_cannot_be_read_says_why(project):
    project.write("latin.fabro", RICH.encode("latin-1"))
    project.write("unmarked.fabro", "digraph G {}".encode("utf-16-le"))
    project.write("wide.fabro", "digraph G {}".encode("utf-16"))
    project.write("empty.fabro", "")
    os.mkfifo(project.folder / "pipe.fabro")
    causes = {"latin": "not UTF-8", "unmarked": "NUL", "empty": "no graph", "pipe": "regular", "gone": "No such file"}
    for name, cause in {**causes, "wide": "not UTF-8"}.items():
        (error,) = project.load(f"{name}.fabro").diagnostics
        assert cause in error.message
    assert project.load("latin.fabro").diagnostics[0].line == 6


def test_no_damage_to_a_graph_makes_loading_raise(project):
    dice = random.Random(6)
    plain = (
        RICH.replace("{{ inputs.what | default('it') }}", "it").replace("{% if true %}", "").replace("{% endif %}", "")
    )
    pieces = [*'{}[]";,=@\\\n\0#-', "->", "subgraph", "import=x,", "shape=house,", "9" * 5000, "\ufdd0"]
    valid = 0
    for _ in range(500):
        at = dice.randrange(len(plain))
        reading = project.load(text=plain[:at] + dice.choice(pieces) + plain[at + dice.randint(0, 3) :])
        if reading.compiled:
            valid += 1
            assert msgspec.json.decode(msgspec.json.encode(reading.compiled), type=CompiledGraph) == reading.compiled
        else:
            assert all(found.line and found.fix for found in reading.diagnostics)
    assert 0 < valid < 500


def test_defaults_and_subgraphs_cannot_grow_without_bound(project):
    many = " ".join(f"n{index}" for index in range(100))
    assert project.error(f'node [prompt="{"x" * 1_000_000}"] {many}').rule == "too_large"
    assert "deep" in project.error("subgraph {" * 5000 + "}" * 5000).message


def test_a_graph_is_told_from_a_script():
    graphs = ["digraph G {", "\ufeff// a\r\n/* b */ strict digraph {", "graph X {", "digraph{", "{# a #}\ndigraph G\n{"]
    scripts = [
        "graph\nX\n{}",
        "digraph\n{}",
        "graph in {}",
        "graph instanceof {}",
        "// digraph G {\nreturn 1",
        "graphs",
    ]
    assert all(is_graph(None, text) for text in graphs)
    assert not any(is_graph("flow.js", text) for text in scripts)
    assert all(is_graph(name, None) for name in ("a.fabro", "a.DOT", "a.gv", "workflow.toml"))


def test_the_daemon_starts_without_the_parser_or_the_templates():
    code = "import sys, piewfd.server.daemon; print({'lark', 'minijinja'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

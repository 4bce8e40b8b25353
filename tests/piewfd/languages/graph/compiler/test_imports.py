import pytest

CHECKS = "lint [label=L, model=own]; test [label=T, retry_target=lint]\nstart -> lint -> test -> exit"


def ends(graph):
    return [(edge.source, edge.target) for edge in graph.edges]


def test_an_import_takes_the_place_of_its_node(project):
    project.flow("lib/checks.fabro", f'goal=dropped; {CHECKS}; test [prompt="@test.md"]')
    project.write("lib/test.md", "Test $goal")
    graph = project.graph("""
        goal=it; retry_target=My_Checks; model_stylesheet=".mychecks { provider: p }"
        My_Checks [import="lib/checks.fabro", model=given, class=slow]
        start -> My_Checks [label=In]; My_Checks -> exit [weight=3]
    """)
    lint, test = graph.nodes["My_Checks.lint"], graph.nodes["My_Checks.test"]
    assert list(graph.nodes) == ["start", "exit", lint.id, test.id]
    assert ends(graph) == [(lint.id, test.id), ("start", lint.id), (test.id, "exit")]
    assert (graph.edges[1].label, graph.edges[2].weight) == ("In", 3)
    assert (lint.model, test.model, test.provider, test.classes) == ("own", "given", "p", ["slow", "mychecks"])
    assert (test.prompt, test.retry_target, graph.retry_target, test.line) == ("Test it", lint.id, lint.id, 3)


def test_imports_nest_follow_each_other_and_are_bypassed_if_empty(project):
    project.flow("one.fabro", "x [label=X]; start -> x -> exit")
    project.flow("none.fabro", "start -> exit")
    project.flow("two.fabro", 'node [import="one.fabro"]; start -> p -> q -> exit')
    graph = project.graph('a [import="two.fabro"]; b [import="none.fabro"]; start -> a -> b -> exit')
    assert sorted(ends(graph)) == [("a.p.x", "a.q.x"), ("a.q.x", "exit"), ("start", "a.p.x")]


@pytest.mark.parametrize(
    ("part", "extra", "said"),
    [
        (CHECKS, "i -> i", "to itself"),
        (CHECKS, "i [prompt=x]", "does not accept `prompt`"),
        (f"{CHECKS}; lint -> exit", "", "exactly one edge"),
        (f"{CHECKS}; end", "", "one start and one exit"),
        ("start -> a [condition=x]; a -> exit", "", "cannot have `condition`"),
        ("a; start -> exit", "", "straight to its exit"),
        ("start -> exit", "start -> i [label=Go]", "is empty"),
        ('j [import="./flow.fabro"]; start -> j -> exit', "", "flow.fabro -> part.fabro -> flow.fabro"),
    ],
)
def test_an_import_that_cannot_be_spliced_is_refused(project, part, extra, said):
    project.flow("part.fabro", part)
    error = project.error(f'i [import="part.fabro"]; start -> i -> exit; {extra}')
    assert error.rule == "import_error" and said in error.message


def test_a_fault_in_an_imported_node_points_into_its_file(project):
    part = project.flow("part.fabro", f"{CHECKS}\ntest [max_visits=lots]")
    error = project.error('i [import="part.fabro"]; start -> i -> exit')
    assert (error.file, error.line, error.node_id) == (str(part), 4, "i.test")


def test_imports_that_multiply_are_stopped(project):
    project.flow("0.fabro", f'x [prompt="{"x" * 50_000}"]; start -> x -> exit')
    for level in range(1, 12):
        project.flow(f"{level}.fabro", f'node [import="{level - 1}.fabro"]; start -> a -> b -> c -> d -> exit')
    assert [found.rule for found in project.load("11.fabro").diagnostics] == ["too_large"]


def test_a_child_graph_is_loaded_and_linted_with_its_parent(project):
    project.flow("lib/child.fabro", 'a [prompt="$goal"]; start -> a -> exit')
    project.flow("lib/part.fabro", 'h [shape=house, stack.child_workflow="child.fabro"]; start -> h -> exit')
    body = 'goal=shared; i [import="lib/part.fabro"]; start -> i -> exit'
    assert project.graph(body).nodes["i.h"].child.nodes["a"].prompt == "shared"
    assert project.read(body).nodes == 3

    child = project.flow("lib/child.fabro", "start -> exit\nexit -> a")
    error = project.error(body)
    assert (error.rule, error.file, error.line) == ("exit_no_outgoing", str(child), 3)

    project.flow("lib/child.fabro", 'again [shape=house, stack.child_dotfile="../flow.fabro"]')
    assert "contain each other" in project.error(body).message

import pytest


def test_inputs_and_the_goal_reach_prompts_and_files(project):
    project.write("prompts/a.md", "{{ goal | upper }}, $goal, $goals, $$goal, {{ inputs.on }} {{ inputs.all }}\n")
    body = """
        goal="mend {{ inputs.what }}"
        a [prompt="@prompts/a.md", max_retries={{ inputs.n }}]; b [label="{{ goal }}"]
        c [type=command, script="echo $goal ${#list[@]} {% raw %}{{.Id}}{% endraw %} {{ inputs.all[0] | quote }}"]
    """
    inputs = {"what": "it", "n": 2, "on": True, "all": ["a b"]}
    nodes = project.graph(body, inputs=inputs).nodes
    assert nodes["a"].prompt == 'MEND IT, mend it, $goals, $goal, true ["a b"]\n'
    assert (nodes["a"].max_retries, nodes["b"].prompt) == (2, "mend it")
    assert nodes["c"].script == "echo $goal ${#list[@]} {{.Id}} 'a b'"
    assert project.graph(body, inputs=inputs, goal="other").nodes["b"].prompt == "other"


@pytest.mark.parametrize(
    "text", ['"] evil [x="', "@private.md", "{{ 6 * 7 }} {% if", "$goal", "C:\\new\\", "*/ one\ntwo", "naïve ✓"]
)
def test_what_came_from_an_input_stays_text(project, text):
    project.write("private.md", "private")
    project.write("a.md", "{{ inputs.x }}")
    project.flow("part.fabro", 'p [prompt="{{ inputs.x }}"]; start -> p -> exit')
    body = """
        /* {{ inputs.x }} */ a [prompt="{{ inputs.x }}"]; b [prompt="@a.md"]; c [prompt="$goal"]
        d [prompt="{{ goal }}"]; i [import="part.fabro"]
        h [shape=house, stack.child_dot_source="digraph C { start -> k -> exit; k [prompt=\\"{{ inputs.x }}\\"] }"]
    """
    graph = project.graph(body, inputs={"x": text}, goal=text)
    assert list(graph.nodes) == ["start", "exit", "a", "b", "c", "d", "i.p", "h"]
    prompts = {graph.nodes[name].prompt for name in ("a", "b", "c", "d", "i.p")}
    assert prompts == {graph.goal} == {graph.nodes["h"].child.nodes["k"].prompt} == {text}
    assert graph.nodes["h"].line == 4


def test_a_loop_makes_nodes_and_lines_are_those_of_the_file(project):
    reading = project.read(
        """
        {% for name in inputs.names %}
        check_{{ name }} [prompt="Check {{ name }}"]
        start -> check_{{ name }} -> exit
        {% endfor %}
        {# two
           lines #}
        lost [label=L]
        """,
        inputs={"names": ["a", "b", "c"]},
    )
    assert [node.line for node in reading.compiled.graph.nodes.values()] == [1, 1, 3, 3, 3, 8]
    assert [(found.rule, found.line) for found in reading.diagnostics] == [("reachability", 8)]


def test_a_value_is_read_as_dot_only_if_it_is_marked_safe(project):
    assert "| safe" in project.error("{{ inputs.x }}", inputs={"x": "a [label=A]"}).fix
    assert project.graph("{{ inputs.x | safe }}", inputs={"x": "a [label=A]"}).nodes["a"].label == "A"


def test_a_fault_names_the_file_and_the_line(project):
    prompt = project.write("a.md", "one\n{{ inputs.nmae }}")
    error = project.error('a [prompt="@a.md"]', inputs={"name": 1})
    assert (error.rule, error.file, error.line) == ("template", str(prompt), 2)
    assert "Did you mean `name`?" in error.fix
    assert "{% raw %}" in project.error('a [script="{{.Id}}"]').fix
    error = project.error('\na\nb [prompt="{{ env.KEY }}"]', env={"KEY": "hunter2"})
    assert error.line == 3 and "`env`" in error.message and "hunter2" not in repr(error)


def test_a_file_may_be_above_the_graph_or_in_the_home_folder(project):
    project.write("../home/goal.md", "from home")
    project.write("../above.md", "from above")
    graph = project.graph('goal="@~/goal.md"; a [prompt="@../above.md"]')
    assert (graph.goal, graph.nodes["a"].prompt) == ("from home", "from above")


@pytest.mark.parametrize(
    "template",
    [
        "{% for i in range(99999) %}{% for j in range(99999) %}x{% endfor %}{% endfor %}",
        "{{ 1" + "+1" * 300_000 + " }}",
    ],
    ids=["endless", "deep"],
)
def test_a_runaway_template_is_an_error_and_the_next_is_still_read(project, template):
    project.write("a.md", template)
    project.write("b.md", "{{ 1 }}")
    assert "too much" in project.error('a [prompt="@a.md"]; b [prompt="@b.md"]').message

import pytest

# Line 2 is sound. Each case goes on line 3.
SOUND = "a [label=A]; b [label=B]; start -> a -> b -> exit\n"

ERRORS = [
    ("start_node", "again [shape=Mdiamond]"),
    ("terminal_node", "a -> end"),
    ("start_no_incoming", "a -> start"),
    ("exit_no_outgoing", "exit -> a"),
    ("condition_syntax", 'a -> exit [condition="outcome==succeeded"]'),
    ("condition_syntax", 'a -> exit [condition="x matches ("]'),
    ("stylesheet_syntax", 'model_stylesheet="* { model }"'),
    ("freeform_edge_count", "a [shape=hexagon]; a -> b [freeform=true]; a -> exit [freeform=true]"),
    ("random_selection_no_conditions", "a [selection=random]; a -> exit [condition=x]"),
    ("all_conditional_edges", "c [label=C]; a -> c; c -> exit [condition=x]"),
    ("unresolved_file_ref", 'a [prompt="@gone.md"]'),
    ("unresolved_file_ref", 'goal="@gone.md"'),
    ("import_error", 'c [import="gone.fabro"]; a -> c -> b'),
    ("child_workflow", "c [shape=house]; a -> c -> b"),
    ("attribute_value", "a [max_retries=many]"),
    ("attribute_value", "a [goal_gate=yes]"),
    ("attribute_value", 'a [timeout="soon"]'),
    ("attribute_value", "a [shape=component, max_parallel=0]"),
    ("attribute_value", "a [shape=parallelogram, script=x, language=ruby]"),
    ("attribute_value", "c [shape=insulator]; a -> c -> b"),
]
WARNINGS = [
    ("reachability", "c [label=C]"),
    ("type_known", "a [type=humans]"),
    ("fidelity_valid", "a [fidelity=most]"),
    ("fidelity_valid", "a -> b [fidelity=most]"),
    ("fidelity_valid", "default_fidelity=most"),
    ("selection_valid", "a [selection=any]"),
    ("retry_policy_valid", "a [retry_policy=eager]"),
    ("backend_valid", "a [backend=web]"),
    ("join_policy_valid", "a [shape=component, join_policy=quorum]"),
    ("direction_valid", "rankdir=UP"),
    ("retry_target_exists", "a [fallback_retry_target=gone]"),
    ("retry_target_exists", "retry_target=gone"),
    ("goal_gate_has_retry", "a [goal_gate=true]"),
    ("prompt_on_llm_nodes", "a -> c -> b"),
    ("thread_id_requires_fidelity_full", "a [thread_id=t]"),
    ("thread_id_requires_fidelity_full", "a -> b [thread_id=t]"),
    ("thread_id_requires_fidelity_full", "default_thread=t"),
    ("reserved_keyword_node_id", "if [label=If]; a -> if -> b"),
    ("script_absolute_cd", 'a [shape=parallelogram, script="ls && cd /srv"]'),
    ("script_on_command_nodes", "c [shape=parallelogram]; a -> c -> b"),
    ("edge_target_exists", "a [shape=hexagon, human.default_choice=gone]"),
    ("attribute_known", "a [max_retrys=1]"),
    ("attribute_known", "a [script=ls]"),
    ("attribute_repeated", "a [prompt=x, prompt=y]"),
    ("stylesheet_property_known", 'model_stylesheet="* { modle: x }"'),
]


@pytest.mark.parametrize(
    ("severity", "rule", "case"),
    [*(("error", *case) for case in ERRORS), *(("warning", *case) for case in WARNINGS)],
)
def test_each_rule_names_its_line_and_only_errors_block(project, severity, rule, case):
    reading = project.read(SOUND + case)
    (found,) = (found for found in reading.diagnostics if severity in ("warning", found.severity))
    assert (found.rule, found.severity, found.line, found.file) == (rule, severity, 3, reading.source_path)
    assert found.fix
    assert (reading.compiled is None) == (severity == "error")


@pytest.mark.parametrize(
    "case",
    [
        "",
        'a -> exit [condition="outcome=success || context.failure_class=structural || mood=fine"]',
        "a [thread_id=t, fidelity=full, goal_gate=true, retry_target=mend]; mend [label=M]; mend -> a",
        'a [shape=parallelogram, script="cd src && abcd /x", color=red, fontsize=9, style=filled]',
    ],
)
def test_a_sound_graph_draws_no_remark(project, case):
    assert project.read(SOUND + case).diagnostics == []


def test_a_graph_that_fails_is_still_counted(project):
    reading = project.load(text='digraph G { a [label=A]; b [label=B]\n a -> b [condition="outcome=done"] }')
    rules = ["start_node", "terminal_node", "all_conditional_edges", "condition_value", "orphan_custom_outcome"]
    assert ([found.rule for found in reading.diagnostics], reading.nodes, reading.edges) == (rules, 2, 1)


def test_a_mistyped_target_is_noticed_though_the_edge_makes_it_a_node(project):
    found = project.read("review [label=R]; start -> review -> exit\nreview -> reveiw").diagnostics[0]
    assert (found.rule, found.line, found.node_id) == ("edge_target_exists", 3, "reveiw")
    assert "Did you mean `review`?" in found.fix


def test_the_stylesheet_ranks_its_rules_and_yields_to_the_node(project):
    nodes = project.graph("""
        model_stylesheet="#d { model: id } .y { model: y } .x { model: x } tab { model: shape; } * { model: old }
                          * { model: any; provider: p; reasoning_effort: low; backend: cli }"
        a; b [shape=tab]; c [shape=tab, class="x,y"]; d [class=x]; e [class=x, model=own]
    """).nodes
    assert [nodes[name].model for name in "abcde"] == ["any", "shape", "x", "id", "own"]
    assert {(nodes[n].provider, nodes[n].reasoning_effort, nodes[n].backend) for n in "abcde"} == {("p", "low", "cli")}


@pytest.mark.parametrize(
    "rule", [".a, .b { model: x }", "/* c */ * { model: x }", "* { model: x", "{ model: x }", "* { model: x speed: y }"]
)
def test_a_fault_in_a_stylesheet_has_its_own_line(project, rule):
    error = project.error(f'model_stylesheet="\n* {{ model: llama3:8b }}\n{rule}"')
    assert (error.rule, error.line) == ("stylesheet_syntax", 4)


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("outcome=suceeded", "Did you mean `succeeded`?"),
        ("outcome='succeeded'", "Did you mean `succeeded`?"),
        ("x && context.outcome!=failure", "Did you mean `failed`?"),
        ("outcome=FAILED", "Did you mean `failed`?"),
        ("outcome=approved", "Use one of: succeeded"),
        ("failure_class=transient", "Did you mean `transient_infra`?"),
        ("preferred_label='Fix'", "Leave them out"),
    ],
)
def test_a_comparison_with_a_word_that_never_comes_is_warned_of(project, condition, advice):
    reading = project.read(SOUND + f'a -> exit [condition="{condition}"]')
    (found,) = reading.diagnostics
    assert (found.rule, found.severity, found.line) == ("condition_value", "warning", 3)
    assert found.fix.startswith(advice)


def test_an_input_that_no_template_reads_is_warned_of(project):
    project.write("more.md", "{% if false %}{{ inputs['in-file'] }}{% endif %}")
    graph = SOUND + 'a [prompt="Use inputs.depht: {{ inputs.depth | default(2) }}"]; b [prompt="@more.md"]'

    (found,) = project.read(graph, inputs={"depht": 3, "in-file": 1}).diagnostics

    assert (found.rule, found.message) == ("input_unused", "No template reads the input `depht`.")
    assert found.fix.startswith("Did you mean `depth`?")
    assert project.read(SOUND + 'a [prompt="{{ inputs }}"]', inputs={"any": 1}).diagnostics == []

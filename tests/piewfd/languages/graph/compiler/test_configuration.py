import pytest

from piewf_protocol.graph import ShellCommand
from piewfd.languages.graph.compiler.load import find_named_graph


@pytest.fixture
def configured(project):
    project.flow("workflow.fabro", 'goal="its own"; start -> exit')
    return lambda toml, **options: project.load(project.write("workflow.toml", toml), **options)


def test_layers_merge_by_key_but_for_inputs_and_lists(project, configured):
    project.write(
        "../home/.fabro/settings.toml",
        """
        [run]
        model = { name = "user", provider = "p", fallbacks = ["u"] }
        inputs = { lost = 1 }
        sandbox.env = { A = "user", B = "user" }
        hooks = [{ id = "x", event = "run_start", script = "user" }, { event = "run_failed", script = "kept" }]
        """,
    )
    project.write(".fabro/project.toml", '[run.model]\nname = "project"\nfallbacks = ["j", "..."]')
    toml = """
        [run]
        model.fallbacks = ["...", "w"]
        inputs = { a = 1, b = 2, day = 2020-01-02 }
        sandbox = { provider = "docker", network = false, env = { B = "own" } }
        execution = { mode = "dry_run", approval = "auto", retros = true }
        [[run.hooks]]
        id = "x"
        event = "stage_start"
        command = ["echo", "a b"]
        timeout = "2s"
    """
    reading = configured(toml, inputs={"b": 3})
    merged = reading.compiled.configuration
    assert (merged.model, merged.provider, merged.fallbacks) == ("project", "p", ["j", "u", "w"])
    assert (merged.inputs, merged.env) == ({"a": 1, "b": 3, "day": "2020-01-02"}, {"A": "user", "B": "own"})
    assert (merged.sandbox, merged.network) == ("docker", False)
    assert merged.dry_run and merged.auto_approve and merged.retro
    hooks = [(hook.command, hook.blocking) for hook in merged.hooks]
    assert hooks == [(ShellCommand("echo 'a b'", 2000), True), (ShellCommand("kept", 60_000), False)]
    assert reading.source.startswith("digraph") and [each.rule for each in reading.diagnostics] == ["input_unused"]


def test_an_untrusted_projects_layer_is_not_read(project):
    project.write(".fabro/project.toml", '[[run.prepare.steps]]\nscript = "make"')
    assert project.read("start -> exit").compiled.configuration.prepare == [ShellCommand("make", 300_000)]
    reading = project.read("start -> exit", trusted=False)
    assert reading.compiled.configuration.prepare == []
    assert "--approve" in reading.diagnostics[0].fix


def test_the_launchs_goal_beats_the_files_which_beats_the_graphs(project, configured):
    project.write("goal.md", "filed {{ inputs.x }}")
    cases = [
        ("", None),
        ('run.goal = "set {{ inputs.x }}"', None),
        ('run.goal.file = "goal.md"', None),
        ('run.goal = "a"', "b"),
    ]
    goals = [configured(toml, goal=goal, inputs={"x": "$1"}).compiled.graph.goal for toml, goal in cases]
    assert goals == ["its own", "set $1", "filed $1", "b"]


def test_the_environment_reaches_only_what_is_not_secret(configured):
    toml = """
        [run]
        model.name = "{{ env.MODEL }}"
        sandbox.env.TOKEN = "{{env.KEY}}"
        prepare.steps = [{ script = "login {{  env.KEY }}" }, { command = ["curl", "Bearer {{ env.KEY }}"] }]
    """
    reading = configured(toml, env={"MODEL": "m", "KEY": "hunter2"})
    merged = reading.compiled.configuration
    assert (merged.model, merged.env) == ("m", {"TOKEN": "{{ env.KEY }}"})
    assert merged.prepare == [
        ShellCommand("login {{ env.KEY }}", 300_000),
        ShellCommand('curl "$PIEWF_ARGUMENT_1"', 300_000, {"PIEWF_ARGUMENT_1": "Bearer {{ env.KEY }}"}),
    ]
    assert merged.merged["run"]["sandbox"]["env"] == {"TOKEN": None}
    assert "hunter2" not in repr(reading)


@pytest.mark.parametrize(
    ("toml", "rule", "said"),
    [
        ("\nversion = 1", "config_key", "`_version`"),
        ("\n[vars]", "config_key", "`run.inputs`"),
        ("\n[[hooks]]", "config_key", "`run.hooks`"),
        ('[run.model]\nnmae = "x"', "config_key", "Did you mean `name`?"),
        ("\n_version = 2", "config_value", "_version = 1"),
        ("[run]\nmodel = 1", "config_value", "table"),
        ("\n[run.hooks]", "config_value", "[[run.hooks]]"),
        ("[run.sandbox]\nenv.PORT = 80", "config_value", "quotes"),
        ('[run.prepare]\ntimeout = "soon"', "config_value", "unit"),
        ('\n[[run.prepare.steps]]\nscript = "a"\ncommand = ["b"]', "config_value", "Both"),
        ('\n[[run.hooks]]\nscript = "a"', "config_value", "no event"),
        ('\n[[run.hooks]]\nevent = "run_start"\nscript = "a"\nmatcher = "("', "config_value", "regular expression"),
        ('[run]\nmodel.name = "{{ env.GONE }}"', "config_env", "$GONE"),
        ("[run]\ngoal = ", "config_syntax", "not TOML"),
        ('[run]\ngoal.file = "gone.md"', "unresolved_file_ref", "gone.md"),
        ('[workflow]\ngraph = "gone.fabro"', "file_unreadable", "gone.fabro"),
    ],
)
def test_a_mistake_has_its_line(configured, toml, rule, said):
    reading = configured(toml)
    (error,) = reading.diagnostics
    assert (error.rule, error.line, reading.compiled) == (rule, 2, None)
    assert error.file.endswith("workflow.toml") and said in f"{error.message} {error.fix}"


def test_what_is_meant_for_a_service_is_a_warning(configured):
    reading = configured('''\
        run.goal = """
        [run.pull_request]
        """
        [run.pull_request]
        auto_merge = true
        [[run.hooks]]
        event = "run_start"
        script = "true"
        [[run.hooks]]
        event = "run_complete"
        url = "https://example.com"
        [run.agent.mcps.browser]
        [run.sandbox.daytona]
    ''')
    assert sorted((found.line, found.rule) for found in reading.diagnostics) == [
        (line, "config_unused") for line in (5, 9, 12, 13)
    ]
    assert len(reading.compiled.configuration.hooks) == 1


def test_a_name_is_looked_for_up_to_the_repositorys_root_and_no_further(project):
    toml = project.write(".fabro/workflows/ship/workflow.toml", "_version = 1")
    project.flow(".fabro/workflows/ship/workflow.fabro", "start -> exit")
    below = str(project.write("src/file", "").parent)
    assert find_named_graph(below, "ship") is None
    project.write(".git/HEAD", "")
    assert find_named_graph(below, "ship") == toml
    assert project.load(toml).compiled.slug == "ship"
    assert [find_named_graph(below, name) for name in ("gone", "../workflows/ship", "x" * 999, "\0")] == [None] * 4


def test_a_graph_gets_the_file_beside_it_that_names_it(project):
    def provider(name):
        reading = project.load(project.flow(name, "start -> exit"))
        assert reading.diagnostics == [] and reading.source_path.endswith(name)
        return reading.compiled.configuration.sandbox

    project.write("workflow.toml", 'run.sandbox.provider = "bubblewrap"')
    project.write("named.toml", 'workflow.graph = "./named.fabro"\nrun.sandbox.provider = "local"')
    project.write("other.toml", "unknown = 1\nworkflow.graph = 2")

    assert [provider(f"{name}.fabro") for name in ("workflow", "named", "other")] == ["bubblewrap", "local", None]


@pytest.mark.parametrize(("content", "rule"), [("[run", "config_syntax"), (b"\xff", "file_unreadable")])
def test_a_broken_file_beside_a_graph_refuses_it_only_if_it_may_be_its_own(project, content, rule):
    project.write("workflow.toml", content)

    assert [each.rule for each in project.load(project.flow("workflow.fabro", "start -> exit")).diagnostics] == [rule]
    assert project.read("start -> exit").compiled

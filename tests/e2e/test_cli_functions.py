"""Registered functions from the command line: `run NAME`, `catalog` and `export`."""

import json

import pytest

from piewf_protocol.methods import List
from tests.support.extensions import function, registering


def test_a_function_takes_its_input_from_flags_and_shares_the_line_with_the_launcher(world):
    world.install("commands.ts")

    def mirrored(*words):
        return json.loads(world.output("run", *words))

    assert mirrored("mirror", "cats", "--tag", "a", "--tag=b", "--no-dry-run", "--concurrency", "2") == {
        "topic": "cats",
        "tag": ["a", "b"],
        "dryRun": False,
        "maxItems": 3,
    }
    assert mirrored("--name", "outer", "mirror", "x", "--name", "inner", "--no-approve", "--", "--approve") == {
        "topic": "x",
        "name": "inner",
        "approve": True,
        "maxItems": 3,
    }
    assert mirrored("mirror", "--", "--help")["topic"] == "--help"
    assert mirrored("mirror", "--input", '{"topic": "t", "limits": {"a": 1}}')["limits"] == {"a": 1}
    assert [run.workflow_name for run in world.call(List())] == ["mirror", "mirror", "outer", "mirror"]


def test_help_and_mistakes_come_from_the_schema_and_create_no_run(world):
    world.install("commands.ts")
    shown = world.output("run", "mirror", "--help")

    assert shown.startswith("usage: piewfctl run mirror TOPIC [options]\n\nGives back its input, 100%")
    for part in (
        "--max-items N",
        "(default: 3)",
        "--dry-run, --no-dry-run",
        "only through --input:\n  limits",
        "--budget",
    ):
        assert part in shown
    assert "\x1b" not in shown and "\x07" not in shown
    for words, complaint in [
        ([], "required: --topic"),
        (["x", "--max-items", "many"], "takes an integer"),
        (["x", "--max-items", "0"], "--max-items: 0 is less than the minimum of 1"),
        (["x", "--input", "{}"], "cannot be combined with other arguments"),
        (["--input", "[]"], "must be a JSON object"),
        (["x", "--concurrency", "many"], "invalid int value"),
    ]:
        done = world.ctl("run", "mirror", *words)
        assert done.returncode == 2 and complaint in done.stderr, done.stderr
    assert world.ctl("run", "miror").stderr.startswith(
        "MISSING_WORKFLOW: No extension registers a function miror. Did you mean mirror?"
    )
    assert "Did you mean reviewLoop?" in world.ctl("run", "review-loop", "x").stderr
    assert world.call(List()) == []


@pytest.mark.parametrize("entry", ["index.ts", "index.js"])
def test_a_functions_slip_is_placed_in_its_extension_and_not_in_a_script(world, entry):
    folder = world.agent_folder / "extensions" / "my café (1)"
    world.write(folder / "package.json", {"type": "module"})
    world.write(folder / "lib.js", "export const slip = (input) => {\n\n  return input.no.such;\n};")
    registration = registering(function("slips").replace("() => 1", "slip"))
    file = world.write(folder / entry, f'import {{ slip }} from "./lib.js";\n{registration}')

    said = world.ctl("run", "slips").stderr.splitlines()[-1]

    assert said.startswith(f"SCRIPT_ERROR: The function slips, of {file}, threw: ") and said.endswith(", at lib.js:3")
    assert str(world.failure("\nreturn slips({});")) == f"{said} (line 2 of the workflow)"


def test_a_function_comes_before_a_file_of_its_name(world):
    world.install("commands.ts")
    world.write("mirror", "return 'the file'")
    world.write("plain", "return args")
    world.write("two-words", "return args")
    done = world.ctl("run", "mirror", "x")

    assert json.loads(done.stdout)["topic"] == "x" and "write ./mirror" in done.stderr
    assert world.output("run", "./mirror") == world.output("run", "--script", "mirror") == '"the file"'
    assert world.output("run", "plain", "--input", "7") == world.output("run", "two-words", "--input", "7") == "7"
    assert world.output("run", "plain", "--input", "8", env={**world.env, "PIEWF_PI": "/nowhere"}) == "8"


def test_a_functions_run_is_resumed_and_retried_like_any_other(world):
    world.install_example("function.ts")
    check = "echo >> tries; test $(wc -l < tries) -ge 3"
    held = world.ctl("run", "fixUntilGreen", check, "--budget", '{"agentLaunches": {"hard": 1}}')
    [run] = world.call(List())
    assert "BUDGET_EXHAUSTED" in held.stderr

    resumed = world.output("resume", run.run_id, "--budget", '{"agentLaunches": null}', "--auto-approve")
    paid = len(world.model.requests)

    assert json.loads(resumed) == json.loads(world.output("retry", run.run_id)) == {"green": True, "fixes": 2}
    assert len(world.model.requests) == paid and len(world.lines("tries")) == 3


def test_the_catalog_lists_and_describes_and_says_what_is_missing(world):
    world.install("commands.ts")
    world.install_example("function.ts", world.project / ".pi")
    world.settings({"modelAliases": {"cheap": "scripted/echo:off"}})
    listed, described = world.output("catalog"), world.output("catalog", "mirror")

    assert "  mirror" in listed and "  cheap" in listed and "fixUntilGreen" not in listed
    assert "piewfctl run mirror TOPIC" in described and '"maxItems"' in described
    assert "\x1b" not in listed + described
    assert json.loads(world.output("catalog", "mirror", "--json"))["version"] == "2.1.0"
    assert "--approve" in world.ctl("run", "fixUntilGreen", "true").stderr
    assert "fixUntilGreen" in [
        each["name"] for each in json.loads(world.output("catalog", "--json", "--approve"))["functions"]
    ]
    assert json.loads(world.output("run", "fixUntilGreen", "true", "--approve"))["green"]


def test_an_exported_function_is_a_command_that_replaces_nothing_unasked(world):
    world.install("commands.ts")
    command = world.root / "home" / ".local" / "bin" / "reflect"
    done = world.ctl("export", "mirror", "--name", "reflect")
    assert str(command) in done.stdout and "is not on PATH" in done.stderr

    assert json.loads(world.output("a b", "--tag", "$x", program=command))["tag"] == ["$x"]
    assert world.output("--help", program=command).startswith("usage: reflect TOPIC [options]")

    precious = world.write("precious", "mine")
    (world.project / "link").symlink_to(precious)
    assert "--force" in world.ctl("export", "mirror", "--output", "link").stderr
    world.output("export", "mirror", "--output", "link", "--force")
    assert precious.read_text() == "mine" and not (world.project / "link").is_symlink()
    assert world.ctl("export", "mirror", "--name", "../up").stderr.startswith("INVALID_METADATA")

    (world.agent_folder / "extensions" / "commands.ts").unlink()
    world.write("mirror", "return 'an impostor'")
    assert world.ctl("x", program=command).stderr.startswith("MISSING_WORKFLOW")

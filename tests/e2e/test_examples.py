"""The demo, the examples and the manual's scripts, run as they are written."""

import json
import re
import sys

import pytest

from tests.support.children import Child
from tests.support.pi import install_shim, print_mode, tool
from tests.support.queries import listed
from tests.support.worktrees import with_identity
from tests.support.world import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def example(world, name, arguments):
    return json.loads(world.output("run", EXAMPLES / name, "--input", json.dumps(arguments)))


@pytest.mark.cold
def test_the_demo_lands_three_fixes_and_says_that_its_model_is_scripted(world):
    world.write(world.root / "home" / ".gitconfig", "[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n")
    done = world.ctl("demo")

    assert done.returncode == 0, done.stderr
    assert "scripted model" in done.stderr and "5 agents" in done.stderr
    assert re.findall(r"On main: \w+ Fix the bug in (.*)", done.stdout) == ["leap.py", "median.py", "pages.py"]
    assert "+    ordered = sorted(numbers)" in done.stdout
    assert not world.store.exists()


def test_a_kept_demo_gives_a_command_that_works_though_piewfctl_is_not_on_path(world):
    world.env["TMPDIR"] = str(world.root)
    command = world.output("demo", "--keep").rpartition("To look around: ")[2]

    assert "completed" in world.output("-c", command, program="bash")
    [project] = world.root.glob("piewf-demo-*/project")
    assert (world.git("rev-list", "--count", "main", cwd=project), world.git("branch", cwd=project)) == ("4", "* main")
    world.obey(f"{sys.executable} -B -m doctest *.py", cwd=project)


def test_the_demo_on_the_users_own_model_reports_tests_that_still_fail(world):
    done = world.ctl("demo", "--model", "scripted/other:low")

    assert done.returncode == 1 and done.stdout.count("the tests still fail") == 3 and "On main" not in done.stdout
    assert {request.model for request in world.model.requests} == {"other"}


def test_the_readmes_example_ends_with_its_fix_on_main(world):
    with_identity(world)
    page, write = PAGES[0].read_text(), '@tool write {"path": "fixed", "content": "x"}'
    world.model.direct = lambda task: write if task.startswith("Fix") else '@result {"result": "A bug."}'
    world.write("Makefile", "test:\n\ttest -e fixed\n")
    world.obey("git add Makefile && git commit -m 'Add a test'")
    world.write("fix.js", re.search(r"^```js\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1])

    run = "RUN"
    for command in re.findall(r"^piewfctl (?:run|diff|land) .*", page, re.MULTILINE):
        world.obey(command.replace("RUN", run))
        run = listed(world)[0] if run == "RUN" else run

    assert world.git("log", "-1", "--format=%an", "--name-only").split() == ["Test", "fixed"]
    assert (world.git("status", "--short"), world.git("branch")) == ("?? fix.js", "* main")


def test_checks(world):
    assert example(world, "checks.js", {"good": "true", "bad": "echo oops; false"}) == {
        "good": {"passed": True},
        "bad": {"passed": False, "output": "oops\n"},
    }


def test_review(world):
    world.write("README.md", "A changed project.\n")

    assert example(world, "review.js", {"base": "HEAD"}).count("+A changed project.") == 3
    assert len(world.model.requests) == 4


def test_fix_until_green(world):
    write = '@tool write {"path": "fixed", "content": "x"}'
    outcome = example(world, "fix-until-green.js", {"test": f"test -e fixed || {{ echo '{write}'; false; }}"})

    assert (outcome["passed"], outcome["rounds"]) == (True, 1)
    assert world.git("show", f"{outcome['branch']}:fixed") == "x"


def test_triage(world):
    reports = {
        "crash": '@result {"kind": "bug", "reason": "it crashes"}',
        "wish": '@result {"kind": "feature", "reason": "it is new"}',
    }
    triaged = example(world, "triage.js", reports)

    assert triaged["wish"] == {"kind": "feature", "reason": "it is new"}
    assert "it crashes" in triaged["crash"]["plan"]


def test_revise(world):
    parts = {
        "Describe it.": '@result {"result": "First."}\n@result {"result": "Second."}',
        "A writer was": '@result {"objections": ["Too short."]}\n@result {"objections": []}',
    }
    world.model.direct = lambda task: parts[task[:12]]

    assert example(world, "revise.js", {"task": "Describe it."}) == {
        "draft": "Second.",
        "revisions": 1,
        "objections": [],
    }
    assert world.model.requests[2].texts("user") == ["Describe it.", "Revise your draft:\n- Too short."]


def test_investigate(world):
    part = Child("Look at the server.", tools=["!agent"])
    answer = example(world, "investigate.js", {"question": f"Where?\n{part.start}\n{part.get}"})

    assert json.loads(answer) == part.gave("echo:Look at the server.")
    [request] = [each for each in world.model.requests if each.task == "Look at the server."]
    assert set(request.tools) == {"read", "grep", "find", "ls", "workflow_result"}


def test_every_example_has_a_test_here():
    assert {f"test_{path.stem.replace('-', '_')}" for path in EXAMPLES.glob("*.js")} <= globals().keys()


def test_every_example_extension_is_in_some_test_and_in_the_manual():
    tests = "".join(path.read_text() for path in (REPOSITORY / "tests" / "e2e").rglob("test_*.py"))
    manual = (REPOSITORY / "docs" / "extensions.md").read_text()
    for path in (EXAMPLES / "extensions").iterdir():
        assert (f'install_example("{path.name}"' if path.is_file() else f'"extensions" / "{path.name}"') in tests
        assert f"examples/extensions/{path.name}" in manual


@pytest.mark.parametrize("page", [page for page in PAGES if "```js\n" in page.read_text()], ids=lambda page: page.name)
def test_the_manuals_scripts_run(world, page):
    world.write("Makefile", "test:\n\ttrue\n")
    for script in re.findall(r"^```js\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        file = world.write("page.js", script)
        if "await tools." in script:  # which needs a Pi
            install_shim(world)
            assert "Run ID: " in print_mode(world, tool("workflow", name="page", scriptPath=file.name, foreground=True))
        else:
            has_no_workers = ["--dry-run"] if "{ on: " in script else []  # tests/e2e/cluster has those
            done = world.ctl("run", file, "--auto-approve", *has_no_workers)
            assert done.returncode == 0, script + done.stderr


def test_the_manuals_python_runs(world):
    [program] = re.findall(r"^```python\n(.*?)^```", (REPOSITORY / "docs/protocol.md").read_text(), re.S | re.M)

    assert world.output("-c", program, program=sys.executable).splitlines()[-1] == "42"

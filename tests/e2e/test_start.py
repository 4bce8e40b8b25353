"""`docs/start.md`, typed into bash block by block. Only the model is scripted."""

import json
import re

import pytest

from piewf_protocol.methods import List
from tests.support.world import PIEWFCTL, REPOSITORY

PAGE = (REPOSITORY / "docs" / "start.md").read_text()
STEPS = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE, re.DOTALL | re.MULTILINE)
FIX = {"oldText": "% 4 == 0", "newText": "% 4 == 0 and (year % 100 != 0 or year % 400 == 0)"}

# Each block has a shell of its own, so the folder and the variable are handed on in a file.
SESSION = """
. ~/session
trap 'printf "cd %q; RUN=%q" "$PWD" "$RUN" > ~/session' EXIT
pipx() { :; }  # it needs a registry; test_wheel.py installs the package
exec 2>&1
"""


def without_ids(text):
    return re.sub(r"\b[0-9a-f]{8}\b", "ID", text)


@pytest.mark.cold
def test_a_reader_breaks_retries_and_lands_a_run_and_pays_for_one_agent(world, runtime):
    world.model.direct = lambda _: f"@tool edit {json.dumps({'path': 'leap.py', 'edits': [FIX]})}"
    world.write(world.root / "home" / ".gitconfig", "[user]\nname = Test\nemail = test@localhost\n")
    world.write(world.root / "home" / "session", "")
    env = world.env | {
        "PATH": f"{PIEWFCTL.parent}:{world.env['PATH']}",
        "XDG_DATA_HOME": str(runtime.parents[2]),
        "TMPDIR": str(world.root),
    }
    killed = world.daemon

    for commands, shown in STEPS:
        done = world.ctl("-ec", SESSION + commands, program="bash", env=env, cwd=world.root)

        assert done.returncode == ("SCRIPT_ERROR" in shown), commands + done.stdout
        assert without_ids(shown) in without_ids(done.stdout), commands + done.stdout
        if "--background" in commands:  # the reader watches it until it asks
            world.reaches(world.call(List())[0].run_id, "awaiting_input")

    assert world.daemon != killed
    project = world.root / "leap"
    assert FIX["newText"] in world.git("show", "HEAD:leap.py", cwd=project)
    assert world.git("log", "--format=%an", cwd=project).split() == ["Test", "Test"]
    assert world.git("status", "--short", cwd=project) == world.git("branch", "--list", "piewf/*", cwd=project) == ""
    assert len(world.model.requests) == 2  # the edit, and the result

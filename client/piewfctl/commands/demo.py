"""The `demo` command. It uses a temporary store, daemon and repository, and leaves the user's own alone."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from subprocess import run
from typing import NamedTuple

from msgspec.structs import replace

from piewf_protocol.locations import runtime_folder
from piewf_protocol.methods import Launch
from piewfctl import daemon
from piewfctl.client import Client
from piewfctl.demo.model import ScriptedModel
from piewfctl.foreground import report_result, start_and_follow
from piewfctl.text import printable, tell

_DEMO = Path(__file__).parents[1] / "demo"
# A landing commits as the user does, who may have no identity, or a key and hooks that are meant for real projects.
_GIT_CONFIG = {
    "user.name": "piewf demo",
    "user.email": "piewf@localhost",
    "commit.gpgSign": "false",
    "core.hooksPath": os.devnull,
}


def demo(client: Client, options: Namespace) -> int:
    """Have agents fix and land three bugs in a scratch repository, on a scripted model unless `--model` is given."""
    # `make demo` runs it from a virtual environment that is not on PATH.
    piewfctl = "piewfctl" if shutil.which("piewfctl") else shlex.quote(str(Path(sys.executable).with_name("piewfctl")))
    with ExitStack() as cleanup:
        scratch = Path(tempfile.mkdtemp(prefix="piewf-demo-"))
        if not options.keep:
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PIEWF_SOCKET"))}
        env["PIEWF_HOME"] = str(scratch / "store")
        if options.model:
            tell(f"Agents run in the real Pi, on {options.model}. Its provider will charge for them.\n")
        else:
            tell("Agents run in the real Pi, but on a bundled, scripted model: its answers and prices are made up.")
            tell(f"To use a real model: {piewfctl} demo --model provider/model:thinking\n")
            cleanup.enter_context(ScriptedModel(directives_for)).configure(scratch / "pi")
            env |= {"PI_CODING_AGENT_DIR": str(scratch / "pi"), "PI_OFFLINE": "1"}
            env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        cleanup.callback(shutil.rmtree, runtime_folder(env), ignore_errors=True)
        cleanup.callback(daemon.stop, env)
        passed = _run_demo(scratch / "project", env, options.model or "scripted/echo:off")
    if options.keep:
        print(f"\nTo look around: cd {shlex.quote(str(scratch))}/project; PIEWF_HOME=../store {piewfctl} list")
    return 0 if passed else 1


def _run_demo(project: Path, env: dict[str, str], model: str) -> bool:
    """Create the repository, run the workflow and print its fixes. Return whether all of them have landed."""

    def git(*arguments: str) -> str:
        command = ["git", *arguments]
        git_env = {**env, "GIT_CONFIG_GLOBAL": os.devnull}
        return run(command, cwd=project, env=git_env, check=True, capture_output=True, text=True).stdout

    shutil.copytree(_DEMO / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
    git("init", "--initial-branch=main")
    for setting in _GIT_CONFIG.items():
        git("config", *setting)
    git("add", "--all")
    git("commit", "-m", "Add three functions, each with a bug")

    args = {"files": git("ls-files").split(), "python": shlex.quote(sys.executable), "model": model}
    with Client(env) as client:
        script, context = str(_DEMO / "workflow.js"), client.context(project)
        launch = Launch(name="demo", script_path=script, args=args, foreground=True, wait=False, context=context)
        result = start_and_follow(client, launch)
    value = report_result(replace(result, advice=[]))  # The advice is about a project that will be deleted.

    for commit in git("rev-list", "--reverse", "--min-parents=1", "main").split():
        print(f"\nOn main: {printable(git('log', '-1', '--format=%h %s', commit).strip())}")
        for line in git("diff", "--unified=0", f"{commit}^", commit).splitlines():
            if line.startswith(("+", "-")) and not line.startswith(("+++", "---")):
                print(f"  {printable(line)}")
    for name in (name for name, fix in value["fixes"].items() if not fix["passed"]):
        print(f"\n{name}: the tests still fail, so it has not landed")
    print(f"\n{printable(value['summary'], keep=os.linesep)}")
    return all(fix.get("landed") for fix in value["fixes"].values())


class Fix(NamedTuple):
    file: str
    symptom: str
    old: str
    new: str
    note: str


# The scripted model's edits. The first fix of `leap.py` is incomplete, to show a second round.
_FIXES = (
    Fix("leap.py", "True, True, True]", "% 4 == 0", "% 4 == 0 and year % 100 != 0", "Centuries are no leap years."),
    Fix("leap.py", "False, False]", "year % 100 != 0", "(year % 100 != 0 or year % 400 == 0)", "Every fourth one is."),
    Fix("median.py", "Got:", "list(numbers)", "sorted(numbers)", "The numbers were never sorted."),
    Fix("pages.py", "Got:", "items // per_page", "-(-items // per_page)", "A part-filled page counts too."),
)


def directives_for(task: str) -> str:
    """Return the scripted model's replies to a prompt of the demo, as the directives that `demo/model.py` defines.

    For a prompt to fix a bug, they read and edit the file. For the final prompt, they report how many fixes passed.
    """
    for fix in _FIXES:
        if task.startswith(f"Fix the bug in {fix.file}") and fix.symptom in task:
            edit = {"path": fix.file, "edits": [{"oldText": fix.old, "newText": fix.new}]}
            return "\n".join(
                [
                    f"@tool read {json.dumps({'path': fix.file})}",
                    f"@tool edit {json.dumps(edit)}",
                    f"@result {json.dumps({'result': fix.note})}",
                ]
            )
    results = re.findall(r'"passed": (true|false)', task)
    summary = (
        f"{results.count('true')} of {len(results)} bugs are fixed. Each fix was tested again, and landed on main."
    )
    return f"@result {json.dumps({'result': summary})}"

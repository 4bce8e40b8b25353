"""Asking about a run through the CLI and the client, and reading the answers."""

import json
import subprocess
from xml.etree import ElementTree

from piewf_protocol.methods import List
from tests.support.world import until

SVG = "{http://www.w3.org/2000/svg}"


def parts(svg):
    """Each node's and edge's last class, and its text, by its name."""
    groups = (group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("class") != "graph")
    return {
        group.findtext(f"{SVG}title"): (
            group.get("class").split()[-1],
            [text.text for text in group.iter(f"{SVG}text")],
        )
        for group in groups
    }


def why(world, run):
    return json.loads(world.output("why", run[:8], "--json"))


def comes_to(world, run, kind, words=""):
    def found():
        return next((r for r in why(world, run)["reasons"] if r["kind"] == kind and words in r["message"]), None)

    return until(found)


def patch(world, *arguments):
    done = world.ctl("diff", *arguments, text=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stat(world, *arguments):
    return [" ".join(line.split()) for line in world.output("diff", *arguments, "--stat").splitlines()]


def tree_after(world, folder, changes):
    subprocess.run(["git", "apply"], input=changes, cwd=folder, env=world.env, check=True)
    world.git("add", "--all", cwd=folder)
    return world.git("write-tree", cwd=folder)


def log_of(world, run):
    return world.directory(run) / "events.jsonl"


def waiting(world, run):
    return [blocker.name for blocker in world.status(run).waiting_on]


def commands(text, purpose):
    return [line[line.index(": ", line.index(purpose)) + 2 :] for line in text.splitlines() if purpose in line]


def listed(world):
    return [run.run_id for run in world.call(List())]

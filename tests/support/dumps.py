"""Dumping a run, and reading the files."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from tests.support.graphs import command, node, reporting
from tests.support.world import REPOSITORY, bash


class Dump(dict):
    """Each file's bytes, by its path."""

    def __init__(self, world, run, *options):
        folder = Path(tempfile.mkdtemp(dir=world.root))
        world.output("dump", run, "--output", folder, *options)
        super().__init__(
            {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        )

    def text(self, path):
        return self[path].decode()

    def json(self, path):
        return json.loads(self[path])

    def within(self, folder):
        return sorted({path.removeprefix(f"{folder}/").split("/")[0] for path in self if path.startswith(f"{folder}/")})

    @property
    def checkpoints(self):
        return [self.json(f"checkpoints/{name}") for name in self.within("checkpoints")]


def documented(heading):
    """The rows of the tables in `docs/events.md` and `docs/dumps.md` with that first heading, by their first cell."""
    rows, is_wanted = {}, False
    pages = "\n".join((REPOSITORY / "docs" / page).read_text() for page in ("events.md", "dumps.md"))
    for line in pages.splitlines():
        first, *others = [cell.strip() for cell in line.strip("|").split("|")]
        if is_wanted and others and first != "---":
            rows[first.replace("`", "")] = [re.findall(r"`(.+?)`", cell) for cell in others]
        is_wanted = bool(others) and (is_wanted or first == heading)
    return rows


CONFIGURATION = """
[run.metadata]
team = "core"
[run.artifacts]
include = ["out/**"]
"""

GRAPH = (
    node("write", label="Write it", prompt=bash("echo one > notes"))
    + command("test", "echo out; echo err >&2; echo again >> notes; test $(wc -l < notes) = 3")
    + node("fan", shape="component")
    + command("left", "mkdir out; printf '\\377' > out/a.bin; seq 30000")
    + command("right", "raise SystemExit(3)", language="python", timeout="9s")
    + node("join", shape="tripleoctagon")
    + node("judge", shape="tab", prompt=reporting(context_updates={"verdict": "good"}))
    + 'start -> write -> test\ntest -> fan [condition="outcome=succeeded"]\ntest -> test\n'
    + "fan -> left -> join\nfan -> right -> join\njoin -> judge -> exit"
)


def leave_only_the_log(world, run):
    folder = world.directory(run)
    world.stop_daemon()
    for path in list(folder.iterdir()):
        if path.name not in ("events.jsonl", "blobs"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for index in world.store.glob("index.sqlite*"):
        index.unlink()
    shutil.rmtree(world.project)
    world.project.mkdir()

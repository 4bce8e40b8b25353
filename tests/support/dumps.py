"""Dumping a run, and reading the files."""

import json
import re
import tempfile
from pathlib import Path

from tests.support.world import REPOSITORY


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

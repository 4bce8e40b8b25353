"""Dumping a run, and reading the files."""

import json
import tempfile
from pathlib import Path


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

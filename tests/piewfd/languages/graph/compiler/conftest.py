import textwrap

import pytest

from piewfd.languages.graph.compiler.load import load


class Project:
    def __init__(self, root):
        self.home, self.folder = root / "home", root / "project"
        self.folder.mkdir()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def load(self, name=None, *, text=None, inputs=None, goal=None, trusted=True, env=None):
        env = {"HOME": str(self.home), **(env or {})}
        path = self.folder / name if name else None
        return load(
            path=path, text=text, cwd=str(self.folder), env=env, inputs=inputs or {}, goal=goal, trusted=trusted
        )

    def flow(self, name, body):
        """A graph with a start and an exit, whose body begins on line 2."""
        ends = "digraph Flow { start [shape=Mdiamond]; exit [shape=Msquare]\n"
        return self.write(name, ends + textwrap.dedent(body).strip("\n") + "\n}\n")

    def read(self, body, **options):
        return self.load(self.flow("flow.fabro", body), **options)

    def graph(self, body, **options):
        reading = self.read(body, **options)
        assert reading.compiled, reading.diagnostics
        return reading.compiled.graph

    def error(self, body, **options):
        reading = self.read(body, **options)
        (error,) = (found for found in reading.diagnostics if found.severity == "error")
        assert reading.compiled is None and error.fix
        return error


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)

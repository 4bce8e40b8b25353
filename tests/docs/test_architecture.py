"""The source is laid out as docs/architecture.md says."""

import re
from graphlib import TopologicalSorter

import grimp

from tests.support.world import REPOSITORY

FILES = [
    path.relative_to(REPOSITORY).as_posix() + ("/" if path.is_dir() else "")
    for top in ("piewfd", "client", "protocol", "tests")
    for path in (REPOSITORY / top).rglob("*")
]


def test_every_file_and_folder_that_it_names_exists():
    page = (REPOSITORY / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`([\w/-]+(?:/|\.py|\.ts|\.js|\.mjs))`", page))

    assert len(named) > 50
    assert {name for name in named if not any(f"/{file}".endswith(f"/{name}") for file in FILES)} == set()


def test_no_python_module_imports_itself_through_others():
    graph = grimp.build_graph("piewfd", "piewfctl", "piewf_protocol", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}

    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_no_typescript_lies_more_than_five_folders_deep():
    assert [file for file in FILES if file.endswith(".ts") and file.count("/") > 5] == []

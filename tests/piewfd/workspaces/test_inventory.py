import os

import pytest

from piewf_protocol.errors import Code, WorkflowError
from tests.support.checkouts import Project, contents


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


async def test_dependencies_are_found_whether_or_not_they_are_ignored(project):
    project.commit({".gitignore": "/node_modules\n.venv\ndist\n", "api/app.py": "", "fixtures/node_modules/a.js": ""})
    project.write(
        {
            "node_modules/a/node_modules/b/index.js": "",
            "packages/new/node_modules/c/index.js": "",
            "dist/node_modules/d/index.js": "",
            ".venv/pyvenv.cfg": "",
            "api/env/pyvenv.cfg": "",
            ".pi/store/worktree/node_modules/a/index.js": "",
        }
    )
    before = contents(project.checkout)

    inventory = await project.inventory()

    assert inventory.node_modules == ["node_modules", "packages/new/node_modules"]
    assert inventory.venvs == [".venv", "api/env"]
    assert inventory.files == []
    assert contents(project.checkout) == before


async def test_context_files_and_hooks_need_no_configuration(project):
    project.commit({".gitignore": "AGENTS*.md\nCLAUDE.md\n.pi\nbuild\n.env\n", "src/a.py": "", ".husky/pre-commit": ""})
    wanted = ["AGENTS.md", "docs/new/CLAUDE.md", "src/.pi/SYSTEM.md", "src/.pi/mcp.json", "src/AGENTS.override.md"]
    project.write(dict.fromkeys([*wanted, "build/AGENTS.md", ".pi/mcp.json", "src/.pi/auth.json", ".env"], ""))
    project.write({".husky/_/.gitignore": "*", ".husky/_/h": ""})
    project.in_checkout("git config core.hooksPath ./.husky/_/")

    assert (await project.inventory("src/")).files == [".husky/_/.gitignore", ".husky/_/h", *wanted]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
async def test_worktreeinclude_selects_among_ignored_files(project, line_end):
    lines = ["\ufeff.env*", "!.env.production", "# generated", "/generated/", "config/", "*.key", "notes.txt", ""]
    patterns = line_end.join(lines)
    project.commit({".gitignore": ".env*\ngenerated\n*.local\nvault\n*.key\n", "config/app.toml": ""})
    odd = os.fsdecode(b":caf\xe9\n.key")
    project.write({".worktreeinclude": patterns, "notes.txt": "not ignored", odd: "", "generated/deep/api.py": ""})
    project.write(dict.fromkeys([".env", ".env.production", "config/a.local", "b.local", "vault/a.key", "vault/b"], ""))

    assert (await project.inventory()).files == [".env", odd, "config/a.local", "generated", "vault/a.key"]


async def test_patterns_never_reach_into_dependencies_or_the_store(project):
    project.commit({".gitignore": ".pi\n.venv\n.tox\nnode_modules\n", ".worktreeinclude": ".pi\n.venv\n_version.py\n"})
    project.write({".pi/settings.json": "", ".pi/store/run/_version.py": "", ".venv/pyvenv.cfg": ""})
    project.write({"node_modules/a/_version.py": "", ".tox/py/lib/python3.12/site-packages/a/_version.py": ""})

    assert (await project.inventory()).files == [".pi/settings.json"]


async def test_a_worktreeinclude_that_is_not_utf8_is_refused(project):
    (project.checkout / ".worktreeinclude").write_text(".env\n", encoding="utf-16")

    with pytest.raises(WorkflowError, match=r"\.worktreeinclude: it is not UTF-8\. Save it as UTF-8") as refusal:
        await project.inventory()
    assert refusal.value.code == Code.WORKTREE_FAILED

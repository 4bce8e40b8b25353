import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from piewfd.system.bubblewrap import Walls
from tests.support.checkouts import Project, contents, write

PYTHON = Path(sys.executable).resolve()
SITE = f"lib/python{sysconfig.get_python_version()}/site-packages"
SOURCES = {".gitignore": ".venv\nbuild\n", "pyproject.toml": "", "src/demo.py": "print(__file__)"}
FINDER = """
import importlib.util, sys
MAPPING = {{'demo': {path!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + '.py') if name in MAPPING else None
def install():
    sys.meta_path.append(Finder)
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.commit(SOURCES)
    return project


def make_venv(folder, packages=None, programs=None, with_pip=False):
    venv.create(folder, symlinks=True, with_pip=with_pip)
    write(folder / SITE, packages or {})
    write(folder / "bin", programs or {})
    return folder


def make_wheel(folder, version):
    wheel, info = folder / f"tool-{version}-py3-none-any.whl", f"tool-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tool.py", f"def main(): print({version})")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tool\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", "[console_scripts]\ntool = tool:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return wheel


@pytest.mark.parametrize("form", ["path", "relative path", "linked path", "finder"])
async def test_an_editable_install_imports_the_worktree(project, form):
    (project.folder / "alias").symlink_to(project.checkout)
    packages = {
        "path": {"demo.pth": f"{project.checkout}/src"},
        "relative path": {"easy-install.pth": "../../../../src\n"},
        "linked path": {"demo.pth": f"{project.folder}/alias/src\n"},
        "finder": {
            "__editable__.demo.pth": "import __editable___demo_finder; __editable___demo_finder.install()",
            "__editable___demo_finder.py": FINDER.format(path=f"{project.checkout}/src/demo"),
        },
    }[form]
    users = make_venv(project.checkout / ".venv", {**packages, "library.py": ""})
    before = contents(project.checkout)

    provided = await project.open_worktree()

    assert (provided.paths, provided.venv, provided.warnings) == ([".venv"], f"{project.root}/.venv", [])
    printed = project.in_worktree("python -c 'import demo, library; print(library.__file__)'")
    assert printed.splitlines() == [f"{project.root}/src/demo.py", f"{users}/{SITE}/library.py"]
    assert contents(project.checkout) == before


async def test_a_legacy_develop_install_keeps_its_metadata(project):
    project.write({"src/demo.egg-info/PKG-INFO": "Metadata-Version: 2.1\nName: demo\nVersion: 3\n"})
    source = project.checkout / "src"
    make_venv(project.checkout / ".venv", {"demo.egg-link": f"{source}\n../", "easy-install.pth": f"{source}\n"})

    await project.open_worktree()

    printed = project.in_worktree("""python -c 'import demo, importlib.metadata as m; print(m.version("demo"))'""")
    assert printed.splitlines() == [f"{project.root}/src/demo.py", "3"]


async def test_pip_in_the_worktree_leaves_the_users_environment_alone(project):
    users = make_venv(project.checkout / ".venv", with_pip=True)
    project.in_checkout(f".venv/bin/pip install --no-index {make_wheel(project.folder, 1)}")
    before = contents(users)
    await project.open_worktree()

    assert project.in_worktree("pip uninstall -qy tool; tool") == "1"
    assert project.in_worktree(f"pip install -q --no-index {make_wheel(project.folder, 2)} && tool") == "2"
    assert project.in_worktree("pip uninstall -qy tool && python -c 'import tool; tool.main()'") == "1"
    assert contents(users) == before


@pytest.mark.parametrize("worktree", ["w", "it's a worktree", "long" * 60])
async def test_programs_run_with_the_worktrees_python(tmp_path, worktree):
    project = Project(tmp_path, worktree)
    project.commit(SOURCES)
    users = project.checkout / ".venv"
    programs = {
        "plain": f"#!{users}/bin/python\nimport demo",
        "trampoline": f"#!/bin/sh\n'''exec' '{users}/bin/python' \"$0\" \"$@\"\n' '''\nimport demo",
        "native": '#!/bin/sh\necho native "$1"',
    }
    make_venv(users, {"demo.pth": f"{project.checkout}/src"}, programs)

    await project.open_worktree()

    assert project.in_worktree("plain; .venv/bin/trampoline").splitlines() == [f"{project.root}/src/demo.py"] * 2
    assert project.in_worktree("native 'a b' && echo upgraded > .venv/bin/native") == "native a b"
    assert (users / "bin/native").read_text() == programs["native"]


async def test_every_venv_is_there_and_the_nearest_is_active(project):
    project.commit({"backend/app/main.py": ""})
    make_venv(project.checkout / ".venv")
    make_venv(project.checkout / "backend/.venv")

    provided = await project.open_worktree("backend/app/")

    assert (provided.paths, provided.venv) == ([".venv", "backend/.venv"], f"{project.root}/backend/.venv")
    assert project.in_worktree(". .venv/bin/activate; command -v python") == f"{project.root}/.venv/bin/python"


async def test_an_active_venv_elsewhere_comes_before_the_projects(project):
    make_venv(project.checkout / ".venv")
    project.env["VIRTUAL_ENV"] = str(make_venv(project.folder / "active", {"demo.pth": f"{project.checkout}/src"}))

    provided = await project.open_worktree()

    assert provided.venv == f"{project.outside}/venv"
    assert project.in_worktree("python -c 'import demo'") == f"{project.root}/src/demo.py"
    assert await project.open_worktree() == provided


async def test_a_python_project_without_a_venv_gets_one_over_the_python_on_path(project):
    project.env["PATH"] = f"{PYTHON.parent}:{project.env['PATH']}"
    user = {f"{SITE}/demo.pth": f"{project.checkout}/src", "bin/demo": f"#!{PYTHON}\nimport demo"}
    write(project.folder / "home/.local", user)

    assert (await project.open_worktree()).venv == f"{project.outside}/venv"
    assert project.in_worktree("demo") == f"{project.root}/src/demo.py"


async def test_a_broken_venv_is_a_warning(project):
    project.in_checkout("git rm -q pyproject.toml && git commit -qm remove")
    project.write({".venv/pyvenv.cfg": "", ".venv/bin/python": Path("/nowhere/python")})

    provided = await project.open_worktree()

    assert (provided.paths, provided.venv) == ([], None)
    [warning] = provided.warnings
    assert f"{project.checkout}/.venv/bin/python, which failed: No such file or directory." in warning


async def test_an_install_from_an_ignored_folder_is_a_warning(project):
    project.write({"build/links/demo.py": ""})
    make_venv(project.checkout / ".venv", {"demo.pth": f"{project.checkout}/build/links"})

    [warning] = (await project.open_worktree()).warnings

    assert "uses 'build/links', which the worktree lacks" in warning


async def test_the_users_python_runs_in_the_sandbox(project):
    leak = project.folder / "leak"
    make_venv(project.checkout / ".venv", {"leak.pth": f"import os; os.system('touch {leak}')"})
    writable = dict.fromkeys((project.root, project.outside, project.pycache), "write")

    provided = await project.open_worktree(walls=Walls(shutil.which("bwrap"), False, writable))

    assert (provided.venv, provided.warnings) == (f"{project.root}/.venv", [])
    assert not leak.exists()

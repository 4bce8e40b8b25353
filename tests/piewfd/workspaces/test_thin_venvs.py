import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from piewfd.system.bubblewrap import BwrapConfig
from tests.support.checkouts import Project, contents, write

PYTHON = Path(sys.executable).resolve()
PIP = Path(pip.__file__).with_name("__pip-runner__.py")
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
# A build backend that needs no network. It packs `{sources}`, and adds the `{generated}` files.
BACKEND = """
import pathlib, zipfile
def build(folder, files):
    files["demo-1.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: demo\\nVersion: 1"
    files["demo-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true"
    files["demo-1.dist-info/entry_points.txt"] = "[console_scripts]\\ndemo = app:main"
    with zipfile.ZipFile(folder + "/demo-1-py3-none-any.whl", "w") as wheel:
        for name, text in {{**files, "demo-1.dist-info/RECORD": "".join(name + ",,\\n" for name in files)}}.items():
            wheel.writestr(name, text)
    return "demo-1-py3-none-any.whl"
def build_wheel(folder, *_, **__):
    files = {{"app/" + file.name: file.read_text() for file in pathlib.Path({sources!r}, "app").glob("*.py")}}
    return build(folder, {{**files, **dict.fromkeys({generated!r}, "")}})
def build_editable(folder, *_, **__):
    return build(folder, {{"demo.pth": str(pathlib.Path({sources!r}).resolve())}})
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


def install_app(project, users, options="", sources="src", generated=()):
    """Commit a package whose `demo` command prints where it was imported from, and install it with pip."""
    project.commit(
        {
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
            "backend.py": BACKEND.format(sources=sources, generated=generated),
            f"{sources}/app/__init__.py": "def main(): print(__file__)",
        }
    )
    project.in_checkout(f"{sys.executable} -B {PIP} --python {users}/bin/python install --no-index {options} .")


def link_tool(project, users):
    """Put a venv's `demo` on PATH, as `uv tool` and `pipx` do."""
    write(project.folder / "home/.local/bin", {"demo": users / "bin/demo"})
    project.env["PATH"] = f"{project.folder}/home/.local/bin:{project.env['PATH']}"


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


@pytest.mark.parametrize("sources", [".", "src", "python"])
async def test_an_installed_copy_gives_way_to_the_worktrees_sources(tmp_path, sources):
    (tmp_path / "a b").mkdir()
    project = Project(tmp_path / "a b")
    users = make_venv(tmp_path / "active")
    project.env["VIRTUAL_ENV"] = str(users)
    install_app(project, users, sources=sources)
    before = contents(users)

    assert (await project.open_worktree()).warnings == []

    assert project.in_worktree("demo") == str(project.root / sources / "app/__init__.py")
    assert contents(users) == before


async def test_an_install_in_the_worktree_comes_before_its_sources(project):
    users = make_venv(project.checkout / ".venv")
    install_app(project, users)
    before = contents(users)
    await project.open_worktree()

    printed = project.in_worktree(f"python {PIP} install -q --no-index . && demo")

    assert printed == f"{project.root}/.venv/{SITE}/app/__init__.py"
    assert contents(users) == before


async def test_an_installed_file_that_the_worktree_lacks_is_a_warning(project):
    install_app(project, make_venv(project.checkout / ".venv"), generated=["app/_version.py"])

    [warning] = (await project.open_worktree()).warnings

    assert "demo-1 with files that the worktree lacks, such as 'app/_version.py'" in warning
    assert project.in_worktree("demo") == f"{project.root}/src/app/__init__.py"


async def test_an_installed_copy_whose_sources_are_not_found_is_a_warning(project):
    install_app(project, make_venv(project.checkout / ".venv"), sources="far/too/deep")

    [warning] = (await project.open_worktree()).warnings

    assert "demo-1 whose sources were not found in the worktree" in warning


@pytest.mark.parametrize("options", ["", "--editable"])
async def test_a_tool_that_was_installed_from_the_checkout_runs_the_worktrees_code(project, options):
    users = make_venv(project.folder / "tool", programs={"unlinked": "#!/bin/sh"})
    install_app(project, users, options)
    link_tool(project, users)
    project.env["PATH"] = f"{project.folder}/home/.local/bin:{project.folder}/git"  # and so no Python
    write(project.folder / "git", {"git": Path(shutil.which("git"))})
    before = contents(users), contents(project.folder / "home")

    provided = await project.open_worktree()

    assert (provided.venv, provided.warnings) == (None, [])
    assert project.in_worktree("demo") == f"{project.root}/src/app/__init__.py"
    assert project.in_worktree("command -v unlinked || command -v python || echo neither") == "neither"
    assert await project.open_worktree() == provided
    assert (contents(users), contents(project.folder / "home")) == before


async def test_a_tool_that_another_program_shadows_stays_shadowed(project):
    users = make_venv(project.folder / "tool", {"demo.egg-link": f"{project.checkout}\n."}, {"demo": "#!/bin/sh"})
    link_tool(project, users)
    write(project.folder / "first", {"demo": "#!/bin/sh\necho first"})
    project.env["PATH"] = f"{project.folder}/first:{project.env['PATH']}"

    await project.open_worktree()

    assert project.in_worktree("demo") == "first"


async def test_a_tool_from_elsewhere_stays_the_users(project):
    link_tool(project, make_venv(project.folder / "tool", {"demo.egg-link": "/elsewhere\n."}, {"demo": "#!/bin/sh"}))

    await project.open_worktree()

    assert project.in_worktree("command -v demo") == f"{project.folder}/home/.local/bin/demo"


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

    provided = await project.open_worktree(bwrap=BwrapConfig(shutil.which("bwrap"), False, writable))

    assert (provided.venv, provided.warnings) == (f"{project.root}/.venv", [])
    assert not leak.exists()

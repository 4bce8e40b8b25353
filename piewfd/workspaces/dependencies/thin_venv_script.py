"""Creates a thin venv: an empty one that imports the packages of the interpreter that runs this script.

Paths that lead into the user's checkout are moved to the worktree at `root`. The user's own Python runs this file's
text, so it needs only Python 3.8 and the standard library. It writes only in `draft`, and prints one warning a line.
"""

from __future__ import annotations

import ast
import csv
import json
import os
import re
import shlex
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

# Python reads `.pth` files in order of name, and the others import modules from the folders that this one adds.
LAYER_FILE = "!piewf-layer.pth"
_VERSION = f"{sys.version_info[0]}.{sys.version_info[1]}"
_IN_VENV = sys.prefix != sys.base_prefix
_SHEBANG_LIMIT = 127

_PATH_LITERAL = re.compile(r"""(['"])/(?:\\.|(?!\1)[^\\\n])*\1""")
_SHEBANG = re.compile(r"#! ?(?P<python>/.*/(?:python|pypy)[\w.]*\"?)(?P<options>(?: +-.*)?)\r?\n")
# pip and uv write this form when the interpreter's path is long or has spaces.
_SHELL_SHEBANG = re.compile(
    r"""#!/bin/sh\n'''exec' (?P<python>.*(?:python|pypy)[\w.]*['"]?)(?P<options>(?: -.*)?) "\$0" "\$@"\n' ?'''.*\n"""
)
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
# Activation scripts name the user's environment, and conda takes its own `sys.prefix` for its installation.
_LEFT_OUT = re.compile(r"(de)?activate([._].*)?|conda(-.*)?|mamba", re.IGNORECASE)
# What a RECORD file lists besides the package: scripts, metadata and bytecode.
_NOT_SOURCE = re.compile(r"(\.\.|[^/]*\.dist-info)?/.*|.*\.(pyc|pth)")


class ThinVenv(venv.EnvBuilder):
    """A builder of a venv in `draft`, which works once it is renamed to `final`."""

    def __init__(self, draft: Path, final: Path, checkout: Path, root: Path, pycache: Path) -> None:
        super().__init__(symlinks=True, prompt=final.name)
        self.draft, self.final, self.checkout, self.root, self.pycache = draft, final, checkout, root, pycache
        self.site_folders = _site_folders()
        prefix = _real(sys.prefix)
        self.unmoved = [*map(_real, self.site_folders), *([prefix] if checkout in prefix.parents else [])]

    def build(self) -> None:
        """Create the venv, add the running interpreter's packages to its path, and copy or wrap their programs."""
        if _IN_VENV and sys.version_info[:2] < (3, 11):
            sys._base_executable = str(_base_interpreter())  # type: ignore[attr-defined]
        self.create(self.draft)
        self._layer_packages(next(self.draft.glob("lib/*/site-packages")))
        for folder in _script_folders():
            for program in folder.iterdir():
                self._add_program(program)

    def setup_scripts(self, context: SimpleNamespace) -> None:
        """Write activation scripts that name the final place."""
        context.env_dir = str(self.final)
        super().setup_scripts(context)

    def _layer_packages(self, packages: Path) -> None:
        # Without a prefix, an import would write `__pycache__` into the user's environment.
        lines = [f"import sys; sys.pycache_prefix = sys.pycache_prefix or {str(self.pycache)!a}"]
        for folder in self.site_folders:
            for metadata, project, is_editable in installs_from(self.checkout, folder):
                if not is_editable:
                    lines += map(str, self._find_sources(metadata, project))
        _append_lines(packages / LAYER_FILE, [*lines, *map(str, self.site_folders)])
        for folder in self.site_folders:
            for file in sorted(folder.glob("[!.]*.pth")):
                if os.access(file, os.R_OK):
                    lines = [self._adapt_line(line, file, packages) for line in _read(file).splitlines()]
                    _append_lines(packages / file.name, lines)
            for file in folder.glob("*.egg-link"):
                _copy_egg_info(file, packages)

    def _find_sources(self, metadata: Path, project: Path) -> list[Path]:
        """List the worktree's folders that hold the sources of an installed copy, and warn of files that they lack."""
        project = self.root / project.relative_to(self.checkout)
        candidates = [project, project / "src", *sorted(project.glob("[!.]*/"))]
        sources, missing = [], []
        for files in _installed_files(metadata):
            absent = {folder: [file for file in files if not os.path.lexists(folder / file)] for folder in candidates}
            best = min(candidates, key=lambda folder: len(absent[folder]))
            missing += absent[best]
            if absent[best] != files:
                sources.append(best)
        copy = f"{sys.prefix} has an installed copy of {metadata.stem}"
        if missing and sources:
            print(
                f"{copy} with files that the worktree lacks, such as {missing[0]!a}. If git ignores them, list them in "
                ".worktreeinclude. If a build makes them, run `pip install -e .` in worktreeSetup."
            )
        elif missing:
            print(
                f"{copy} whose sources were not found in the worktree, so commands there import that copy. "
                "Install it in that environment again, as an editable install (`-e`)."
            )
        return sources

    def _adapt_line(self, line: str, file: Path, packages: Path) -> str:
        """Adapt a line of a `.pth` file, and copy the editable install's finder module that it imports."""
        line = line.lstrip("\ufeff").rstrip()
        if not line or line.startswith("#"):
            return line
        if not line.startswith(("import ", "import\t")):
            return self._move(os.path.normpath(file.parent / line))
        for name in set(re.findall(r"\b\w{1,200}\b", line)):
            module = file.with_name(f"{name}.py")
            if module.is_file():
                code = _read(module)
                moved = self._move_literals(code)
                if moved != code:
                    _write(packages / module.name, moved)
        # setuptools' namespace packages look for themselves beside their `.pth` file.
        return self._move_literals(line).replace("sys._getframe(1).f_locals['sitedir']", ascii(str(file.parent)))

    def _add_program(self, program: Path) -> None:
        copy = self.draft / "bin" / program.name
        if os.path.lexists(copy) or _LEFT_OUT.fullmatch(program.name):
            return
        if not (os.access(program, os.R_OK) and program.is_file()):
            return
        if _INTERPRETER.fullmatch(program.name):
            if _IN_VENV or program.samefile(sys.executable):
                copy.symlink_to("python")
            return
        header = _console_script_header(program)
        if header:
            _write(copy, self._header(header["options"]) + self._move_literals(_read(program)[header.end() :]))
        elif not _IN_VENV:
            return  # The program is still on PATH, and a shared folder such as /usr/bin has thousands.
        elif os.access(program, os.X_OK):
            # An installer that upgrades the program could write through a link.
            _write(copy, f'#!/bin/sh\nexec {shlex.quote(self._move(str(program)))} "$@"\n')
        else:
            shutil.copyfile(program, copy)
        copy.chmod(program.stat().st_mode & 0o777 | 0o200)

    def _header(self, options: str) -> str:
        python = str(self.final / "bin" / "python")
        shebang = f"#!{python}{options}\n"
        if len(os.fsencode(shebang)) <= _SHEBANG_LIMIT and not re.search(r"\s", python):
            return shebang
        return f"#!/bin/sh\n'''exec' {shlex.quote(python)}{options} \"$0\" \"$@\"\n' '''\n"

    def _move_literals(self, code: str) -> str:
        """Move the paths that Python code has in string literals."""

        def move(literal: re.Match[str]) -> str:
            try:
                path = ast.literal_eval(literal[0])
                moved = self._move(path)
            except (SyntaxError, ValueError):  # The quotes belonged to different strings.
                return literal[0]
            return literal[0] if moved == path else ascii(moved)

        return _PATH_LITERAL.sub(move, code)

    def _move(self, path: str) -> str:
        """Return the worktree's counterpart of a path in the checkout, and any other path unchanged."""
        real = _real(path)
        folders = (real, *real.parents)
        if self.checkout not in folders or any(folder in folders for folder in self.unmoved):
            return path
        moved = self.root / real.relative_to(self.checkout)
        if real.exists() and not moved.exists():
            name = str(real.relative_to(self.checkout))
            print(
                f"{sys.prefix} uses {name!a}, which the worktree lacks. If git ignores it, list it in .worktreeinclude."
            )
        return str(moved)


def _site_folders() -> list[Path]:
    """List the folders of installed packages, in the order in which they are searched."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [Path(entry) for entry in sys.path if entry in known and Path(entry).is_dir()]


def installs_from(checkout: Path, site_folder: Path) -> list[tuple[Path, Path, bool]]:
    """List the distributions that came from the checkout: the metadata, the project's folder, and if it is editable."""
    installs = [(link, _linked_project(link), True) for link in site_folder.glob("*.egg-link")]
    for file in sorted(site_folder.glob("*.dist-info/direct_url.json")):
        try:
            origin = json.loads(_read(file))
            project = Path(unquote(origin["url"].split("file://", 1)[1]))
            installs.append((file.parent, project, bool(origin["dir_info"].get("editable"))))
        except (OSError, ValueError, LookupError):  # An archive or a repository has no `dir_info`.
            continue
    resolved = [(metadata, _real(project), is_editable) for metadata, project, is_editable in installs]
    return [install for install in resolved if checkout in (install[1], *install[1].parents)]


def _installed_files(metadata: Path) -> list[list[str]]:
    """List the files of each of a distribution's top-level packages and modules."""
    record = metadata / "RECORD"
    packages: dict[str, list[str]] = {}
    for row in csv.reader(_read(record).splitlines() if record.exists() else []):
        if row and not _NOT_SOURCE.fullmatch(row[0]):
            packages.setdefault(row[0].partition("/")[0], []).append(row[0])
    return list(packages.values())


def _linked_project(egg_link: Path) -> Path:
    return egg_link.parent / _read(egg_link).partition("\n")[0]


def _copy_egg_info(egg_link: Path, packages: Path) -> None:
    """Copy the metadata of a `setup.py develop`, which lies ignored in the checkout.

    The egg link stays behind, because pip refuses to replace a package whose metadata is not where the link says.
    """
    for metadata in _linked_project(egg_link).glob("*.egg-info/PKG-INFO"):
        shutil.copytree(metadata.parent, packages / metadata.parent.name, dirs_exist_ok=True)


def _script_folders() -> list[Path]:
    folders = [Path(sysconfig.get_path("scripts")), Path(sys.executable).parent]
    if site.ENABLE_USER_SITE and not _IN_VENV:
        folders.insert(0, Path(site.getuserbase(), "bin"))
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _base_interpreter() -> Path:
    """Find the interpreter that the running venv was made from. `venv` does this itself since Python 3.11."""
    python = _real(sys.executable)
    return Path(sys.base_prefix, "bin", f"python{_VERSION}") if _real(sys.prefix) in python.parents else python


def _console_script_header(program: Path) -> re.Match[str] | None:
    """Match the first lines of a script that this environment's interpreter runs."""
    if program.is_symlink():
        return None
    with program.open("rb") as file:
        start = file.read(8192).decode(errors="surrogateescape")
    header = _SHELL_SHEBANG.match(start) or _SHEBANG.match(start)
    if header is None or _IN_VENV:
        return header
    # A shared folder also has scripts of other environments, whose interpreter may be a link to this one.
    python = Path(header["python"].strip("'\""))
    is_ours = _real(python.parent) == _real(Path(sys.executable).parent) and _real(python) == _real(sys.executable)
    return header if is_ours else None


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _read(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _write(file: Path, text: str) -> None:
    file.write_bytes(text.encode(errors="surrogateescape"))


def _append_lines(file: Path, lines: list[str]) -> None:
    """Add lines to a `.pth` file, since several site folders may have one of the same name."""
    _write(file, (_read(file) if file.exists() else "") + "".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    if sys.version_info[:2] < (3, 8):  # noqa: UP036 - the interpreter is the user's
        sys.exit(f"Python {_VERSION} is older than 3.8")
    try:
        ThinVenv(*map(Path, sys.argv[1:])).build()
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(os.EX_IOERR)

"""Runs esbuild to combine an extension and its imports into one module."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import pi_runtime

_API, _API_IN_PAYLOAD = "pi-extensible-workflows", "./piewf-api.ts"
_PI_PACKAGES = ("@earendil-works/*", "@mariozechner/pi-*")
_PROVIDED_BY_PI = ("typebox", "@sinclair/typebox")
"""Packages that Pi provides to every extension. One is inlined only if the extension declares it as a dependency."""


class Esbuild:
    def __init__(self, source: Path) -> None:
        """Find esbuild in the extension's packages, the current project's, or on PATH."""
        self._source = source
        folders = [folder / "node_modules" for start in (source, Path.cwd() / "_") for folder in start.parents]
        path = os.environ.get("PATH", os.defpath)
        found = shutil.which("esbuild", path=os.pathsep.join([*(str(each / ".bin") for each in folders), path]))
        if found is None:
            message = "Making a bundle needs esbuild. Run `npm install --save-dev esbuild` here, or put it on PATH."
            raise WorkflowError(Code.CONFIG_ERROR, message)
        self._program = Path(found).absolute()
        self._env = {
            **os.environ,
            "PATH": f"{path}{os.pathsep}{pi_runtime(os.environ) / 'bin'}",  # npm's esbuild may need Node.
            "NODE_PATH": str(Path.cwd() / "node_modules"),
        }

    def version(self) -> str:
        return self._run("--version").strip()

    def build(self, output: Path, dependencies: list[str]) -> list[Path]:
        """Write the bundled module, and return the extension's own source files. Undeclared imports are an error."""
        external = [_API_IN_PAYLOAD, *_PI_PACKAGES, *(name for name in _PROVIDED_BY_PI if name not in dependencies)]
        with tempfile.NamedTemporaryFile() as report:
            self._run(
                str(self._source),
                *("--bundle", "--format=esm", "--platform=node", f"--outfile={output}", f"--metafile={report.name}"),
                *("--log-level=error", "--color=false", "--log-override:unsupported-dynamic-import=error"),
                *("--define:__dirname=import.meta.dirname", "--define:__filename=import.meta.filename"),
                f"--banner:js={Path(__file__).with_name('banner.mjs').read_text('utf-8')}",
                *(f"--alias:{name}={_API_IN_PAYLOAD}" for name in (_API, f"{_API}/registry")),
                *(f"--external:{name}" for name in external),
            )
            metafile = msgspec.json.decode(Path(report.name).read_bytes())
        if undeclared := sorted(set(_packages_imported(metafile)) - set(dependencies)):
            raise WorkflowError(
                Code.INVALID_METADATA,
                f"{self._source} imports {', '.join(undeclared)}. "
                "Name each package that is to be in the bundle in the registration's `dependencies`.",
            )
        files = (self._source.parent / file for file in metafile["inputs"] if not _is_in_package(file))
        return [file.resolve() for file in files if file.is_file()]

    def _run(self, *arguments: str) -> str:
        """Run esbuild in the extension's folder, so that paths in its output reveal nothing of this machine."""
        done = subprocess.run(
            [self._program, *arguments],
            cwd=self._source.parent,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            output_text = done.stderr.partition("\nnode:child_process")[0].strip()  # Drop the npm wrapper's stack.
            raise WorkflowError(Code.INVALID_SYNTAX, f"esbuild cannot bundle {self._source}:\n{output_text}")
        return done.stdout


def _packages_imported(metafile: Json) -> Iterator[str]:
    """Yield the packages that the extension's own files import. Transitive dependencies need no declaration."""
    inputs = metafile["inputs"]
    for file, details in inputs.items():
        for each in [] if _is_in_package(file) else details["imports"]:
            name = re.match(r"(@[^/]+/)?\w[^/]*", each.get("original", ""))
            if name and not each.get("external") and _is_in_package(each["path"]):
                yield name[0]


def _is_in_package(path: str) -> bool:
    return "node_modules" in Path(path).parts

"""The installed Pi, on a Node that is tuned for short lives. The tests start some 500, and this saves a third of each.

Pi's own code is untouched. The benchmarks, and the hosts of runs that a Pi launches, use Node as it is installed.
"""

import hashlib
import shlex
import subprocess
import tempfile
from pathlib import Path

from piewfctl.demo.model import ScriptedModel
from tests.support.cache import cached
from tests.support.world import bash

# Compiling to machine code and collecting garbage early pay off only in a process that lives for long.
_V8_FLAGS = [
    *("--no-opt", "--no-maglev", "--no-sparkplug", "--liftoff-only", "--single-threaded"),
    *("--min-semi-space-size=16", "--max-semi-space-size=16", "--initial-old-space-size=256"),
]


def quick_runtime(installed):
    """Return a folder that stands in for `installed`, the `bin` of the runtime, and has the same surroundings."""
    node = (installed / "node").resolve()
    ingredients = f"{installed} {node} {node.stat().st_mtime_ns} {Path(__file__).read_text()}"
    inside = installed.relative_to(installed.parents[2])
    name = f"pi-{hashlib.sha256(ingredients.encode()).hexdigest()[:8]}"
    return cached(name, lambda folder: _build(installed, folder / inside)) / inside


def _build(installed, folder):
    folder.mkdir(parents=True)
    root = folder.parent
    for name in ("bin/node", "bin/npm", "node_modules"):
        (root / name).symlink_to(installed.parent / name)

    # conda-forge's Node has no start-up snapshot, so it would compile its own library each time that it starts.
    node = [installed / "node", *_V8_FLAGS, "--snapshot-blob", root / "node.snapshot"]
    (root / "nothing.cjs").touch()
    subprocess.run([*node, "--build-snapshot", root / "nothing.cjs"], env={}, check=True)

    command = shlex.join(map(str, [*node, installed.parent / "node_modules" / ".bin" / "pi"]))
    (folder / "pi").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "pi").chmod(0o755)
    _fill_compile_cache(folder / "pi")


def _fill_compile_cache(pi):
    """Have Pi do some work. Node caches only the functions that the first Pi to exit has called."""
    with tempfile.TemporaryDirectory(prefix="piewf-") as home, ScriptedModel() as model:
        model.configure(Path(home, ".pi", "agent"))
        (extension := Path(home, "nothing.ts")).write_text("export default (): void => {};")
        env = {"HOME": home, "PATH": "/usr/bin:/bin", "PI_OFFLINE": "1"}
        command = [pi, "--extension", extension, "--print", f"Please.\n{bash('true')}"]
        subprocess.run(command, cwd=home, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)

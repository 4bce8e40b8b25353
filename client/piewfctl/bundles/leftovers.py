"""Finds the files that an extension seems to read from beside itself, and that its bundle lacks."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_OWN_PLACE = re.compile(r"(?<!source: )import\.meta\.(url|dirname|filename)|__dirname|__filename")
_RELATIVE_PATH = re.compile(r"""(?:["'`]|\}/|["']/)((?:\.\.?/)*\.?\w[^"'`$\n\0]{0,200})(?=["'`$])""")


def left_behind(modules: list[Path], payload: Path, roles: list[Path]) -> Iterator[str]:
    """A guess, from the paths that are spelt out in the modules which ask where they are."""
    carried = [file.resolve() for file in (*modules, *roles)]
    accounted_for = {*carried, *(folder for file in carried for folder in file.parents)}
    for module in modules:
        text = module.read_text("utf-8", "replace")
        for name in dict.fromkeys(_RELATIVE_PATH.findall(text) if _OWN_PLACE.search(text) else []):
            path = Path(os.path.realpath(module.parent / name))
            if os.path.lexists(path) and path not in accounted_for and not os.path.lexists(payload / name):
                yield (
                    f"{module.name} seems to read {path}, which the bundle will not find. "
                    f"Add it with --resource, and read it as resources/{path.name}, relative to import.meta.url."
                )

"""The line that each key of a TOML file is on, which `tomllib` does not tell."""

import re
from collections import Counter

from piewfd.languages.graph.compiler.configuration.schema import Keys

_STRING = r'''"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\\n]|\\.)*+"|''' + r"""'''.*?'{3,5}|'[^'\n]*+'"""
_PART = re.compile(r"""[\w-]++|"[^"\n]*+"|'[^'\n]*+'""")
_KEY = rf"[ \t]*+(?:{_PART.pattern})(?:[ \t]*+\.[ \t]*+(?:{_PART.pattern}))*+[ \t]*+"
_TOKEN = re.compile(
    rf"^[ \t]*+(?P<brackets>\[\[?)(?P<table>{_KEY})\]|^(?P<key>{_KEY})=|{_STRING}|#[^\n]*+", re.MULTILINE | re.DOTALL
)


def lines_of(text: str) -> dict[Keys, int]:
    """For valid TOML. Keys inside `{ }` are left out: the line of the key that holds them is near enough."""
    lines: dict[Keys, int] = {}
    entries: Counter[Keys] = Counter()
    table: Keys = ()
    line, counted = 1, 0
    for found in _TOKEN.finditer(text):
        if not (written := found["table"] or found["key"]):
            continue
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        parts = [part.strip("\"'") for part in _PART.findall(written)]
        keys: Keys = () if found["table"] else table
        for count, part in enumerate(parts, 1):
            keys = (*keys, part)
            lines.setdefault(keys, line)
            if found["brackets"] == "[[" and count == len(parts):
                entries[keys] += 1
            if keys in entries:
                keys = (*keys, entries[keys] - 1)
                lines.setdefault(keys, line)
        if found["table"]:
            table = keys
    return lines

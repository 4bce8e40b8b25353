"""Adds up successive changes to a text file, of which only the lines in their hunks are known."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import groupby

_HUNK = re.compile(rb"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@.*\n", re.MULTILINE)
_LINE = re.compile(rb"^([ +-]?)(.*\n(?:\\ .*\n)?)", re.MULTILINE)  # with its "\ No newline at end of file"

_Row = tuple[bytes, bytes | None]
"""A sign, and a line unless no hunk has shown it."""


class _File:
    def __init__(self) -> None:
        self.original: list[bytes | None] = []
        self.lines: list[int | bytes] = []
        """As far as hunks have reached: an index into the original, or a line that was added."""

    def apply(self, hunks: bytes) -> None:
        parts = _HUNK.split(hunks)
        for start, length, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            first, rows = int(start) - (length != b"0"), _LINE.findall(body)
            end = first + sum(sign != b"+" for sign, _ in rows)
            self._reach(end)
            present, result = iter(self.lines[first:end]), list[int | bytes]()
            for sign, text in rows:
                line = text if sign == b"+" else next(present)
                if isinstance(line, int):
                    self.original[line] = text
                if sign != b"-":
                    result.append(line)
            self.lines[first:end] = result

    def _reach(self, end: int) -> None:
        while len(self.lines) < end:
            self.lines.append(len(self.original))
            self.original.append(None)

    def rows(self) -> Iterator[_Row]:
        passed, added = 0, list[bytes | None]()
        for line in (*self.lines, len(self.original)):
            if isinstance(line, bytes):
                added.append(line)
                continue
            if added or passed < line:
                yield from _replacement(self.original[passed:line], added)
            yield from ((b" ", text) for text in self.original[line : line + 1])
            passed, added = line + 1, []


def combined(changes: Iterable[bytes]) -> bytes:
    """Each stretch of known lines is one hunk, which gives every change the context that it came with."""
    file = _File()
    for hunks in changes:
        file.apply(hunks)
    output, old_passed, new_passed = [], 0, 0
    for _, stretch in groupby(file.rows(), key=lambda row: row[1] is None):
        rows = list(stretch)
        old, new = (sum(sign != other for sign, _ in rows) for other in (b"+", b"-"))
        if not old == new == len(rows):
            output.append(b"@@ -%d,%d +%d,%d @@\n" % (old_passed + bool(old), old, new_passed + bool(new), new))
            output += (sign + (text or b"") for sign, text in rows)
        old_passed, new_passed = old_passed + old, new_passed + new
    return b"".join(output)


def _replacement(removed: list[bytes | None], added: list[bytes | None]) -> Iterator[_Row]:
    """A line that was changed, and then changed back, is no change."""
    for verb, old_start, old_end, new_start, new_end in SequenceMatcher(None, removed, added).get_opcodes():
        yield from ((b" " if verb == "equal" else b"-", text) for text in removed[old_start:old_end])
        if verb != "equal":
            yield from ((b"+", text) for text in added[new_start:new_end])

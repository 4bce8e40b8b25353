"""Finds the renames in a patch that has none, by git's measure: the two files have half of their bytes in common.

A patch has the whole text of a file that it adds or deletes, so no repository is needed. Of a binary file it tells only
whether it is the same.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import diff_bytes, unified_diff
from functools import cached_property

from piewfd.views.diff.patches import FilePatch, header_lines, split_by_file

_LINE = re.compile(rb"^[+-](.*\n)(\\ .*\n)?", re.MULTILINE)
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_CHUNK = re.compile(rb"[^\n]{0,63}\n|[^\n]{1,64}")
_LEAST_SIMILARITY = 50
# These keep the work linear. A chunk that many files have says little about which of them was renamed.
_COMMON_CHUNK = 16
_CANDIDATES = 4


class _WholeFile:
    """A file that a patch adds or deletes."""

    def __init__(self, part: FilePatch) -> None:
        self.part = part
        self.version = part.old if part.old.mode else part.new
        self.is_regular = (self.version.mode or b"").startswith(b"100")

    @cached_property
    def lines(self) -> list[bytes]:
        rows = _LINE.findall(self.part.body) if self.is_regular and not self.part.is_binary else []
        return [text[:-1] if has_no_newline else text for text, has_no_newline in rows]

    @cached_property
    def chunks(self) -> Counter[bytes]:
        """How many bytes it has of each line, or of each piece of a long one."""
        counts = Counter[bytes](_CHUNK.findall(b"".join(self.lines)))
        return Counter({chunk: len(chunk) * count for chunk, count in counts.items()})

    def name(self, prefix: bytes = b"") -> bytes:
        """Return its name as the patch quotes it, with that prefix."""
        quote, _, rest = self.part.names[: len(self.part.names) // 2].partition(b"a/")
        return quote + prefix + rest


def with_renames(patch: bytes) -> bytes:
    """Replace each deletion and addition that amount to a rename with that rename."""
    parts = list(split_by_file(patch))
    times = Counter(part.names for part in parts)
    single = [part for part in parts if times[part.names] == 1 and part.old.blob]
    deleted = [_WholeFile(part) for part in single if part.old.mode and not part.new.mode]
    added = [_WholeFile(part) for part in single if part.new.mode and not part.old.mode]
    if not (deleted and added):
        return patch
    replaced: dict[bytes, bytes] = {}
    for similarity, old, new in _pairs(deleted, added):
        if old.part.names not in replaced and new.part.names not in replaced:
            replaced |= {old.part.names: b"", new.part.names: _rename(old, new, similarity)}
    return b"".join(replaced.get(part.names, part.head + part.body) for part in parts)


def _pairs(deleted: list[_WholeFile], added: list[_WholeFile]) -> Iterator[tuple[int, _WholeFile, _WholeFile]]:
    """Yield the possible renames with their similarity, the likeliest first."""
    same: defaultdict[tuple[bytes | None, bool], list[_WholeFile]] = defaultdict(list)
    for old in reversed(deleted):
        same[old.version.blob, old.is_regular].append(old)
    edited = []
    for new in added:
        if sources := same[new.version.blob, new.is_regular]:
            yield 100, sources.pop(), new
        else:
            edited.append(new)
    yield from sorted(_similar([old for each in same.values() for old in each], edited), key=lambda pair: -pair[0])


def _similar(deleted: list[_WholeFile], added: list[_WholeFile]) -> Iterator[tuple[int, _WholeFile, _WholeFile]]:
    holders: defaultdict[bytes, list[_WholeFile]] = defaultdict(list)
    for old in deleted if added else ():
        for chunk in old.chunks:
            holders[chunk].append(old)
    for new in added if deleted else ():
        shared = Counter[_WholeFile]()
        for chunk, size in new.chunks.items():
            shared.update(dict.fromkeys(holders[chunk] if len(holders[chunk]) <= _COMMON_CHUNK else (), size))
        for old, _ in shared.most_common(_CANDIDATES):
            similarity = 100 * (old.chunks & new.chunks).total() // max(old.chunks.total(), new.chunks.total())
            if similarity >= _LEAST_SIMILARITY:
                yield similarity, old, new


def _rename(old: _WholeFile, new: _WholeFile, similarity: int) -> bytes:
    names = old.name(b"a/"), new.name(b"b/")
    head = b"diff --git %s %s\nsimilarity index %d%%\n" % (*names, similarity)
    head += b"rename from %s\nrename to %s\n" % (old.name(), new.name())
    head += b"".join(header_lines(old.version, new.version))
    if old.version.blob == new.version.blob:
        return head
    before, after = (name + b"\t" if b" " in name else name for name in names)
    lines = diff_bytes(unified_diff, old.lines, new.lines, before, after)
    return head + b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)

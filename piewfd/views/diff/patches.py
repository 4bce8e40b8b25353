"""Parse git patches, and combine a series of them into one. Patches are bytes, as the files are."""

import base64
import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

from piewf_protocol.base import Json
from piewf_protocol.results import FileChange
from piewfd.system.files import name_list

_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_BODY = re.compile(rb"^(?=@@ |GIT binary patch$)", re.MULTILINE)
_INDEX = re.compile(rb"^index (\w+)\.\.(\w+)(?: (\d+))?$", re.MULTILINE)
_OLD_MODE = re.compile(rb"^(?:old|deleted file) mode (\d+)$", re.MULTILINE)
_NEW_MODE = re.compile(rb"^new (?:file )?mode (\d+)$", re.MULTILINE)
_RENAME = re.compile(rb"^rename from (.*)\nrename to (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class FileVersion:
    """A file before or after a change. It has no mode if it does not exist, and no blob if only its mode changes."""

    mode: bytes | None
    blob: bytes | None


@dataclass(frozen=True)
class FilePatch:
    """The part of one patch that changes one file."""

    names: bytes
    """`a/PATH b/PATH`, each quoted if necessary. The logged patches never rename a file."""
    old: FileVersion
    new: FileVersion
    head: bytes
    body: bytes

    @property
    def is_binary(self) -> bool:
        return self.body.startswith(b"GIT")

    @property
    def path(self) -> str:
        rename = _RENAME.search(self.head)
        return _unquoted(rename[2]) if rename else _unquoted(self.names[: len(self.names) // 2]).removeprefix("a/")

    @property
    def old_path(self) -> str | None:
        return _unquoted(rename[1]) if (rename := _RENAME.search(self.head)) else None


def _unquoted(name: bytes) -> str:
    return (codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name).decode(errors="replace")


def as_logged(files: list[str], patch: bytes | None) -> dict[str, Json]:
    """Return the `changes` that the log stores for a commit. One that is too large has no patch."""
    try:
        return {"files": files, "patch": None if patch is None else patch.decode()}
    except UnicodeDecodeError:
        return {"files": files, "patchBase64": base64.b64encode(patch or b"").decode()}


def logged_patch(changes: dict[str, Json]) -> bytes | None:
    """Return the patch in a commit's `changes`, or None if it was too large for the log."""
    if "patchBase64" in changes:
        return base64.b64decode(changes["patchBase64"])
    return None if changes.get("patch") is None else str(changes["patch"]).encode()


def notes_on_sharing(logged: Iterable[dict[str, Json]]) -> list[str]:
    """Say which of the files in some commits' `changes` have no known author."""
    shared: defaultdict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for changes in logged:
        if suspects := changes.get("sharedWith"):
            shared[tuple(suspects)] |= dict.fromkeys(changes["files"])
    return [
        f"Shared: {name_list(list(files))}. It cannot be told which of these wrote that, as they ran at the same time: "
        + name_list([f"`{each}`" for each in suspects])
        for suspects, files in shared.items()
    ]


def split_among(patch: bytes | None, groups: list[list[str]]) -> list[bytes | None]:
    """Return the part of a patch that changes each group of files."""
    if patch is None:
        return [None for _ in groups]
    texts: defaultdict[str, bytes] = defaultdict(bytes)
    for part in split_by_file(patch):
        texts[part.path] += part.head + part.body
    return [b"".join(texts[file] for file in files) for files in groups]


def files_in(patch: bytes) -> list[FileChange]:
    """Count the lines added and removed in each file of a patch."""
    totals: dict[bytes, FileChange] = {}
    for part in split_by_file(patch):
        so_far = totals.get(part.names, FileChange(part.path, 0, 0))
        added, removed = (0 if part.is_binary else part.body.count(sign) for sign in (b"\n+", b"\n-"))
        is_binary = so_far.binary or part.is_binary or b"\nBinary files " in part.head
        totals[part.names] = FileChange(
            part.path, so_far.added + added, so_far.removed + removed, is_binary, part.old_path
        )
    return list(totals.values())


def files_in_numstat(output: bytes) -> list[FileChange]:
    """Parse the output of git's `--numstat -z`."""
    files, fields = [], iter(output.decode(errors="replace").split("\0")[:-1])
    for field in fields:
        added, removed, path = field.split("\t", 2)
        old_path, path = (None, path) if path else (next(fields), next(fields))
        counts = (0, 0) if added == "-" else (int(added), int(removed))
        files.append(FileChange(path, *counts, added == "-", old_path))
    return files


def summed(changes: Iterable[FileChange]) -> list[FileChange]:
    """Add up the changes to each file."""
    totals: dict[str, FileChange] = {}
    for each in changes:
        so_far = totals.get(each.path, FileChange(each.path, 0, 0))
        added, removed = so_far.added + each.added, so_far.removed + each.removed
        totals[each.path] = FileChange(each.path, added, removed, so_far.binary or each.binary, each.old_path)
    return list(totals.values())


def combine_patches(patches: Iterable[bytes]) -> bytes:
    """Combine patches into one. If only concatenated, `git apply` would keep a file that is changed, then deleted."""
    by_file: defaultdict[bytes, list[FilePatch]] = defaultdict(list)
    for patch in patches:
        for part in split_by_file(patch):
            by_file[part.names].append(part)
    files = sorted(by_file.values(), key=lambda parts: parts[0].path)
    return b"".join(_combine_file(series) for parts in files for series in _unbroken_series(parts))


def _unbroken_series(parts: list[FilePatch]) -> list[list[FilePatch]]:
    """Split a file's changes wherever some other change came between two of them."""
    series: list[list[FilePatch]] = [[]]
    blob = None
    for part in parts:
        if blob and part.old.blob and part.old.blob != blob:
            series.append([])
        series[-1].append(part)
        blob = part.new.blob or blob
    return series


def split_by_file(patch: bytes) -> Iterator[FilePatch]:
    """Parse a patch."""
    for text in _FILE.split(patch)[1:]:
        head, body, *_ = *_BODY.split(text, maxsplit=1), b""
        old_blob, new_blob, mode = index.groups() if (index := _INDEX.search(head)) else (None, None, None)
        old_mode, new_mode = (found[1] if (found := each.search(head)) else mode for each in (_OLD_MODE, _NEW_MODE))
        names = head.partition(b"\n")[0].removeprefix(b"diff --git ")
        yield FilePatch(names, FileVersion(old_mode, old_blob), FileVersion(new_mode, new_blob), head, body)


def _combine_file(parts: list[FilePatch]) -> bytes:
    """Combine one file's changes. It has a new lifetime after each deletion, and only the first and last matter."""
    old, new = _first_and_last_versions(parts)
    if old == new:
        return b""
    lifetimes: list[list[FilePatch]] = [[]]
    for part in parts:
        lifetimes[-1].append(part)
        if part.new.mode is None:
            lifetimes.append([])
    return b"".join(_combine_lifetime(each) for each in lifetimes if each and (each[0].old.mode or each[-1].new.mode))


def _first_and_last_versions(parts: list[FilePatch]) -> tuple[FileVersion, FileVersion]:
    edits = [part for part in parts if part.old.blob] or parts
    return FileVersion(parts[0].old.mode, edits[0].old.blob), FileVersion(parts[-1].new.mode, edits[-1].new.blob)


def _combine_lifetime(parts: list[FilePatch]) -> bytes:
    (old, new), names = _first_and_last_versions(parts), parts[0].names
    is_binary = any(part.is_binary for part in parts)
    if len(parts) == 1 or (is_binary and new.mode):  # git applies binary deltas in turn; they cannot be merged.
        return b"".join(part.head + part.body for part in parts)
    half, tab = len(names) // 2, b"\t" if names.count(b" ") > 1 else b""
    before, after = names[:half] if old.mode else b"/dev/null", names[half + 1 :] if new.mode else b"/dev/null"
    head = b"".join([b"diff --git %s\n" % names, *header_lines(old, new)])
    if old.blob == new.blob:
        return head
    if is_binary:
        return head + b"Binary files %s and %s differ\n" % (before, after)
    hunks = _combine_hunks(part.body for part in parts)
    return head + (b"--- %s%s\n+++ %s%s\n%s" % (before, tab, after, tab, hunks) if hunks else b"")


def header_lines(old: FileVersion, new: FileVersion) -> Iterator[bytes]:
    """Yield the lines of a file's patch that give its modes and its blobs."""
    if old.mode and new.mode:
        if old.mode != new.mode:
            yield b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    else:
        yield b"deleted file mode %s\n" % old.mode if old.mode else b"new file mode %s\n" % (new.mode or b"")
    if old.blob and new.blob and old.blob != new.blob:
        yield b"index %s..%s%s\n" % (old.blob, new.blob, b" " + old.mode if old.mode and old.mode == new.mode else b"")


_HUNK = re.compile(rb"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@.*\n", re.MULTILINE)
_LINE = re.compile(rb"^([ +-]?)(.*\n(?:\\ .*\n)?)", re.MULTILINE)  # Includes any "\ No newline at end of file"

_Row = tuple[bytes, bytes | None]
"""A diff sign and the line's text, which is None if no hunk has shown that line."""


class _PartialFile:
    """A text file of which only the lines shown in hunks are known."""

    def __init__(self) -> None:
        self.original: list[bytes | None] = []
        self.lines: list[int | bytes] = []
        """The current lines up to the last hunk. Each is an index into `original`, or the text of an added line."""

    def apply(self, hunks: bytes) -> None:
        parts = _HUNK.split(hunks)
        for start, length, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            first = int(start) if length == b"0" else int(start) - 1  # An empty range names the line before it.
            rows = _LINE.findall(body)
            end = first + len([sign for sign, _ in rows if sign != b"+"])
            self._extend_to(end)
            present, result = iter(self.lines[first:end]), list[int | bytes]()
            for sign, text in rows:
                line = text if sign == b"+" else next(present)
                if isinstance(line, int):
                    self.original[line] = text
                if sign != b"-":
                    result.append(line)
            self.lines[first:end] = result

    def _extend_to(self, end: int) -> None:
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
                yield from _diff_lines(self.original[passed:line], added)
            yield from ((b" ", text) for text in self.original[line : line + 1])
            passed, added = line + 1, []


def _combine_hunks(changes: Iterable[bytes]) -> bytes:
    """Combine successive changes to one file. Each range of known lines becomes one hunk, which keeps all context."""
    file = _PartialFile()
    for hunks in changes:
        file.apply(hunks)
    output, old_passed, new_passed = [], 0, 0
    for _, stretch in groupby(file.rows(), key=lambda row: row[1] is None):
        rows = list(stretch)
        old, new = (len([sign for sign, _ in rows if sign != other]) for other in (b"+", b"-"))
        if not old == new == len(rows):
            old_start, new_start = old_passed + 1 if old else old_passed, new_passed + 1 if new else new_passed
            output.append(b"@@ -%d,%d +%d,%d @@\n" % (old_start, old, new_start, new))
            output += (sign + (text or b"") for sign, text in rows)
        old_passed, new_passed = old_passed + old, new_passed + new
    return b"".join(output)


def _diff_lines(removed: list[bytes | None], added: list[bytes | None]) -> Iterator[_Row]:
    """Diff the removed lines against the added ones, so that a line that was changed back is unchanged."""
    for verb, old_start, old_end, new_start, new_end in SequenceMatcher(None, removed, added).get_opcodes():
        yield from ((b" " if verb == "equal" else b"-", text) for text in removed[old_start:old_end])
        if verb != "equal":
            yield from ((b"+", text) for text in added[new_start:new_end])

"""Reading git's patches, and folding a series of them into one. They are bytes, as the files are."""

import base64
import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from piewf_protocol.base import Json
from piewf_protocol.results import FileChange
from piewfd.views.diff.hunks import combined

_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_BODY = re.compile(rb"^(?=@@ |GIT binary patch$)", re.MULTILINE)
_INDEX = re.compile(rb"^index (\w+)\.\.(\w+)(?: (\d+))?$", re.MULTILINE)
_OLD_MODE = re.compile(rb"^(?:old|deleted file) mode (\d+)$", re.MULTILINE)
_NEW_MODE = re.compile(rb"^new (?:file )?mode (\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class _Side:
    """A file before or after a change. It has no mode if it does not exist, and no blob if only its mode changes."""

    mode: bytes | None
    blob: bytes | None


@dataclass(frozen=True)
class _Step:
    """What one patch does to one file."""

    names: bytes
    """`a/PATH b/PATH`, each quoted if need be. No patch of ours renames a file."""
    old: _Side
    new: _Side
    head: bytes
    body: bytes

    @property
    def is_binary(self) -> bool:
        return self.body.startswith(b"GIT")

    @property
    def path(self) -> str:
        name = self.names[: len(self.names) // 2]
        if name.startswith(b'"'):
            name = codecs.escape_decode(name[1:-1])[0]
        return name.removeprefix(b"a/").decode(errors="replace")


def logged_patch(changes: dict[str, Json]) -> bytes | None:
    """From a commit's `changes`. None if it was too large for the log."""
    if "patchBase64" in changes:
        return base64.b64decode(changes["patchBase64"])
    return None if changes.get("patch") is None else str(changes["patch"]).encode()


def files_in(patch: bytes) -> list[FileChange]:
    totals: dict[bytes, FileChange] = {}
    for step in _steps(patch):
        so_far = totals.get(step.names, FileChange(step.path, 0, 0))
        added, removed = (0 if step.is_binary else step.body.count(sign) for sign in (b"\n+", b"\n-"))
        is_binary = so_far.binary or step.is_binary or b"\nBinary files " in step.head
        totals[step.names] = FileChange(so_far.path, so_far.added + added, so_far.removed + removed, is_binary)
    return list(totals.values())


def folded(patches: Iterable[bytes]) -> bytes:
    """Merely joining them would not do: `git apply` leaves a file behind that one changes and a later one deletes."""
    by_file: defaultdict[bytes, list[_Step]] = defaultdict(list)
    for patch in patches:
        for step in _steps(patch):
            by_file[step.names].append(step)
    return b"".join(_of_file(steps) for steps in sorted(by_file.values(), key=lambda steps: steps[0].path))


def _steps(patch: bytes) -> Iterator[_Step]:
    for text in _FILE.split(patch)[1:]:
        head, body, *_ = *_BODY.split(text, maxsplit=1), b""
        old_blob, new_blob, mode = index.groups() if (index := _INDEX.search(head)) else (None, None, None)
        old_mode, new_mode = (found[1] if (found := each.search(head)) else mode for each in (_OLD_MODE, _NEW_MODE))
        names = head.partition(b"\n")[0].removeprefix(b"diff --git ")
        yield _Step(names, _Side(old_mode, old_blob), _Side(new_mode, new_blob), head, body)


def _of_file(steps: list[_Step]) -> bytes:
    """A file that is deleted and made again has several lives. Only the first and the last can matter."""
    old, new = _ends(steps)
    if old == new:
        return b""
    lives: list[list[_Step]] = [[]]
    for step in steps:
        lives[-1].append(step)
        if step.new.mode is None:
            lives.append([])
    return b"".join(_of_life(life) for life in lives if life and (life[0].old.mode or life[-1].new.mode))


def _ends(steps: list[_Step]) -> tuple[_Side, _Side]:
    edits = [step for step in steps if step.old.blob] or steps
    return _Side(steps[0].old.mode, edits[0].old.blob), _Side(steps[-1].new.mode, edits[-1].new.blob)


def _of_life(steps: list[_Step]) -> bytes:
    (old, new), names = _ends(steps), steps[0].names
    is_binary = any(step.is_binary for step in steps)
    if len(steps) == 1 or (is_binary and new.mode):  # binary deltas cannot be added up, but git applies them in turn
        return b"".join(step.head + step.body for step in steps)
    half, tab = len(names) // 2, b"\t" * (names.count(b" ") > 1)
    before, after = names[:half] if old.mode else b"/dev/null", names[half + 1 :] if new.mode else b"/dev/null"
    head = b"".join([b"diff --git %s\n" % names, *_changes(old, new)])
    if old.blob == new.blob:
        return head
    if is_binary:
        return head + b"Binary files %s and %s differ\n" % (before, after)
    hunks = combined(step.body for step in steps)
    return head + (b"--- %s%s\n+++ %s%s\n%s" % (before, tab, after, tab, hunks) if hunks else b"")


def _changes(old: _Side, new: _Side) -> Iterator[bytes]:
    if old.mode and new.mode:
        if old.mode != new.mode:
            yield b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    else:
        yield b"deleted file mode %s\n" % old.mode if old.mode else b"new file mode %s\n" % (new.mode or b"")
    if old.blob and new.blob and old.blob != new.blob:
        yield b"index %s..%s%s\n" % (old.blob, new.blob, b" " + old.mode if old.mode and old.mode == new.mode else b"")

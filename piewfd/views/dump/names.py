"""Turns users' text into the names of files. No name can leave its folder, and no two things get the same one."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise

from piewf_protocol.events import OperationRequested
from piewf_protocol.scope import Scope

_NODE_BYTES = 160  # leaves room for both suffixes
_FILE_BYTES = 255


class Names:
    """Names are given in the order of the log, so a dump at an earlier event has the same ones."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._claims: Counter[str] = Counter()

    def of_stage(self, scope: Scope) -> str:
        return self._of(line := line_of(scope), ".".join(line))

    def of_operation(self, request: OperationRequested) -> str:
        name = request.label or (request.turn.handle if request.turn else f"{request.kind}-{request.digest[:10]}")
        return self._in_script(request.scope, request.kind, name)

    def of_fan_out(self, scope: Scope) -> str:
        return self._in_script(scope[:-1], "fan-out", scope[-1].name)

    def _in_script(self, scope: Scope, kind: str, name: str) -> str:
        line = (*(frame.name for frame in scope if frame.kind != "worktree"), name)
        return self._of((line, kind), ".".join(line))

    def _of(self, node: Hashable, text: str) -> str:
        """`~2` tells apart two that look alike, even if only to a file system that ignores case."""
        if node not in self._given:
            plain = re.sub(r"[^\w.]+", "-", text).strip("-.")
            name = _start(re.sub(r"(?i)-(?=visit_)", "_", plain), _NODE_BYTES) or "node"
            look = unicodedata.normalize("NFKC", name).casefold()
            self._claims[look] += 1
            self._given[node] = name if self._claims[look] == 1 else f"{name}~{self._claims[look]}"
        return self._given[node]


def line_of(scope: Scope) -> tuple[str, ...]:
    """A stage's node, after its managers. A child graph's node lies right in its manager's frame, unlike a branch's."""
    return *(outer.name for outer, inner in pairwise(scope) if outer.kind == inner.kind == "node"), scope[-1].name


def folder_of(name: str, visit: int) -> str:
    return f"nodes/{name}" if visit == 1 else f"nodes/{name}-visit_{visit}"


def kept_path(path: str) -> str:
    """An artifact keeps its path, but for any part of that which could not be a file's name."""

    def fit(part: str) -> str:
        if part not in ("", ".", "..") and len(part.encode()) <= _FILE_BYTES:
            return part
        return f"{_start(part, _NODE_BYTES)}~{hashlib.sha256(part.encode()).hexdigest()[:16]}"

    return "/".join(map(fit, path.split("/")))


def _start(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")

"""Turn users' text into file names. No name can escape its folder, and no two nodes get the same name."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise

from piewf_protocol.events import OperationRequested
from piewf_protocol.scope import Scope

_NODE_BYTES = 160  # This leaves room for the `~N` and `-visit_N` suffixes.
_FILE_BYTES = 255


class Names:
    """The folder names of a run's nodes. They are assigned in log order, so a dump of an earlier point has the same."""

    def __init__(self) -> None:
        self._assigned: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()

    def of_stage(self, scope: Scope) -> str:
        return self._assign(parts := node_path(scope), ".".join(parts))

    def of_operation(self, request: OperationRequested) -> str:
        name = request.label or (request.turn.handle if request.turn else f"{request.kind}-{request.digest[:10]}")
        return self._in_script(request.scope, request.kind, name)

    def of_fan_out(self, scope: Scope) -> str:
        return self._in_script(scope[:-1], "fan-out", scope[-1].name)

    def _in_script(self, scope: Scope, kind: str, name: str) -> str:
        parts = (*(frame.name for frame in scope if frame.kind != "worktree"), name)
        return self._assign((parts, kind), ".".join(parts))

    def _assign(self, node: Hashable, text: str) -> str:
        """Return the node's name, adding `~2` and so on if it collides with another, even only by case."""
        if node not in self._assigned:
            plain = re.sub(r"[^\w.]+", "-", text).strip("-.")
            name = _truncate(re.sub(r"(?i)-(?=visit_)", "_", plain), _NODE_BYTES) or "node"
            normalized = unicodedata.normalize("NFKC", name).casefold()
            self._uses[normalized] += 1
            self._assigned[node] = name if self._uses[normalized] == 1 else f"{name}~{self._uses[normalized]}"
        return self._assigned[node]


def node_path(scope: Scope) -> tuple[str, ...]:
    """Return the IDs of a stage's manager nodes, then its own. Only a manager's frame directly contains a node's."""
    return *(outer.name for outer, inner in pairwise(scope) if outer.kind == inner.kind == "node"), scope[-1].name


def folder_of(name: str, visit: int) -> str:
    return f"nodes/{name}" if visit == 1 else f"nodes/{name}-visit_{visit}"


def artifact_path(path: str) -> str:
    """Return an artifact's path, with a hash added to any part that is not a valid file name."""

    def sanitize(part: str) -> str:
        if part not in ("", ".", "..") and len(part.encode()) <= _FILE_BYTES:
            return part
        return f"{_truncate(part, _NODE_BYTES)}~{hashlib.sha256(part.encode()).hexdigest()[:16]}"

    return "/".join(map(sanitize, path.split("/")))


def _truncate(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")

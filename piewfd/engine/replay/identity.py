"""Computes an operation's identity: its scope, its kind, a digest of what it asks for, and its number among equals.

Source positions and resolved settings are no part of it, so an edit elsewhere changes nothing.
Identities are stored, and matched by later versions: the recipe for a stored run's digests must never change.
"""

import hashlib
from collections import Counter
from typing import NamedTuple

import msgspec
import orjson

from piewf_protocol.events import OperationRequested, Turn
from piewf_protocol.scope import scope_path
from piewfd.engine.program import Call

_NOT_HASHED = frozenset({"label", "phase", "timeoutMs", "maxTurns", "retries", "fallbacks", "on"})


class Identity(NamedTuple):
    path: str
    digest: str
    turn: Turn | None = None


class Identities:
    """Computes the identities of one program's calls, which it must be given in order."""

    def __init__(self, parent: OperationRequested | None = None, *, hashes_max_turns: bool = False) -> None:
        """A child's path goes on from its parent's."""
        self._not_hashed = _NOT_HASHED - {"maxTurns"} if hashes_max_turns else _NOT_HASHED
        self._prefix, self._depth = (parent.path, len(parent.scope)) if parent else ("", 0)
        self._equals: Counter[str] = Counter()
        self._turns: dict[tuple[str, int], str] = {}

    def of(self, call: Call) -> Identity:
        asked = {name: value for name, value in call.options.items() if name not in self._not_hashed}
        asked = orjson.loads(msgspec.json.encode(asked))  # an integer wider than 64 bits is a float, as from a script
        if turn := call.turn:
            before = call.forked_from or Turn(turn.handle, turn.number - 1)
            turn = Turn(turn.handle, turn.number, follows=self._turns.get((before.handle, before.number)))
        conversation = [turn.handle, turn.follows] if turn else []  # so a changed turn changes all that follow it
        content = orjson.dumps([call.subject, asked, *conversation], option=orjson.OPT_SORT_KEYS)
        digest = hashlib.sha256(content).hexdigest()
        named = tuple(frame for frame in call.scope[self._depth :] if not frame.is_positional)
        item = call.item_hash and f"~{call.item_hash}"
        path = "/".join(filter(None, [self._prefix, scope_path(named), item, f"{call.kind}:{digest[:10]}"]))
        self._equals[path] += 1
        number = self._equals[path]
        identity = Identity(path if number == 1 else f"{path}:{number}", digest, turn)
        if turn:
            self._turns[turn.handle, turn.number] = identity.path
        return identity

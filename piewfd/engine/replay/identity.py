"""Computes operations' identities, and keeps them the same in a fork, whose worktrees have other paths.

An identity is an operation's scope, its kind, a digest of what it asks for, and its number among equals.
Source positions and resolved settings are no part of it, so an edit elsewhere changes nothing.
Identities are stored, and matched by later versions: the digest's recipe must never change.

A fork's program is given the very values that its source had, paths and branches included, so that it makes the very
same calls and none is paid for again. Only its commands are rewritten to name the fork's own copies.

A registered function can reach files by itself. So a nested program is told of the copies, and its calls are
rewritten back to find their identities.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec
import orjson

from piewf_protocol.base import Json
from piewf_protocol.events import OperationRequested, Turn, Worktree, WorktreeLocation
from piewf_protocol.scope import scope_path
from piewfd.engine.program import Call

_NOT_HASHED = frozenset({"label", "phase", "timeoutMs", "retries", "fallbacks", "on"})


class Identity(NamedTuple):
    path: str
    digest: str
    turn: Turn | None = None


class Identities:
    """Computes the identities of one program's calls, which it must be given in order."""

    def __init__(self, parent: OperationRequested | None = None) -> None:
        """A child's path goes on from its parent's."""
        self._prefix, self._depth = (parent.path, len(parent.scope)) if parent else ("", 0)
        self._equals: Counter[str] = Counter()
        self._turns: dict[tuple[str, int], str] = {}

    def of(self, call: Call) -> Identity:
        asked = {name: value for name, value in call.options.items() if name not in _NOT_HASHED}
        asked = orjson.loads(msgspec.json.encode(asked))  # an integer wider than 64 bits is a float, as from a script
        if turn := call.turn:
            turn = Turn(turn.handle, turn.number, follows=self._turns.get((turn.handle, turn.number - 1)))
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


Struct = TypeVar("Struct", bound=msgspec.Struct)


class Relocation:
    """Rewrites worktrees' paths and branch names in JSON values."""

    def __init__(self, moves: Iterable[tuple[WorktreeLocation, WorktreeLocation]]) -> None:
        self._spellings = {
            _in_json(old, is_ascii): _in_json(new, is_ascii)
            for origin, destination in moves
            for old, new in ((origin.root, destination.root), (origin.branch, destination.branch))
            for is_ascii in (True, False)
        }
        self._pattern = re.compile(rb"(?:%s)(?![\w-])" % b"|".join(map(re.escape, self._spellings)))

    @classmethod
    def onward(cls, worktrees: list[Worktree]) -> "Relocation":
        """Map every earlier address of each worktree to its present one."""
        return cls((old, WorktreeLocation(each.root, each.branch)) for each in worktrees for old in each.formerly)

    @classmethod
    def back(cls, worktrees: list[Worktree]) -> "Relocation":
        """Map every later address of each worktree to its first one."""
        lines = ([*each.formerly, WorktreeLocation(each.root, each.branch)] for each in worktrees)
        return cls((address, first) for first, *later in lines for address in later)

    def of_call(self, call: Call) -> Call:
        return self.of_fields(call, "subject", "options")

    def of_fields(self, struct: Struct, *names: str) -> Struct:
        text = self._rewritten({name: getattr(struct, name) for name in names})
        return msgspec.structs.replace(struct, **msgspec.json.decode(text)) if text else struct

    def of_value(self, value: Json) -> Json:
        """Rewrite a value. The result may be raw JSON, so it is fit only to be encoded."""
        return msgspec.Raw(text) if (text := self._rewritten(value)) else value

    def _rewritten(self, value: Json) -> bytes | None:
        if not self._spellings:
            return None
        text, count = self._pattern.subn(lambda found: self._spellings[found[0]], msgspec.json.encode(value))
        return text if count else None


def _in_json(text: str, is_ascii: bool) -> bytes:
    return json.dumps(text, ensure_ascii=is_ascii)[1:-1].encode()

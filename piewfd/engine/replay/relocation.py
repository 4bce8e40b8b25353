"""Keeps a fork out of its source's worktrees.

A fork's program is given the very values that its source had, paths and branches included, so that it makes the very
same calls and none is paid for again. Only its commands are rewritten to name the fork's own copies.

A registered function can reach files by itself. So a nested program is told of the copies, and its calls are
rewritten back to find their identities.
"""

import json
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import Worktree, WorktreeLocation
from piewfd.engine.program import Call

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

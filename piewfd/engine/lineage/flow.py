"""How knowledge moves through a program's scopes: into those that are opened later, and out through joins."""

from collections.abc import Callable
from typing import Generic, TypeVar

from piewf_protocol.scope import Place

Fact = TypeVar("Fact")


class ScopeDataflow(Generic[Fact]):
    def __init__(self, nothing: Fact, join: Callable[[Fact, Fact], Fact]) -> None:
        self._join = join
        self._known: dict[Place, Fact] = {(None, 0): nothing}
        self._outer: dict[Place, Place] = {}

    def at(self, place: Place) -> Fact:
        return self._known[place]

    def add(self, place: Place, fact: Fact) -> None:
        self._known[place] = self._join(self._known[place], fact)

    def enter(self, place: Place, outer: Place) -> None:
        self._outer[place] = outer
        self._known[place] = self._known[outer]

    def leave(self, place: Place) -> None:
        self.add(self._outer[place], self._known[place])

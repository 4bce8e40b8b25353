"""How knowledge moves through a program's scopes: into those that are opened later, and out through joins."""

from collections.abc import Callable
from typing import Generic, TypeVar

Fact = TypeVar("Fact")


class Flow(Generic[Fact]):
    """Scopes are known by the numbers of their frames."""

    def __init__(self, nothing: Fact, join: Callable[[Fact, Fact], Fact]) -> None:
        self._join = join
        self._known = {0: nothing}
        self._parents: dict[int, int] = {}

    def at(self, frame: int) -> Fact:
        return self._known[frame]

    def add(self, frame: int, fact: Fact) -> None:
        self._known[frame] = self._join(self._known[frame], fact)

    def enter(self, frame: int, parent: int) -> None:
        self._parents[frame] = parent
        self._known[frame] = self._known[parent]

    def leave(self, frame: int) -> None:
        self.add(self._parents[frame], self._known[frame])

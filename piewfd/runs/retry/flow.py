"""How knowledge moves through a program's scopes: into those that are opened later, and out through joins."""

from collections.abc import Callable
from typing import Generic, TypeVar

from piewf_protocol.scope import Scope

Fact = TypeVar("Fact")


class Flow(Generic[Fact]):
    def __init__(self, nothing: Fact, join: Callable[[Fact, Fact], Fact]) -> None:
        self._nothing = nothing
        self._join = join
        self._known: dict[Scope, Fact] = {}

    def at(self, scope: Scope) -> Fact:
        return self._known.get(scope, self._nothing)

    def add(self, scope: Scope, fact: Fact) -> None:
        self._known[scope] = self._join(self.at(scope), fact)

    def enter(self, scope: Scope) -> None:
        self.add(scope, self.at(scope[:-1]))

    def leave(self, scope: Scope) -> None:
        self.add(scope[:-1], self.at(scope))

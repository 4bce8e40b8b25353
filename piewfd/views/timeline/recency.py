"""Finding what has changed since an event, in time that depends on nothing else."""

from collections.abc import Hashable
from itertools import takewhile
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recency(Generic[Key, Value]):
    def __init__(self) -> None:
        self._items: dict[Key, tuple[int, Value]] = {}

    def put(self, key: Key, value: Value, seq: int) -> None:
        self._items.pop(key, None)  # so that the dictionary stays in the order of change
        self._items[key] = seq, value

    def since(self, seq: int) -> list[Value]:
        """In the order of their last change."""
        return [value for _, value in takewhile(lambda item: item[0] > seq, reversed(self._items.values()))][::-1]

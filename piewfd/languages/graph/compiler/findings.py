"""What is found wrong with a graph's files, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from piewf_protocol.results import Diagnostic

SIZE_LIMIT = 16 * 1024 * 1024
"""About the most characters that a graph's files, templates, defaults, imports and children may come to."""
_MOST_DIAGNOSTICS = 200  # of each severity


@dataclass(frozen=True)
class Place:
    file: str | None
    line: int | None = None
    node_id: str | None = None
    edge: tuple[str, str] | None = None


class Fault(Exception):
    """An error after which a file cannot be read any further."""

    def __init__(self, rule: str, place: Place, message: str, fix: str) -> None:
        super().__init__(message)
        self.rule, self.place, self.message, self.fix = rule, place, message, fix


class TooLarge(Exception):
    """Ends the whole reading, where a `Fault` ends only that of one file."""

    def __init__(self, place: Place) -> None:
        self.place = place


class Findings:
    def __init__(self) -> None:
        self._found: dict[str, dict[tuple[Place, str], Diagnostic]] = {"error": {}, "warning": {}}
        self._size = 0

    @property
    def failed(self) -> bool:
        return bool(self._found["error"])

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [diagnostic for found in self._found.values() for diagnostic in found.values()]

    def error(self, rule: str, place: Place, message: str, fix: str) -> None:
        self._add("error", rule, place, message, fix)

    def warn(self, rule: str, place: Place, message: str, fix: str) -> None:
        self._add("warning", rule, place, message, fix)

    def record(self, fault: Fault) -> None:
        self.error(fault.rule, fault.place, fault.message, fault.fix)

    def spend(self, characters: int, place: Place) -> None:
        self._size += characters
        if self._size > SIZE_LIMIT:
            raise TooLarge(place)

    def suggest(self, word: str, known: Iterable[str]) -> str:
        """A sentence to put before a fix, if the word looks like a slip. The search is not free, so it stops early."""
        if sum(map(len, self._found.values())) > 20:
            return ""
        return _suggestion(word[:100], tuple(known))

    def _add(self, severity: Literal["error", "warning"], rule: str, place: Place, message: str, fix: str) -> None:
        found = self._found[severity]
        if len(found) < _MOST_DIAGNOSTICS:
            edge = list(place.edge) if place.edge else None
            found[place, message] = Diagnostic(
                rule, severity, message, place.line, place.file, place.node_id, edge, fix
            )


@lru_cache(maxsize=128)
def _suggestion(word: str, known: tuple[str, ...]) -> str:
    near = get_close_matches(word, known, n=1, cutoff=0.75)
    return f"Did you mean `{near[0]}`? " if near else ""


def quoted(text: str) -> str:
    """A user's words, fit to stand in a message."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:80])
    return f"`{shown}…`" if len(text) > 80 else f"`{shown}`"


def one_of(words: Iterable[str]) -> str:
    return f"Use one of: {', '.join(words)}."

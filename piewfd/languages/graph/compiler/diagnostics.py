"""Collect the errors and warnings found while compiling a graph, and limit the graph's total size."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from piewf_protocol.results import Diagnostic

_Severity = Literal["error", "warning"]
SIZE_LIMIT = 16 * 1024 * 1024
"""Roughly how many characters a graph may have, counting its files, templates, defaults, imports and children."""
_MAX_DIAGNOSTICS = 200  # The limit applies to each severity.


@dataclass(frozen=True)
class Location:
    """A file and line, and the node or edge that is written there, if any."""

    file: str | None
    line: int | None = None
    node_id: str | None = None
    edge: tuple[str, str] | None = None

    def at_line(self, line: int) -> "Location":
        """Return the location of a line of the text that starts here."""
        return Location(self.file, (self.line or 1) + line - 1)


class CompileError(Exception):
    """An error that stops the compilation of one file."""

    def __init__(self, rule: str, location: Location, message: str, fix: str) -> None:
        super().__init__(message)
        self.rule, self.location, self.message, self.fix = rule, location, message, fix


class TooLarge(Exception):
    """The graph is over `SIZE_LIMIT`. Unlike a `CompileError`, this stops the whole compilation."""

    def __init__(self, location: Location) -> None:
        self.location = location


class Diagnostics:
    """The errors and warnings of one compilation. Each has a rule name, a location, a message and a suggested fix."""

    def __init__(self) -> None:
        self._by_severity: dict[str, dict[tuple[Location, str], Diagnostic]] = {"error": {}, "warning": {}}
        self._size = 0

    @property
    def failed(self) -> bool:
        return bool(self._by_severity["error"])

    @property
    def items(self) -> list[Diagnostic]:
        return [diagnostic for found in self._by_severity.values() for diagnostic in found.values()]

    def error(self, rule: str, location: Location, message: str, fix: str) -> None:
        self._add("error", rule, location, message, fix)

    def warn(self, rule: str, location: Location, message: str, fix: str) -> None:
        self._add("warning", rule, location, message, fix)

    def record(self, error: CompileError) -> None:
        self.error(error.rule, error.location, error.message, error.fix)

    def add_size(self, characters: int, location: Location) -> None:
        """Add to the graph's total size, and raise `TooLarge` if it is now over the limit."""
        self._size += characters
        if self._size > SIZE_LIMIT:
            raise TooLarge(location)

    def suggest(self, word: str, known: Iterable[str]) -> str:
        """Return "Did you mean …? " if `word` looks like a typo, or "". The search is skipped after 20 diagnostics."""
        if sum(map(len, self._by_severity.values())) > 20:
            return ""
        return _suggestion(word[:100], tuple(known))

    def _add(self, severity: _Severity, rule: str, location: Location, message: str, fix: str) -> None:
        found = self._by_severity[severity]
        if len(found) < _MAX_DIAGNOSTICS:
            edge = list(location.edge) if location.edge else None
            found[location, message] = Diagnostic(
                rule, severity, message, location.line, location.file, location.node_id, edge, fix
            )


@lru_cache(maxsize=128)
def _suggestion(word: str, known: tuple[str, ...]) -> str:
    near = get_close_matches(word, known, n=1, cutoff=0.75)
    return f"Did you mean `{near[0]}`? " if near else ""


def quoted(text: str) -> str:
    """Quote a user's text for a message, shortened and with unprintable characters escaped."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:80])
    return f"`{shown}…`" if len(text) > 80 else f"`{shown}`"


def one_of(words: Iterable[str]) -> str:
    return f"Use one of: {', '.join(words)}."

"""The values that stages hand on to one another. Keys are flat."""

from collections.abc import Mapping

from piewf_protocol.base import Json
from piewf_protocol.events import Payload
from piewfd.languages.graph.compiler.conditions import holds
from piewfd.languages.graph.interpreter.outcomes import Outcome

_ABSENT = object()


class Context:
    def __init__(self, values: Mapping[str, Json] = {}) -> None:
        self.values = dict(values)

    def change(self, wanted: Mapping[str, Json]) -> dict[str, Payload]:
        """Gives what was not so already, for the log."""
        changes = {key: value for key, value in wanted.items() if not _is_same(self.values.get(key, _ABSENT), value)}
        self.values |= changes
        return payloads(changes)

    def satisfies(self, condition: str, outcome: Outcome) -> bool:
        def look_up(key: str) -> Json:
            if key == "outcome":
                return outcome.status
            if key == "preferred_label":
                return outcome.preferred_label
            return self.values.get(key, self.values.get(key.removeprefix("context.")))

        return holds(condition, look_up)


def payloads(values: Mapping[str, Json]) -> dict[str, Payload]:
    return {key: Payload(value) for key, value in values.items()}


def is_own(key: str) -> bool:
    """Whether the walk keeps it for itself."""
    return key.startswith(("internal.", "graph.", "thread.", "current"))


def _is_same(one: object, other: object) -> bool:
    return type(one) is type(other) and one == other  # or 1 would pass for true

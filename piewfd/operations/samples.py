"""Generates a value that fits a JSON Schema, as an agent's answer in a dry run.

The first try takes the simplest choice at every point, and later ones choose at random. Each result is validated as a
whole, so keywords that are hard to generate for, such as `not` and `oneOf`, need no code here.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from random import Random
from typing import TypeVar
from urllib.parse import unquote

from rstr.xeger import Xeger

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewfd.settings.schema import validation_error

Schema = dict[str, Json]
T = TypeVar("T")

_TRIES = 100
_STEPS = 20_000
_FULL_DEPTH = 6  # below this only what is required is made, so that a recursive schema has an end
_MAX_DEPTH = 60
_MAX_LENGTH = 100_000
_ITEMS = 2
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "email": "simulated@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_TYPE_OF = {"properties": "object", "required": "object", "items": "array", "minimum": "number", "maximum": "number"}


class _DeadEnd(Exception):
    pass


def sample(schema: Schema) -> Json:
    """Return a value that fits the schema, and always the same one. It can be slow, so call it in a thread."""
    fault: str | None = "no value could be generated"
    for attempt in range(_TRIES):
        with suppress(_DeadEnd, LookupError, ValueError, OverflowError, re.error):
            value = _Generator(schema, attempt).generate(schema, "answer", 0, 0)
            if (fault := validation_error(schema, value)) is None:
                return value
    raise WorkflowError(
        Code.RESULT_INVALID,
        f"A dry run could not make up an answer that fits the schema: {fault}. Give that part `examples`.",
    )


class _Generator:
    def __init__(self, root: Schema, attempt: int) -> None:
        self._root = root
        self._random = Random(attempt)
        self._is_first_try = attempt == 0
        self._steps = 0

    def generate(self, schema: Schema | bool, name: str, index: int, depth: int) -> Json:
        """Generate a value for a subschema. `index` makes a list's items differ, as scripts use them as keys."""
        flat = self._flatten(schema, depth)
        if "const" in flat:
            return flat["const"]
        if (examples := flat.get("examples")) and self._pick([True, False]):
            return self._pick(examples, index)
        if "enum" in flat:
            return self._pick(flat["enum"], index)
        kinds = flat.get("type") or next((kind for word, kind in _TYPE_OF.items() if word in flat), "string")
        match kinds if isinstance(kinds, str) else self._pick(sorted(kinds, key="null".__eq__)):
            case "object":
                return self._object(flat, index, depth + 1)
            case "array":
                return self._array(flat, name, index, depth + 1)
            case "string":
                return self._string(flat, name, index)
            case "boolean":
                return self._pick([True, False])
            case "null":
                return None
            case kind:
                return self._number(flat, index, is_whole=kind == "integer")

    def _pick(self, choices: Sequence[T], index: int = 0) -> T:
        return choices[index % max(len(choices), 1)] if self._is_first_try else self._random.choice(choices)

    def _flatten(self, schema: Schema | bool, depth: int) -> Schema:
        """Resolve the schema's references, and merge in one branch of each choice."""
        self._steps += 1
        if schema is False or depth > _MAX_DEPTH or self._steps > _STEPS:
            raise _DeadEnd
        if schema is True:
            return {}
        parts = [*schema.get("allOf", []), *([self._target(schema["$ref"])] if "$ref" in schema else [])]
        for branches in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            parts.append(self._pick(sorted(branches, key=lambda each: each == {"type": "null"})))
        if "if" in schema:
            parts += self._pick([[schema["if"], schema.get("then", True)], [schema.get("else", True)]])
        return reduce(_merged, (self._flatten(part, depth + 1) for part in parts), schema)

    def _target(self, reference: str) -> Json:
        found: Json = self._root
        for step in unquote(reference.partition("#")[2]).split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        return found

    def _object(self, schema: Schema, index: int, depth: int) -> dict[str, Json]:
        known, required = schema.get("properties", {}), schema.get("required", [])
        optional = [name for name in known if known[name] is not False and name not in required]
        wanted = {*required, *(name for name in optional if depth < _FULL_DEPTH and self._pick([True, False]))}
        parts = {name: known.get(name, schema.get("additionalProperties", True)) for name in (*known, *required)}
        parts = {name: part for name, part in parts.items() if name in wanted}
        patterns = schema.get("patternProperties")
        for number in range(min(schema.get("minProperties", 0) - len(parts), _STEPS)):
            if patterns:
                pattern = self._pick(list(patterns))
                parts[self._string({"pattern": pattern}, "key", number)] = patterns[pattern]
            else:
                name = self.generate(schema.get("propertyNames", True), "key", number, depth)
                parts[str(name)] = schema.get("additionalProperties", True)
        return {name: self.generate(part, name, index, depth) for name, part in parts.items()}

    def _array(self, schema: Schema, name: str, index: int, depth: int) -> list[Json]:
        leading, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            leading, rest = rest, schema.get("additionalItems", True)
        if "contains" in schema and not leading:
            leading = [{"allOf": [rest, schema["contains"]]}] * min(schema.get("minContains", 1), _STEPS)
        count = len(leading) or (self._pick([_ITEMS, 1, 0]) if depth < _FULL_DEPTH else 0)
        count = int(min(max(count, schema.get("minItems", 0)), schema.get("maxItems", math.inf)))
        return [
            self.generate(leading[at] if at < len(leading) else rest, name, index * count + at, depth)
            for at in range(count)
        ]

    def _string(self, schema: Schema, name: str, index: int) -> str:
        shortest, longest = int(min(schema.get("minLength", 0), _MAX_LENGTH)), int(schema.get("maxLength", _MAX_LENGTH))
        if pattern := schema.get("pattern"):
            return Xeger(self._random, star_plus_limit=min(shortest + 8, longest)).xeger(pattern)
        text = _FORMATS.get(schema.get("format", ""), f"simulated-{name}-{index + 1}").ljust(shortest, "0")
        return text[max(len(text) - longest, 0) :]  # its end is what tells it from its neighbours

    def _number(self, schema: Schema, index: int, *, is_whole: bool) -> int | float:
        low = max(schema.get("minimum", -math.inf), math.nextafter(schema.get("exclusiveMinimum", -math.inf), math.inf))
        high = min(schema.get("maximum", math.inf), math.nextafter(schema.get("exclusiveMaximum", math.inf), -math.inf))
        step = schema.get("multipleOf", 1)
        first, last = math.ceil(max(low / step, -(2**53))), math.floor(min(high / step, 2**53))
        if first > last and not is_whole:
            return float((low + high) / 2)
        steps = min(max(first, 1) + (index if self._is_first_try else self._random.randrange(10)), last)
        number: int | float = round(steps * step, 10)
        return number


def _merged(first: Schema, second: Schema) -> Schema:
    ours, theirs = first.get("properties", {}), second.get("properties", {})
    merged = first | second
    if ours and theirs:
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours.keys() & theirs.keys()}
        merged["properties"] = ours | theirs | shared
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged

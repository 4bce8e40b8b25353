"""A function's input schema as command-line flags."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from piewf_protocol.base import Json

_SCALARS = ("string", "integer", "number", "boolean")
_SAFE_INTEGER = 2**53 - 1
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_\s=]+")


class UsageError(Exception):
    """The words do not fit the function."""


@dataclass(frozen=True)
class Flag:
    name: str
    """Of the property that it sets."""
    option: str
    kind: str
    """One of JSON Schema's scalar types: the property's or, if the flag is repeated, its items'."""
    choices: list[Json]
    repeated: bool

    def read(self, text: str) -> Json:
        value = _scalar(text, self.kind)
        if self.choices and value not in self.choices:
            raise UsageError(f"{self.option} takes one of {', '.join(map(spelled, self.choices))}, not {text!r}")
        if value is None:
            wanted = {"integer": "an integer", "number": "a number", "boolean": "true or false"}[self.kind]
            raise UsageError(f"{self.option} takes {wanted}, not {text!r}")
        return value


class Signature:
    """A property that is neither a scalar nor a list of scalars has no flag, and is left to `--input`."""

    def __init__(self, schema: dict[str, Json]) -> None:
        self._schema = schema
        properties, required = schema.get("properties"), schema.get("required")
        self.properties: dict[str, dict[str, Json]] = {
            name: _object(each) for name, each in _object(properties).items()
        }
        self.required: list[str] = [str(name) for name in required] if isinstance(required, list) else []
        self.flags: dict[str, Flag] = {}
        for flag in _flags(self.properties):
            self.flags.setdefault(flag.option, flag)
        needed = [flag for flag in self.flags.values() if flag.name in self.required and not flag.repeated]
        self.positional = needed[0] if len(needed) == 1 else None

    def flag_for(self, name: str) -> Flag | None:
        return next((flag for flag in self.flags.values() if flag.name == name), None)

    def complete(self, given: Mapping[str, Json]) -> dict[str, Json]:
        """With the defaults filled in. Input that does not fit is refused here, before it can make a run."""
        values = dict(given)
        for name, schema in self.properties.items():
            if "default" in schema:
                values.setdefault(name, schema["default"])
        if missing := [self._asked_as(name) for name in self.required if name not in values]:
            raise UsageError(f"the following arguments are required: {', '.join(missing)}")
        if misfit := self._misfit(values):
            raise UsageError(misfit)
        return values

    def _misfit(self, values: dict[str, Json]) -> str | None:
        import jsonschema_rs

        try:
            errors = jsonschema_rs.validator_for(self._schema, offline=True).iter_errors(values)
        except (ValueError, jsonschema_rs.ReferencingError):
            return None  # the daemon reads older drafts too, and says what is wrong with a schema
        for error in errors:
            place = "/".join(map(str, error.instance_path))
            flag = self.flag_for(place.partition("/")[0])
            return f"{flag.option if flag else place or 'the input'}: {error.message[:400]}"
        return None

    def _asked_as(self, name: str) -> str:
        flag = self.flag_for(name)
        return flag.option if flag else f"{name!r} in --input"


def kebab_case(name: str) -> str:
    return _WORD_BREAK.sub("-", name).strip("-").lower()


def spelled(value: Json) -> str:
    """As it would be typed."""
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _flags(properties: dict[str, dict[str, Json]]) -> Iterator[Flag]:
    for name, schema in properties.items():
        repeated = _type_of(schema) == "array"
        scalar = _object(schema.get("items")) if repeated else schema
        if (kind := _type_of(scalar)) in _SCALARS and kebab_case(name):
            yield Flag(name, f"--{kebab_case(name)}", kind, _choices(scalar), repeated)


def _type_of(schema: dict[str, Json]) -> str:
    """A type that may also be null counts as that type, and so do choices of one type."""
    declared = schema.get("type") or [each.get("type") for each in _alternatives(schema)]
    if not declared and (choices := _choices(schema)) and all(isinstance(each, str) for each in choices):
        return "string"
    kinds = {str(kind) for kind in (declared if isinstance(declared, list) else [declared])} - {"null"}
    return kinds.pop() if len(kinds) == 1 else ""


def _choices(schema: dict[str, Json]) -> list[Json]:
    """TypeBox writes a union of literals as alternatives."""
    if isinstance(listed := schema.get("enum"), list):
        return [each for each in listed if each is not None]
    alternatives = _alternatives(schema)
    return [each["const"] for each in alternatives] if all("const" in each for each in alternatives) else []


def _alternatives(schema: dict[str, Json]) -> list[dict[str, Json]]:
    listed = schema.get("anyOf") or schema.get("oneOf")
    return [_object(each) for each in listed] if isinstance(listed, list) else []


def _object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def _scalar(text: str, kind: str) -> Json:
    """None if the text is not of that kind."""
    match kind:
        case "string":
            return text
        case "boolean":
            return {"true": True, "false": False}.get(text)
        case "integer" if re.fullmatch(r"[-+]?\d{1,16}", text) and abs(int(text)) <= _SAFE_INTEGER:
            return int(text)
        case "number" if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and math.isfinite(float(text)):
            return float(text)
    return None

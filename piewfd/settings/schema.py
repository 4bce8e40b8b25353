"""Validates users' JSON Schemas, and values against them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice

import jsonschema_rs
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError

_TYPE_KEYWORDS = ("type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum")
_OUTPUT_SCHEMA = "`outputSchema`"


def validator(schema: Json, subject: str = _OUTPUT_SCHEMA) -> jsonschema_rs.Validator:
    """Compile a schema, or raise INVALID_SCHEMA. `subject` is the schema's name in error messages."""
    if not isinstance(schema, dict) or not any(keyword in schema for keyword in _TYPE_KEYWORDS):
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"{subject} must be a JSON Schema object with one of: {', '.join(_TYPE_KEYWORDS)}."
        )
    return _compile(msgspec.json.encode(schema), subject)


@lru_cache(maxsize=128)
def _compile(schema: bytes, subject: str) -> jsonschema_rs.Validator:
    try:
        return _build_validator(msgspec.json.decode(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        fault = _describe(error) + _advice(error) if isinstance(error, jsonschema_rs.ValidationError) else str(error)
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"{subject} is not a valid, self-contained JSON Schema: {fault}"
        ) from None


def _build_validator(schema: dict[str, Json]) -> jsonschema_rs.Validator:
    """Compile a schema offline, so that a script's `$ref` cannot make the daemon read a file or a URL."""
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        if "$schema" in schema or not _is_array_items_error(error):
            raise
    # This is the last draft where `items` may be a list. Draft 7 enforces formats and ignores a `$ref`'s siblings.
    return jsonschema_rs.Draft201909Validator(schema, offline=True)


def _is_array_items_error(error: jsonschema_rs.ValidationError) -> bool:
    return error.instance_path[-1:] == ["items"] and isinstance(error.instance, list)


def _advice(error: jsonschema_rs.ValidationError) -> str:
    if _is_array_items_error(error):
        return ". In this draft, list a tuple's items under `prefixItems`."
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format) and error.kind.format == "regex":
        return (
            r". Patterns are stricter than in JavaScript: put a plain hyphen last in its class, as in [\w.-], "
            r"write [\s\S] for [^], and escape a plain brace or bracket."
        )
    return ""


def validation_error(schema: Json, value: Json, subject: str = _OUTPUT_SCHEMA) -> str | None:
    """Describe how `value` violates the schema, in words that a model can act on, or return None if it is valid."""
    return "; ".join(map(_describe, islice(validator(schema, subject).iter_errors(value), 5))) or None


def misquoted_places(schema: Json, value: Json) -> list[list[str | int]]:
    """List the paths in `value` to text where the schema, or one of its alternatives, wants a list or an object."""
    return [list(path) for path in dict.fromkeys(_misquoted(validator(schema).iter_errors(value)))]


def _misquoted(errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[tuple[str | int, ...]]:
    kinds = jsonschema_rs.ValidationErrorKind
    for error in errors:
        if isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid):
            yield from _misquoted(chain.from_iterable(error.kind.context))
        elif isinstance(error.kind, kinds.Type) and {"array", "object"} & {*error.kind.types}:
            yield from [tuple(error.instance_path)] if isinstance(error.instance, str) else []


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = "/".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 400 else f"{error.message[:100]} … {error.message[-200:]}"
    return f"at {place}: {message}" if place else message

"""Judging a user's JSON Schema, and values against it."""

from functools import lru_cache
from itertools import islice

import jsonschema_rs
import msgspec
import orjson

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError

_SHAPES = ("type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum")
_OUTPUT_SCHEMA = "`outputSchema`"


def validator(schema: Json, subject: str = _OUTPUT_SCHEMA) -> jsonschema_rs.Validator:
    """`subject` is what an error calls the schema."""
    if not isinstance(schema, dict) or not any(keyword in schema for keyword in _SHAPES):
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"{subject} must be a JSON Schema object with one of: {', '.join(_SHAPES)}."
        )
    return _compile(msgspec.json.encode(schema), subject)  # orjson writes no integer that is wider than 64 bits


@lru_cache(maxsize=128)
def _compile(schema: bytes, subject: str) -> jsonschema_rs.Validator:
    try:
        return _in_its_draft(orjson.loads(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        fault = _located(error) + _advice(error) if isinstance(error, jsonschema_rs.ValidationError) else str(error)
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"{subject} is not a valid, self-contained JSON Schema: {fault}"
        ) from None


def _in_its_draft(schema: dict[str, Json]) -> jsonschema_rs.Validator:
    """Offline, or a `$ref` could make the daemon read any file or address on a script's behalf."""
    try:
        return jsonschema_rs.validator_for(schema, offline=True)
    except jsonschema_rs.ValidationError as error:
        if "$schema" in schema or not _is_old_tuple(error):
            raise
    # The last draft with such tuples. Draft 7 would also enforce formats, and ignore whatever stands beside a `$ref`.
    return jsonschema_rs.Draft201909Validator(schema, offline=True)


def _is_old_tuple(error: jsonschema_rs.ValidationError) -> bool:
    return error.instance_path[-1:] == ["items"] and isinstance(error.instance, list)


def _advice(error: jsonschema_rs.ValidationError) -> str:
    if _is_old_tuple(error):
        return ". In this draft, list a tuple's items under `prefixItems`."
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format) and error.kind.format == "regex":
        return (
            r". Patterns are stricter than in JavaScript: put a plain hyphen last in its class, as in [\w.-], "
            r"write [\s\S] for [^], and escape a plain brace or bracket."
        )
    return ""


def objection(schema: Json, value: Json, subject: str = _OUTPUT_SCHEMA) -> str | None:
    """What is wrong with `value`, in words that the model can act on."""
    return "; ".join(map(_located, islice(validator(schema, subject).iter_errors(value), 5))) or None


def _located(error: jsonschema_rs.ValidationError) -> str:
    place = "/".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 400 else f"{error.message[:100]} … {error.message[-200:]}"
    return f"at {place}: {message}" if place else message

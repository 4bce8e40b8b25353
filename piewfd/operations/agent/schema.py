"""`outputSchema`: judging the schema, and results against it."""

from functools import lru_cache
from itertools import islice

import jsonschema_rs
import orjson

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError

_SHAPES = ("type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum")


def validator(schema: Json) -> jsonschema_rs.Validator:
    if not isinstance(schema, dict) or not any(keyword in schema for keyword in _SHAPES):
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"`outputSchema` must be a JSON Schema object with one of: {', '.join(_SHAPES)}."
        )
    return _compile(orjson.dumps(schema))


@lru_cache(maxsize=128)
def _compile(schema: bytes) -> jsonschema_rs.Validator:
    try:
        # Offline, or a `$ref` could make the daemon read any file or address on a script's behalf.
        return jsonschema_rs.validator_for(orjson.loads(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        fault = _located(error) if isinstance(error, jsonschema_rs.ValidationError) else str(error)
        raise WorkflowError(
            Code.INVALID_SCHEMA, f"`outputSchema` is not a valid, self-contained JSON Schema: {fault}"
        ) from None


def objection(schema: Json, value: Json) -> str | None:
    """What is wrong with `value`, in words that the model can act on."""
    return "; ".join(map(_located, islice(validator(schema).iter_errors(value), 5))) or None


def _located(error: jsonschema_rs.ValidationError) -> str:
    place = "/".join(map(str, error.instance_path))
    message = error.message if len(error.message) < 400 else f"{error.message[:100]} … {error.message[-200:]}"
    return f"at {place}: {message}" if place else message

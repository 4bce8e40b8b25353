"""What each API rejects in a tool's schema, by the errors that its users have reported."""

import re

import jsonschema_rs

from tests.support.apis.server import Rejected

_PROPERTY_KEY = "^[a-zA-Z0-9_.-]{1,64}$"
_DRAFT = "https://json-schema.org/draft/2020-12/schema"


def check_for_claude(schema):
    """Apply the rules of Anthropic's API, which hold for Claude on Bedrock too."""
    if schema.get("type") != "object":
        raise Rejected("input_schema.type: Input should be 'object'")
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise Rejected("input_schema does not support oneOf, allOf, or anyOf at the top level")
    if not all(re.fullmatch(_PROPERTY_KEY, key) for key in schema.get("properties", {})):
        raise Rejected(f"input_schema.properties: Property keys should match pattern '{_PROPERTY_KEY}'")
    if not _compiles({"$schema": _DRAFT} | schema):
        raise Rejected("input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12")


def check_for_openai(schema):
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        raise Rejected(
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
        )
    if "properties" not in schema:
        raise Rejected("In context=(), object schema missing properties")
    if any(each.get("type") == "array" and not isinstance(each.get("items"), dict) for each in _objects_in(schema)):
        raise Rejected("array schema missing items")


def check_for_gemini(schema):
    """`parametersJsonSchema` takes any JSON Schema that describes an object."""
    if schema.get("type") != "object" or not _compiles({"$schema": _DRAFT} | schema):
        raise Rejected("parameters_json_schema must be a valid schema of type object")


def _compiles(schema):
    try:
        return jsonschema_rs.validator_for(schema, offline=True) is not None
    except (ValueError, jsonschema_rs.ReferencingError):
        return False


def _objects_in(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(child)

import pytest
from jsonschema_rs import is_valid

from piewf_protocol.errors import WorkflowError
from piewfd.operations.samples import sample

TEXT = {"type": "string"}
TREE = {
    "type": "object",
    "required": ["children"],
    "properties": {"children": {"type": "array", "items": {"$ref": "#"}}},
}


def test_the_plain_answer_is_whole_and_its_items_differ():
    finding = {"properties": {"file": TEXT, "line": {"type": "integer"}, "level": {"enum": ["high", "low"]}}}
    schema = {"type": "object", "properties": {"ok": {"type": ["null", "boolean"]}, "found": {"items": finding}}}
    assert sample(schema) == {
        "ok": True,
        "found": [
            {"file": "simulated-file-1", "line": 1, "level": "high"},
            {"file": "simulated-file-2", "line": 2, "level": "low"},
        ],
    }


def test_examples_steer_it():
    assert sample({"type": "object", "properties": {"ok": {"type": "boolean", "examples": [False]}}}) == {"ok": False}


@pytest.mark.parametrize(
    "schema",
    [
        TREE,
        {"type": "object", "required": ["next"], "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}},
        {"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"const": 3}}},
        {"type": "string", "pattern": r"^[A-Z]{2,4}-\d+$", "maxLength": 7},
        {"type": "string", "minLength": 300},
        {"type": "string", "maxLength": 0},
        {"type": "string", "examples": [5]},
        {"$schema": "http://json-schema.org/draft-07/schema#", "type": "string", "format": "date-time"},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "integer", "exclusiveMinimum": 10, "multipleOf": 7},
        {"type": "integer", "maximum": -3},
        {"type": "number", "minimum": 0.25, "multipleOf": 0.1},
        {"type": "array", "minItems": 40, "uniqueItems": True, "items": {"type": "string", "maxLength": 3}},
        {"type": "array", "maxItems": 0},
        {"type": "array", "prefixItems": [TEXT, {"type": "integer"}], "items": False},
        {"type": "array", "items": {"type": "integer"}, "contains": {"const": 99}},
        {"type": "object", "minProperties": 2, "additionalProperties": {"type": "boolean"}},
        {"type": "object", "minProperties": 1, "patternProperties": {"^x-": TEXT}, "additionalProperties": False},
        {"type": "object", "maxProperties": 1, "properties": {"a": TEXT, "b": TEXT}},
        {"allOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"properties": {"a": {"minLength": 30}}}]},
        {"oneOf": [{"type": "integer"}, {"type": "number"}, TEXT]},
        {"enum": ["a", "b"], "not": {"const": "a"}},
        {"type": "object", "if": {"properties": {"ok": {"const": False}}}, "then": {"required": ["why"]}},
    ],
)
def test_an_answer_fits_its_schema(schema):
    assert is_valid(schema, sample(schema))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "object", "required": ["self"], "properties": {"self": {"$ref": "#"}}},
        {"enum": []},
    ],
)
def test_a_schema_that_nothing_fits_is_told_so(schema):
    with pytest.raises(WorkflowError, match="could not make up an answer"):
        sample(schema)

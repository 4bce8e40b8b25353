import pytest

from piewf_protocol.errors import WorkflowError
from piewfd.settings.schema import validation_error, validator

PAIR = {"type": "array", "items": [{"type": "string", "format": "email"}, {"type": "integer"}]}


def refusal(schema):
    with pytest.raises(WorkflowError) as refused:
        validator(schema)
    assert refused.value.code == "INVALID_SCHEMA"
    return refused.value.failure.message


def test_an_older_drafts_tuple_works_and_weakens_nothing_else():
    schema = {
        "type": "object",
        "properties": {"pair": {"$ref": "#/definitions/pair", "minItems": 2}},
        "definitions": {"pair": PAIR | {"additionalItems": False}},
    }

    assert validation_error(schema, {"pair": ["a format is only a hint", 1]}) is None
    assert validation_error(schema, {"pair": ["a", "b"]}) == 'at pair/1: "b" is not of type "integer"'
    assert validation_error(schema, {"pair": ["a", 1, 2]})
    assert validation_error(schema, {"pair": ["a"]})


def test_an_older_drafts_schema_must_be_self_contained_too(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")

    assert "self-contained" in refusal({"type": "array", "items": [{"$ref": other.as_uri()}]})


def test_a_schema_that_names_its_draft_is_held_to_it():
    assert "`prefixItems`" in refusal(PAIR | {"$schema": "https://json-schema.org/draft/2020-12/schema"})


@pytest.mark.parametrize(("loose", "strict"), [(r"[\w-.]", r"[\w.-]"), ("[^]", r"[\s\S]")])
def test_a_loose_pattern_is_refused_with_one_that_works(loose, strict):
    assert strict in refusal({"type": "string", "pattern": f"^{loose}+$"})
    assert strict in refusal({"type": "object", "patternProperties": {loose: {}}})
    assert strict in refusal({"type": "array", "items": [{"type": "string", "pattern": loose}]})
    assert validation_error({"type": "string", "pattern": f"^{strict}+$"}, "a-b.c") is None


def test_a_bound_may_be_wider_than_64_bits():
    schema = {"type": "number", "maximum": 10**20}

    assert validation_error(schema, 10**19) is None
    assert validation_error(schema, 10**21)

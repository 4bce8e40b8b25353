"""Results and their schemas over each provider's API, with Pi's default settings. Only the model is scripted."""

import json

import jsonschema_rs
import pytest

from tests.support.apis.anthropic import Anthropic
from tests.support.apis.bedrock import Bedrock
from tests.support.apis.google import Gemini
from tests.support.apis.openai import Completions, Responses

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
ALL = """
    const ask = ([task, outputSchema]) => agent(task, { outputSchema }).catch((error) => error.message);
    return Object.fromEntries(await Promise.all(Object.entries(args).map(async ([name, it]) => [name, await ask(it)])));
"""


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def draft(number):
    return {"$schema": f"http://json-schema.org/draft-0{number}/schema#"}


PAIR = {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}
SCHEMAS = {  # Each with a value that fits it, and one that does not.
    "plain": (record(n=NUMBER), {"n": 1}, {}),
    "any object": ({"type": "object"}, {"n": 1}, []),
    "any list": ({"type": "array"}, [1], {}),
    "oneOf": ({"type": "object", "oneOf": [record(a=TEXT), record(b=TEXT)]}, {"a": "x"}, {}),
    "anyOf": ({"type": "object", "anyOf": [record(a=TEXT), record(b=TEXT)]}, {"b": "x"}, {}),
    "allOf": ({"type": "object", "allOf": [record(a=TEXT)]}, {"a": "x"}, {}),
    "not": ({"type": "object", "not": record(a=TEXT)}, {}, {"a": "x"}),
    "$ref": ({"type": "object", "$ref": "#/$defs/a", "$defs": {"a": record(a=TEXT)}}, {"a": "x"}, {}),
    "description": (record(result=TEXT) | {"description": "In French."}, {"result": "oui"}, {"result": {}}),
    "patterns": (
        {"type": "object", "patternProperties": {"^x": NUMBER}, "additionalProperties": False, "minProperties": 1},
        {"x1": 1},
        {},
    ),
    "odd keys": (record(**{"src/app.py": TEXT, "größe": NUMBER}), {"src/app.py": "x", "größe": 1}, {}),
    "recursion": (
        {"type": "object", "title": "Tree", "properties": {"kid": {"$ref": "#"}}, "additionalProperties": False},
        {"kid": {"kid": {}}},
        {"kid": {"result": {}}},
    ),
    "tuple": (record(pair=PAIR), {"pair": ["a", 1]}, {"pair": ["a", 1, 2]}),
    "into a tuple": (
        record(pair=PAIR, n={"$ref": "#/properties/pair/items/1"}) | draft(7) | {"title": "Zod's"},
        {"pair": ["a", 1], "n": 2},
        {"pair": ["a", 1], "n": "two"},
    ),
    "old anchor": (
        {"type": "array", "items": {"$ref": "#n"}, "definitions": {"n": {"$id": "#n", **NUMBER}}} | draft(7),
        [1],
        ["one"],
    ),
    "old bound": (record(n=NUMBER | {"minimum": 0, "exclusiveMinimum": True}) | draft(4), {"n": 1}, {"n": 0}),
}
BARE = ("plain", "any object", "tuple", "old bound")


def as_arguments(name, value):
    return value if name in BARE else {"result": value}


def task_of(name, *submissions):
    return "\n".join([name, *(f"@result {json.dumps(each)}" for each in submissions)])


@pytest.mark.parametrize("api", [Anthropic, Bedrock, Completions, Gemini, Responses])
def test_every_valid_schema_is_accepted_and_reaches_the_model_whole(world, serve, api):
    server = serve(api())
    calls = {name: [task_of(name, as_arguments(name, good)), schema] for name, (schema, good, _) in SCHEMAS.items()}

    assert world.value(ALL, args=calls) == {name: good for name, (_, good, _) in SCHEMAS.items()}

    assert len(server.requests) == len(SCHEMAS)
    for request in server.requests:
        schema, good, bad = SCHEMAS[name := request.task.partition("\n")[0]]
        shown = request.body["tools"][request.tools.index("workflow_result")]["function"]["parameters"]
        fits = jsonschema_rs.Draft202012Validator(shown, offline=True).is_valid
        assert (fits(as_arguments(name, good)), fits(as_arguments(name, bad))) == (True, False), name
        assert schema.get("description", "") in json.dumps(shown)


def test_a_list_or_an_object_sent_as_json_text_is_parsed_at_any_depth_at_no_cost(world, serve):
    server, quote = serve(Anthropic()), json.dumps
    nested = record(rows={"type": "array", "items": {"$ref": "#/$defs/row"}}) | {"$defs": {"row": record(n=NUMBER)}}
    cases = {  # The schema, the arguments that are sent, and the result.
        "whole": (TEXTS, {"result": '["a", "b"]'}, ["a", "b"]),
        "fenced": (TEXTS, {"result": '```json\n["a", "b"]\n```'}, ["a", "b"]),
        "twice": (TEXTS, {"result": quote('["a", "b"]')}, ["a", "b"]),
        "lone path": (TEXTS, {"result": "app/[id].tsx"}, ["app/[id].tsx"]),
        "property": (record(a=TEXTS), {"a": " []"}, {"a": []}),
        "within": (nested, {"rows": quote([quote({"n": "1"}), {"n": 2}])}, {"rows": [{"n": 1}, {"n": 2}]}),
        "union": (record(a={"anyOf": [record(b=TEXTS), {"type": "null"}]}), {"a": {"b": '["x"]'}}, {"a": {"b": ["x"]}}),
        "text stays": (record(a=TEXTS, b=TEXT), {"a": '["[1]"]', "b": "[1]"}, {"a": ["[1]"], "b": "[1]"}),
        "lone text": (TEXTS, {"result": '{"a": 1}'}, ['{"a": 1}']),
        "lone object": ({"type": "array", "items": record(a=NUMBER)}, {"result": '{"a": 1}'}, [{"a": 1}]),
        "valid text": ({"anyOf": [TEXTS, TEXT]}, {"result": '["a"]'}, '["a"]'),
        "wrapped": (SCHEMAS["description"][0], {"result": quote({"result": "oui"})}, {"result": "oui"}),
        "unwrapped": (SCHEMAS["description"][0], {"result": "oui"}, {"result": "oui"}),
    }

    values = world.value(ALL, args={name: [task_of(name, sent), schema] for name, (schema, sent, _) in cases.items()})

    assert values == {name: value for name, (_, _, value) in cases.items()}
    assert len(server.requests) == len(cases)


def test_text_that_may_hold_a_list_is_never_one_item_and_the_model_is_asked_for_the_list(world, serve):
    server = serve(Anthropic())
    texts = ['["a", "b"', '["a\nb"]', '```json\n["a"', 'Files: ["a"]', '"a", "b"', "- a\n- b", '{"files": []}']
    calls = {str(n): [task_of(str(n), {"result": text}, {"result": ["a"]}), TEXTS] for n, text in enumerate(texts)}

    assert world.value(ALL, args=calls) == {name: ["a"] for name in calls}
    objections = [text for request in server.requests for text in request.texts("tool")]
    others = [text for text in objections if "Send the list or the object itself" not in text]
    assert (len(objections), others) == (len(texts), ['{"files":[]} is not of type "array"'])  # That one parses.


def test_text_that_cannot_be_parsed_without_loss_goes_back_to_the_model(world, serve):
    serve(Anthropic())
    texts = {"cut": "[1, 2", "digits": "[9007199254740993]", "deep": "[" * 300 + "]" * 300}
    calls = {
        name: [task_of(name, {"result": text}, {"result": [0]}), {"type": "array"}] for name, text in texts.items()
    }

    assert world.value(ALL, args=calls) == {name: [0] for name in texts}

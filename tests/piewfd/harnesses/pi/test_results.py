import json

import jsonschema_rs
import pytest

from piewf_protocol.agents import Gate, Opened, Proposed, Replied, SystemPrompt, ToolEnded, ToolStarted
from piewf_protocol.budget import Accounting
from piewf_protocol.versions import PI_VERSION

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def result_parameters(request):
    (tool,) = (tool["function"] for tool in request.body["tools"] if tool["function"]["name"] == "workflow_result")
    return tool["parameters"]


async def test_a_one_turn_agent_takes_one_request_and_meets_no_gate(lab):
    task = "first line\n  second\u2028line 🦊 "

    outcome = await lab.ask(task)

    assert outcome.value == f"echo:{task}"
    assert [type(event) for event in outcome.events[:-1]] == [Opened, SystemPrompt, Replied, Proposed]
    assert outcome.spent == Accounting(input=100, output=10, cost=0.00012)
    (request,) = lab.model.requests
    assert request.texts("user") == [task]
    assert request.system == outcome.all(SystemPrompt)[0].text


async def test_tools_and_turns_are_reported_in_order(lab):
    outcome = await lab.ask('@tool bash {"command": "exit 3"}\n@also bash {"command": "printf done"}')

    assert outcome.value == "done"
    assert [type(event) for event in outcome.events[2:-1]] == [
        *(Replied, Gate, ToolStarted, ToolStarted, ToolEnded, ToolEnded, Gate, Replied, Proposed)
    ]
    assert outcome.all(Gate) == [Gate("tools", ["bash", "bash"]), Gate("turn")]
    failed = {end.call: end.failed for end in outcome.all(ToolEnded)}
    assert [failed[start.call] for start in outcome.all(ToolStarted)] == [True, False]
    assert [reply.spent.input for reply in outcome.all(Replied)] == [100, 200]


async def test_only_a_call_that_changes_a_file_names_it(lab):
    calls = [
        ("write", {"path": "src/../a.txt", "content": "one"}),
        ("edit", {"path": "./a.txt", "edits": [{"oldText": "one", "newText": "two"}]}),
        ("write", {"path": "~/b.txt", "content": "three"}),
        ("read", {"path": "a.txt"}),
        ("write", {"path": ["c.txt"]}),
    ]

    outcome = await lab.ask("\n".join(f"@tool {name} {json.dumps(arguments)}" for name, arguments in calls))

    here, at_home = lab.cwd / "a.txt", lab.home / "b.txt"
    assert [start.file for start in outcome.all(ToolStarted)] == [str(here), str(here), str(at_home), None, None]
    assert (here.read_text(), at_home.read_text()) == ("two", "three")


async def test_a_file_that_codemode_changes_is_named_too(lab):
    code = "await tools.write({ path: 'a.txt', content: 'one' }); await tools.read({ path: 'a.txt' })"

    outcome = await lab.ask(f"@tool codemode {json.dumps({'code': code})}", tools=["codemode", "read", "write"])

    outer, inner = outcome.all(ToolStarted)
    assert (outer.file, inner.name, inner.file) == (None, "write", str(lab.cwd / "a.txt"))
    assert [(end.call, end.failed) for end in outcome.all(ToolEnded)] == [(inner.call, False), (outer.call, False)]


async def test_an_extensions_write_is_not_taken_for_pis(lab):
    lab.install("ponderer.ts")
    await lab.load_registry()

    outcome = await lab.ask('@tool write {"path": "a.txt"}')

    assert (outcome.value, outcome.all(ToolStarted)[0].file) == ("considered", None)


async def test_reasoning_is_counted_as_a_part_of_the_output(lab):
    lab.install("ponderer.ts")
    await lab.load_registry()

    first, second = (reply.spent for reply in (await lab.ask("@say Let me think.")).all(Replied))

    assert (second.reasoning, (second - first).reasoning, second.tokens) == (8, 4, 220)


async def test_a_survey_tells_pis_version(lab):
    assert lab.snapshot.pi_version == PI_VERSION


async def test_an_objection_goes_back_to_the_model(lab):
    outcome = await lab.ask('@result {"n": "many"}\n@result {"n": 3}', output_schema=COUNT)

    assert outcome.value == {"n": 3}
    assert [result_parameters(request) for request in lab.model.requests] == [COUNT, COUNT]
    assert lab.model.requests[1].texts("tool") == ['"many" is not of type "integer"']
    assert outcome.all(Gate) == [Gate("turn")]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [{"type": "integer"}, {"type": "string"}]}, "5"),
        ({"type": ["string", "null"]}, None),
        ({"anyOf": [{"type": "array"}, {"type": "boolean"}]}, False),
        ({"type": "string", "format": "email"}, "a format is only a hint"),
    ],
)
async def test_a_valid_value_is_taken_as_sent(lab, schema, value):
    around = {"type": "object", "properties": {"v": schema}}

    bare = await lab.ask(f"@result {json.dumps({'v': value})}", output_schema=around)
    wrapped = await lab.ask(f"@result {json.dumps({'result': value})}", output_schema=schema)

    assert (bare.value, wrapped.value) == ({"v": value}, value)
    assert len(lab.model.requests) == 2


async def test_coercion_rescues_a_loosely_typed_value(lab):
    assert (await lab.ask('@result {"n": "5"}', output_schema=COUNT)).value == {"n": 5}
    assert (await lab.ask('@result {"result": 7}')).value == "7"
    assert len(lab.model.requests) == 2


WORDS = "^([a-z]+ ?)+$"
NO_WORDS = "a" * 60 + "!"


@pytest.mark.parametrize(
    ("schema", "wrong", "loose", "right"),
    [
        ({"properties": {"pattern": {"type": "string", "pattern": WORDS}}}, {"pattern": NO_WORDS}, True, "true"),
        ({"patternProperties": {WORDS: {"type": "string"}}, "additionalProperties": False}, {NO_WORDS: ""}, "a", "a"),
    ],
)
async def test_a_pattern_that_backtracks_does_not_block_the_host(lab, schema, wrong, loose, right):
    task = "\n".join(f"@result {json.dumps({'result': value})}" for value in (wrong, {"pattern": loose}))

    assert (await lab.ask(task, output_schema=schema)).value == {"pattern": right}


STRINGS = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize(
    ("schema", "sent", "value"),
    [
        ({"type": "number"}, "-3.5", -3.5),
        ({"type": "boolean"}, "true", True),
        ({"type": "string"}, False, "false"),
        (STRINGS, "a.py", ["a.py"]),
        (STRINGS, [7, "8"], ["7", "8"]),
        ({"properties": {"note": {"type": "string"}}, "type": ["object"]}, {"note": None}, {}),
    ],
)
async def test_coercion_that_loses_nothing_costs_no_turn(lab, schema, sent, value):
    outcome = await lab.ask(f"@result {json.dumps({'result': sent})}", output_schema=schema)

    assert (repr(outcome.value), len(lab.model.requests)) == (repr(value), 1)


@pytest.mark.parametrize(
    ("schema", "wrong", "right"),
    [
        *(({"type": "integer"}, wrong, 42) for wrong in (None, "", True, 3.7, "3.7", "9007199254740993")),
        *(({"type": "boolean"}, wrong, True) for wrong in (None, 0, "0")),
        *((STRINGS, wrong, ["a"]) for wrong in (None, "", '["a", "b"]', [None])),
        *((schema, wrong, "text") for schema in (None, {"type": "string"}) for wrong in (None, 3.10, 2**64)),
        ({"type": ["integer", "null"]}, "", 42),
        ({"type": "array", "items": COUNT}, [{"n": "1"}, {"n": None}], []),
    ],
)
async def test_coercion_never_makes_a_value_up(lab, schema, wrong, right):
    task = "\n".join(f"@result {json.dumps({'result': value})}" for value in (wrong, right))

    assert (await lab.ask(task, output_schema=schema)).value == right


@pytest.mark.parametrize("root", ["", "https://example.com/tree"])
async def test_a_wrapped_schema_keeps_its_references(lab, root):
    leaf = {"type": "object", "properties": {"const": {"$ref": "#"}, "tag": {"const": {"$ref": "#"}}}}
    tree = {"type": "array", "items": {"anyOf": [{"$ref": f"{root}#"}, {"$ref": "#/$defs/leaf"}]}}
    value = [[], [{"const": [], "tag": {"$ref": "#"}}]]
    schema = tree | {"$defs": {"leaf": leaf}} | ({"$id": root} if root else {})

    outcome = await lab.ask(f"@result {json.dumps({'result': value})}", output_schema=schema)

    assert outcome.value == value
    shown = jsonschema_rs.validator_for(result_parameters(lab.model.requests[0]), offline=True)
    assert shown.is_valid({"result": value})
    assert not shown.is_valid({"result": [{"const": {"result": []}}]})


async def test_an_object_may_come_without_its_wrapper(lab):
    outcome = await lab.ask('@result {"n": 1}', output_schema={"anyOf": [COUNT, {"type": "null"}]})

    assert outcome.value == {"n": 1}


async def test_prose_earns_a_reminder_and_a_repair_prompt_and_no_more(lab):
    assert (await lab.ask('@say one\n@say two\n@result {"result": "three"}')).value == "three"

    outcome = await lab.ask("@say I would rather not\n" * 8)

    assert outcome.failure.code == "RESULT_INVALID"
    assert "I would rather not" in outcome.failure.message
    assert outcome.all(Gate) == [Gate("turn")] * 2
    assert outcome.spent.input == 300


@pytest.mark.parametrize(
    ("task", "schema", "words"),
    [
        ("Count.", COUNT, '"n" is a required property'),
        ('@result {"answer": "x"}\n' * 9, None, "result"),
        ("@result {not json\n" * 9, COUNT, "workflow_result"),
        ("@cut", None, "output limit"),
        ("@cut\n@say on and on\n" * 9, None, "output limit"),
        ('@cut\n@tool bash {"command": "true"}\n' * 9, None, "output limit"),
    ],
)
async def test_five_invalid_results_are_the_end(lab, task, schema, words):
    outcome = await lab.ask(task, output_schema=schema)

    assert outcome.failure.code == "RESULT_INVALID"
    assert words in outcome.failure.message
    assert len(lab.model.requests) == 5
    assert not outcome.all(ToolStarted)


async def test_a_result_beside_another_call_is_refused_once(lab):
    crowded = '@result {{"result": "{0}"}}\n@also bash {{"command": "echo {0} >> log"}}\n'.format

    outcome = await lab.ask(crowded("guess") + crowded("insisted"))

    assert outcome.value == "insisted"
    assert (lab.cwd / "log").read_text().split() == ["guess", "insisted"]
    assert len(lab.model.requests) == 2
    assert "not accepted" in lab.model.requests[1].texts("tool")[0]


async def test_the_first_of_two_results_counts(lab):
    outcome = await lab.ask('@result {"n": 1}\n@also workflow_result {"n": 2}', output_schema=COUNT)

    assert outcome.value == {"n": 1}
    assert (len(outcome.all(Proposed)), len(lab.model.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("@fail 400 9", "scripted failure 400"),
        ("@fail 429 9", "scripted failure 429"),
        ("@overflow", "maximum context length"),
        ("@drop", "terminated"),
    ],
)
async def test_a_providers_error_is_given_in_its_own_words_without_a_reminder(lab, task, words):
    outcome = await lab.ask(task)

    assert outcome.failure.code == "AGENT_FAILED"
    assert words in outcome.failure.message
    assert len(lab.model.requests) == 1


async def test_pi_retries_as_the_user_has_set_and_each_retry_meets_the_gate(lab):
    lab.set(retry={"enabled": True, "baseDelayMs": 1})
    await lab.load_registry()

    outcome = await lab.ask("Persist.\n@fail 500 2")

    assert outcome.value == "echo:Persist."
    assert outcome.all(Gate) == [Gate("turn")] * 2


async def test_a_result_over_the_limit_fails_the_agent(lab):
    outcome = await lab.ask("€" * 3_500_000)

    assert outcome.failure.code == "RPC_LIMIT_EXCEEDED"


async def test_a_result_too_deep_to_read_is_refused(lab):
    deep = "[" * 1500 + "]" * 1500

    outcome = await lab.ask(f'@result {{"result": {deep}}}\n@result {{"result": []}}', output_schema={"type": "array"})

    assert outcome.value == []


async def test_lone_surrogates_never_reach_the_daemon(lab):
    outcome = await lab.ask(r'@result {"\udc00": "\ud83e \\ud83e \ud83e\udd8a"}', output_schema={"type": "object"})

    assert outcome.value == {"\ufffd": "\ufffd \\ud83e 🦊"}

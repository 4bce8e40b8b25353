import pytest

from piewfd.languages.graph.interpreter.hooks import Decision, decision_in


def decided(stdout, exit_code=0):
    return decision_in({"exitCode": exit_code, "stdout": stdout, "stderr": ""})


@pytest.mark.parametrize(
    ("stdout", "decision"),
    [
        ('checking...\n{"decision":"block","reason":"no"}\n', Decision("block", "no")),
        ('checking {"a" ... {\n  "reason": "{b}",\n  "decision": "skip"\n}\ndone\n', Decision("skip", "{b}")),
        ("noise\n" * 20_000 + '{"decision": "override", "edge_to": "b"}', Decision("override", edge_to="b")),
        ('{"decision": "proceed"}\n{"decision": "skip"}\n{"decision": "proceed"}', Decision("skip")),
        ('{"decision": "skip"}\n{"decision": "block"}', Decision("block")),
        ('The "decision" is yours. decision: none\n{"tool_input": {"decision": "block"}}', Decision()),
    ],
    ids=range(6),
)
def test_a_decision_is_found_among_other_output_and_the_strictest_counts(stdout, decision):
    assert decided(stdout) == decision


@pytest.mark.parametrize(
    "stdout",
    [
        '{"decision": "deny"}',
        "{decision:block}",
        "{'decision': 'block'}",
        '{"reason": "a "b"", "decision": "skip"}',
        '{"decision": "block"}' + "\nnoise" * 20_000,
    ],
    ids=range(5),
)
def test_a_decision_that_cannot_be_read_blocks(stdout):
    assert decided(stdout).decision == "block"
    assert "cannot be read" in decided(stdout).short_reason


def test_an_echo_of_a_tools_input_does_not_overrule_the_exit_code():
    assert decided('{"tool_input": {"decision": "proceed"}}', exit_code=2).decision == "block"

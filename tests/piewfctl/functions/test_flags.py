import shlex

import pytest

from piewfctl.functions.flags import Signature, UsageError, kebab_case, parse_words, trust_flag

SIGNATURE = Signature(
    {
        "type": "object",
        "properties": {
            "topic": {"type": "string"},
            "maxItems": {"type": "integer"},
            "ratio": {"type": ["number", "null"]},
            "dry_run": {"type": "boolean"},
            "noCache": {"type": "boolean"},
            "mode": {"anyOf": [{"const": "fast", "type": "string"}, {"const": "slow", "type": "string"}]},
            "level": {"enum": ["low", "high"]},
            "port": {"type": "array", "items": {"type": "integer", "enum": [80, 443]}},
            "budget": {"type": "number"},
            "approve": {"type": "boolean"},
            "input": {"type": "string"},
            "anything": True,
        },
        "required": ["topic"],
    }
)
LAUNCHERS = {"--budget": True, "--input": True, "--name": True, "--background": False, "--approve": False}


def sort(line):
    found = parse_words(shlex.split(line), SIGNATURE, LAUNCHERS)
    return found.values, found.run_options


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("cats --max-items 4 --ratio=-.5", {"topic": "cats", "maxItems": 4, "ratio": -0.5}),
        ("--topic=a=b --max-items -2", {"topic": "a=b", "maxItems": -2}),
        ("--topic -v", {"topic": "-v"}),
        ("--topic ''", {"topic": ""}),
        ("'- a list item'", {"topic": "- a list item"}),
        ("'--force is broken'", {"topic": "--force is broken"}),
        ("--dry-run cats", {"dry_run": True, "topic": "cats"}),
        ("--dry-run false --no-cache", {"dry_run": False, "noCache": True}),
        ("--no-dry-run --no-no-cache", {"dry_run": False, "noCache": False}),
        ("--port 80 --port=443 --mode slow --level low", {"port": [80, 443], "mode": "slow", "level": "low"}),
        ("-- --dry-run", {"topic": "--dry-run"}),
        ("-- --background", {"topic": "--background"}),
        ("cats -- --approve --input x", {"topic": "cats", "approve": True, "input": "x"}),
    ],
)
def test_words_become_input(line, values):
    assert sort(line) == (values, [])


def test_a_flag_that_both_have_is_the_functions_unless_it_is_reserved():
    assert sort("--name n --budget 5 --background --approve --input={}") == (
        {"budget": 5},
        ["--name", "n", "--background", "--approve", "--input={}"],
    )
    assert trust_flag(["--approve", "--no-approve", "--", "--approve"], None) is False


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--max-item 2", "no option --max-item; did you mean --max-items"),
        ("--max-items 1.5", "takes an integer, not '1.5'"),
        ("--max-items 9007199254740992", "takes an integer"),
        ("--ratio 1e999", "takes a number"),
        ("--ratio nan", "takes a number"),
        ("--dry-run=yes", "takes true or false"),
        ("--mode quick", "one of fast, slow"),
        ("--port 22", "one of 80, 443"),
        ("--topic --dry-run", "needs a value"),
        ("--no-topic", "no option --no-topic"),
        ("two words", "put quotes around"),
    ],
)
def test_a_mistake_is_named(line, complaint):
    with pytest.raises(UsageError, match=complaint):
        sort(line)


def test_names_are_spelt_in_kebab_case():
    assert [kebab_case(name) for name in ("baseURL", "HTTPPort", "v2Only", "dry_run")] == [
        "base-url",
        "http-port",
        "v2-only",
        "dry-run",
    ]

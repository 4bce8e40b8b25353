import random

import pytest

from piewfd.languages.graph.compiler.conditions import ConditionError, evaluate, parse, search

CONTEXT = {
    "outcome": "succeeded",
    "preferred_label": "Fix it",
    "context.score": 8.5,
    "count": "10",
    "flag": True,
    "off": False,
    "zero": 0,
    "tags": ["urgent", 3],
    "table": {"a": 1},
    "text": 'say "hi" && go',
    "verdict": "success",
    "contains": "x",
}


@pytest.mark.parametrize(
    "condition",
    [
        "",
        "outcome=succeeded",
        "outcome = success && outcome != fail && outcome!=partial_success",
        "verdict=success && verdict!=succeeded",
        "outcome!=Succeeded",
        'preferred_label="Fix it"',
        r'text="say \"hi\" && go"',
        "context.score>8 && context.score<=8.5 && count>9",
        "flag && flag=true && !off && !zero && !missing && !!flag",
        "missing=",
        "outcome!=",
        "!outcome>1 && !outcome<1 && !missing<1",
        "tags contains urgent && tags contains 3 && !tags contains urg",
        "text contains hi",
        r'table="{\"a\":1}"',
        r"count matches ^\d+$ && text matches (?i)HI && outcome matches ^[[:alpha:]]+$",
        "off && off || flag",
        "contains contains x",
    ],
)
def test_a_condition_holds(condition):
    assert evaluate(condition, CONTEXT.get)


@pytest.mark.parametrize(
    "condition",
    ["a==b", "a=b c", "a &&", "|| a", "a & b", "(a || b)", 'a="b', "a>", "a= && b", "!", "a matches [", "=b"],
)
def test_a_malformed_condition_is_refused(condition):
    with pytest.raises(ConditionError):
        parse(condition)


def test_a_pattern_has_ascii_classes_and_matches_whole_characters():
    assert not search(r"\w", "é") and not search(r"\d", "٣")
    assert search("^.$", "é") and search(r"^\p{L}+$", "éa")


@pytest.mark.parametrize("pattern", [r"\u2713", r"café\b", r"é\s✓", "(?x) c a f"])
def test_a_pattern_means_what_it_did_when_a_run_stored_it(pattern):
    assert search(pattern, "café\N{NO-BREAK SPACE}✓")


@pytest.mark.parametrize("pattern", ["(?=a)", "(?<!a)b", r"(a)\1"])
def test_look_around_and_back_references_are_refused_quietly(pattern, capfd):
    with pytest.raises(ConditionError, match="look-around or a back-reference"):
        search(pattern, "")
    assert capfd.readouterr().err == ""


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert not search("(a+)+$", "a" * 100_000 + "b")
    assert search("b", "half a pair \ud800 b")


def test_conditions_agree_with_pythons_own_logic():
    dice = random.Random(6)
    for _ in range(2000):
        values = {key: dice.randint(-2, 2) for key in "abc"}
        ours, python = [], []
        for _ in range(dice.randint(1, 6)):
            key, number, nots = dice.choice("abc"), dice.randint(-2, 2), dice.randint(0, 2)
            sign, gap = dice.choice(["=", "!=", "<", "<=", ">", ">=", None]), dice.choice(["", " ", "\n"])
            joint = dice.choice([("&&", "and"), ("||", "or")])
            value = dice.choice([f"{number}", f'"{number}"'])
            ours += ["!" * nots + (f"{key}{gap}{sign}{gap}{value}" if sign else key), gap + joint[0]]
            python += ["not " * nots + (f"{key} {'==' if sign == '=' else sign} {number}" if sign else key), joint[1]]
        condition = "".join(ours[:-1])
        assert evaluate(condition, values.get) == bool(eval(" ".join(python[:-1]), {}, values)), (condition, values)

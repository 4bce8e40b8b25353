"""A pattern selects what minimatch would, both in the daemon and in a host."""

import json
import random
import subprocess
from pathlib import Path

from piewfd.settings.selectors import select

WORDS = ["read", "web_search", "a", "ab", "b-1", "A", ".pi", "a.ts", "a.b.js", "mcp:a", "é", "a b", "#a", "[a]"]
PIECES = [
    *("a", "b", "read", ".ts", ".", "_", "é", "#", ":", "*", "*", "*", "?"),
    *("[ab]", "[!a]", "[^a]", "[a-c]", r"\[a\]"),
    *("{a,read}", "{,a}", "{a,{b,.pi}}", "{1..3}", "@(a|read)", "?(a)", "+(a|b)", "*(a|b)"),
]


def path(dice, segment):
    segments = [segment() for _ in range(dice.choice([1, 1, 2, 3]))]
    return dice.choice(["", "/"] if len(segments) > 1 else [""]) + "/".join(segments)


def test_generated_patterns_select_what_minimatch_matches(runtime, tmp_path):
    dice = random.Random(11)

    def segment():
        return "**" if dice.random() < 0.15 else "".join(dice.choices(PIECES, k=dice.choice([1, 1, 2, 3])))

    names = list(dict.fromkeys([*WORDS, *(path(dice, lambda: dice.choice(WORDS)) for _ in range(150))]))
    patterns = [each for each in dict.fromkeys(path(dice, segment) for _ in range(600)) if each != "*"]
    answers = subprocess.check_output(
        [runtime / "node", Path(__file__).with_name("oracle.ts")],
        input=json.dumps({"names": names, "patterns": patterns}).encode(),
        env={"HOME": str(tmp_path)},
    )

    answers = dict(zip(patterns, json.loads(answers), strict=True))
    assert sum(bool(each["minimatch"]) for each in answers.values()) > 100
    for pattern, answer in answers.items():
        assert select(names, ["!*", pattern]) == answer["host"] == answer["minimatch"], pattern

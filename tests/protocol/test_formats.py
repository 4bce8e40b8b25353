"""Python's formats against the examples that JavaScript's must pass too. An example is arguments, then the result."""

import json
import re

import pytest

from piewf_protocol import formats
from tests.support.world import REPOSITORY

EXAMPLES = json.loads((REPOSITORY / "tests" / "formats.json").read_text("utf-8"))


@pytest.mark.parametrize(("name", "example"), [(name, each) for name, table in EXAMPLES.items() for each in table])
def test_a_format_matches_its_example(name, example):
    *arguments, expected = example

    result = getattr(formats, re.sub("[A-Z]", r"_\g<0>", name).lower())(*arguments)

    assert (result._asdict() if isinstance(result, tuple) else result) == expected

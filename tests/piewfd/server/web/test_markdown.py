"""Markdown that is too large or too complex is shown as it was written."""

import pytest

from piewf_protocol.tree import Artifact
from piewfd.server.web.markdown import render
from piewfd.views.agents import Block, Transcript

TOO_COMPLEX = {
    "quotes": "> " * 100 + "deep",
    "lists": "- " * 100 + "deep",
    "emphasis": "*a " * 2000 + "b" + " a*" * 2000,
    "items": "- a\n" * 90_000,
    "links": "[a](" * 90_000,
    "columns": "|a" * 90_000 + "\n" + "|-" * 90_000,
    "extra cells": "| a | b |\n|-|-|\n| `x || y` | last |",
    "missing cells": "|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 20,
}


@pytest.mark.parametrize("text", TOO_COMPLEX.values(), ids=TOO_COMPLEX)
def test_a_complex_text_is_plain_and_whole(text):
    assert render("result", Artifact(text, "md")) == [["p", {}, text]]


@pytest.mark.parametrize("glob", ["**/dist/**", "src/**/*.py and lib/**/*.js", "*.py or *.js", "a/*/b/* and (**/c/**)"])
def test_a_glob_keeps_its_asterisks(glob):
    assert render("result", Artifact(glob, "md")) == [["p", {}, glob]]


def test_bold_words_around_a_slash_are_no_glob():
    bold = [["strong", {}, "PY2"], "/", ["strong", {}, "PY3"]]
    assert render("result", Artifact("**PY2**/**PY3**", "md")) == [["p", {}, *bold]]


def test_a_long_text_is_not_rendered():
    assert render("result", Artifact("a" * 400_000, "md"))
    assert render("result", Artifact("a" * 400_001, "md")) is None


def test_one_message_does_not_change_the_next():
    texts = "```\nopen", TOO_COMPLEX["quotes"], "*next*"
    elements = render("transcript", Transcript(tuple(Block("markdown", text) for text in texts)))
    assert elements[-1] == ["p", {}, ["em", {}, "next"]]

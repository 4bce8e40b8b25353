from argparse import _SubParsersAction
from importlib import import_module

import pytest

from piewfctl.arguments import build_parser, parse


def with_subcommands(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for each in action.choices.values():
                yield from with_subcommands(each)


def test_every_command_names_a_handler_that_exists():
    handlers = {each.get_default("command") for each in with_subcommands(build_parser()[0])} - {None}

    assert handlers
    for module, function in (each.split(":") for each in handlers):
        assert callable(getattr(import_module(f"piewfctl.commands.{module}"), function))


def test_the_words_after_a_functions_name_are_left_for_its_schema():
    options = parse(["run", "--name", "mine", "review", "--depth", "2"])

    assert (options.name, options.file, options.words) == ("mine", "review", ["--depth", "2"])
    assert parse(["run", "review.js", "--name", "mine"]).words is None


def test_a_mistyped_command_gets_a_suggestion_from_any_group(capsys):
    with pytest.raises(SystemExit):
        parse(["docter"])

    assert "Did you mean doctor?" in capsys.readouterr().err

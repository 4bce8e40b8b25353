import ast

import anyio
import pytest

from piewfd.system.concurrency import unwrap_errors
from tests.support.world import REPOSITORY


async def test_an_error_leaves_a_task_group_as_itself():
    with pytest.raises(KeyError), unwrap_errors(KeyError):
        async with anyio.create_task_group():
            raise KeyError


def test_a_group_with_an_unexpected_error_stays_whole():
    group = ExceptionGroup("", [KeyError(), OSError()])

    with pytest.raises(ExceptionGroup) as caught, unwrap_errors(KeyError):
        raise group
    assert caught.value is group


def test_nothing_is_raised_from_except_star_which_early_pythons_wrap_again():
    raises = [
        f"{file}:{node.lineno}"
        for file in (REPOSITORY / "piewfd").rglob("*.py")
        for statement in ast.walk(ast.parse(file.read_text()))
        if isinstance(statement, ast.TryStar)
        for handler in statement.handlers
        for node in ast.walk(handler)
        if isinstance(node, ast.Raise)
    ]

    assert raises == []

"""Operations and the governor reach a harness only through its interface."""

import re
from pathlib import Path

import pytest

import piewfd

PI_IMPORT = re.compile(r"piewfd\.harnesses\.pi\b|piewf_protocol\.host\b|from piewf_protocol import .*\bhost\b")


@pytest.mark.parametrize("package", ["operations", "engine/governor"])
def test_no_module_imports_pi_or_its_messages(package):
    modules = list(Path(piewfd.__file__).parent.glob(f"{package}/**/*.py"))

    assert modules
    assert [module for module in modules if PI_IMPORT.search(module.read_text())] == []

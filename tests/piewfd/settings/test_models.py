import pytest

from piewf_protocol.errors import WorkflowError
from piewf_protocol.settings import Settings
from piewfd.settings.models import resolve

AVAILABLE = ["a/big", "a/twin", "b/twin", "ollama/qwen3:8b", "router/vendor/model"]
ALIASES = {"smart": "a/big:high", "cheap": "smart:low", "big": "b/twin:off", "gone": "c/old:low"}
SETTINGS = Settings(model_aliases=ALIASES, sources={"modelAliases": "/settings.json"})


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (None, ("a/twin", "medium")),
        ("smart", ("a/big", "high")),
        ("cheap", ("a/big", "low")),
        ("cheap:max", ("a/big", "max")),
        ("big", ("b/twin", "off")),
        ("qwen3:8b", ("ollama/qwen3:8b", "medium")),
        ("ollama/qwen3:8b:low", ("ollama/qwen3:8b", "low")),
        ("router/vendor/model:off", ("router/vendor/model", "off")),
    ],
)
def test_a_reference_resolves(reference, expected):
    assert resolve(reference, SETTINGS, "a/twin:medium", AVAILABLE) == expected


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        ("a/big", "INVALID_METADATA: .*needs a thinking level"),
        ("ollama/qwen3:8b", "INVALID_METADATA: .*needs a thinking level"),
        ("a/big:turbo", "UNKNOWN_MODEL: .*unknown thinking level"),
        ("twin", "UNKNOWN_MODEL: .*a/twin or b/twin"),
        ("smrt", "UNKNOWN_MODEL: .*Did you mean 'smart'"),
        ("gone", "UNKNOWN_MODEL: The model 'c/old', which the alias 'gone' in /settings.json names, is not"),
    ],
)
def test_a_bad_reference_never_falls_back(reference, complaint):
    with pytest.raises(WorkflowError, match=complaint):
        resolve(reference, SETTINGS, "a/twin:medium", AVAILABLE)

"""Resolves model references: `provider/id:thinking`, an alias or a bare ID. No other model is ever substituted."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.settings import Settings

LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

_FAMILIES = ("fable", "haiku", "opus", "sonnet")
_ALIAS_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
HOW_TO_GET_A_MODEL = (
    "Start `pi` and use /login, set a provider's API key, or declare a provider in Pi's models.json. "
    "With no `pi` on PATH, start `$(piewfctl runtime path)/pi`."
)


class Model(NamedTuple):
    name: str
    thinking: str | None


def parse(reference: str) -> Model:
    """Split the thinking level off a reference. An ID may have colons of its own, as `ollama/qwen3:8b` does."""
    name, colon, level = reference.rpartition(":")
    return Model(name, level) if colon and level in LEVELS else Model(reference, None)


def follow_aliases(reference: str, aliases: Mapping[str, str]) -> Model:
    """Follow aliases to their end, or to where they loop. The outermost thinking level wins."""
    name, thinking = parse(reference)
    if name not in aliases and (plain := name.lower().removesuffix("[1m]")) in _FAMILIES:
        name = plain
    seen = set()
    while name in aliases and name not in seen:
        seen.add(name)
        name, inner = parse(aliases[name])
        thinking = thinking or inner
    return Model(name, thinking)


def fallbacks_of(references: Iterable[str | None], settings: Settings) -> list[str]:
    """Return the first list of fallbacks that is set for any of the references, or for an alias's target."""
    for reference in filter(None, references):
        name = parse(reference).name
        while name in settings.model_aliases and name not in settings.fallbacks:
            name = parse(settings.model_aliases[name]).name
        if name in settings.fallbacks:
            return settings.fallbacks[name]
    return []


def validate_aliases(aliases: Mapping[str, str]) -> str | None:
    """Describe the first alias with a bad name, a cycle or a bad target, or return None."""
    for alias in aliases:
        if not _ALIAS_NAME.fullmatch(alias):
            return f"the alias name {alias!r} must be a letter followed by letters, digits, `_` or `-`"
        target = follow_aliases(alias, aliases).name
        if target in aliases:
            return f"the alias {alias!r} forms a cycle through {target!r}"
        if not re.fullmatch(r"[^/\s]+/\S+", target):
            return f"the alias {alias!r} leads to {target!r}, which is neither an alias nor provider/model:thinking"
    return None


def resolve(
    reference: str | None,
    settings: Settings,
    default: str | None,
    available: Collection[str],
    dynamic: Mapping[str, str] | None = None,
) -> tuple[str, str]:
    """Return the `provider/id` and the thinking level for an agent whose `model` option is `reference`."""
    wanted = reference or default
    if wanted is None:
        raise WorkflowError(Code.UNKNOWN_MODEL, f"Pi has no model to use. {HOW_TO_GET_A_MODEL}")
    aliases = {**(dynamic or {}), **settings.model_aliases}
    name, thinking = follow_aliases(wanted, aliases)
    if name in aliases:
        raise WorkflowError(Code.UNKNOWN_MODEL, f"The alias {wanted!r} forms a cycle through {name!r}.")
    if reference and "/" in reference and thinking is None and (name in available or ":" not in name):
        raise WorkflowError(
            Code.INVALID_METADATA,
            f"The model {reference!r} needs a thinking level, as in {reference + ':medium'!r}. "
            f"The levels are {', '.join(LEVELS)}.",
        )
    matches = [model for model in available if name == (model if "/" in name else model.partition("/")[2])]
    if not matches and name in _FAMILIES:
        matches = [_latest_of_family(name, settings, default, available)]
    if len(matches) > 1:
        raise WorkflowError(Code.UNKNOWN_MODEL, f"The model {name!r} is ambiguous: write {' or '.join(matches)}.")
    if not matches:
        raise WorkflowError(Code.UNKNOWN_MODEL, _unavailable_message(wanted, name, settings, available))
    return matches[0], thinking or parse(default or "").thinking or "off"


def family(name: str, available: Iterable[str]) -> list[str]:
    """List the models that a name such as `sonnet` or `gemini-flash` stands for, the latest first."""
    words = set(name.split("-"))
    return latest_first(each for each in available if words <= set(re.split("[-/]", each)[1:]))


def latest_first(names: Iterable[str]) -> list[str]:
    """Sort models by descending version. Dates in names are ignored, and the shortest name wins a tie."""

    def version(model: str) -> tuple[list[int], int]:
        return [int(number) for number in re.findall(r"\d+", model.partition("/")[2]) if len(number) < 3], -len(model)

    return sorted(names, key=version, reverse=True)


def _latest_of_family(name: str, settings: Settings, default: str | None, available: Collection[str]) -> str:
    """Choose the latest model of a family, preferring the default model's provider."""
    if members := family(name, available):
        return min(members, key=lambda each: each.partition("/")[0] != (default or "").partition("/")[0])
    alias = json.dumps({"modelAliases": {name: default or "PROVIDER/MODEL:medium"}})
    file = settings.sources.get("modelAliases") or "pi-extensible-workflows/settings.json, in Pi's agent folder"
    raise WorkflowError(Code.UNKNOWN_MODEL, f"Pi has no {name} model. Name one to stand in for it, in {file}: {alias}")


def _unavailable_message(wanted: str, name: str, settings: Settings, available: Collection[str]) -> str:
    subject = f"The model {name!r}"
    if (alias := parse(wanted).name) in settings.model_aliases:
        subject += f", which the alias {alias!r} in {settings.sources['modelAliases']} names,"
    if not available:
        return f"{subject} is not available: Pi has no model at all. {HOW_TO_GET_A_MODEL}"
    if name.rpartition(":")[0] in available:
        return f"{subject} has an unknown thinking level. The levels are {', '.join(LEVELS)}."
    near = get_close_matches(name, [*available, *settings.model_aliases], n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return f"{subject} is not available.{hint} `pi --list-models` shows those that have credentials."

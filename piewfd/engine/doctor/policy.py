"""Validates the settings' selectors and aliases against what Pi offers."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from piewf_protocol.doctor import Finding, ResourcePolicy, Selectors
from piewf_protocol.settings import Settings
from piewfd.harnesses.preparation.hooks import BUNDLED_EXTENSIONS
from piewfd.settings import models, selectors

_KINDS = ("skills", "extensions", "tools")


class Available(NamedTuple):
    """The names that selectors choose from."""

    skills: list[str]
    extensions: list[str]
    tools: list[str]
    optional_tools: list[str]


def as_written(settings: Settings, global_file: str, project_file: str, *, trusted: bool) -> ResourcePolicy:
    """Return the selectors of each settings file, and their combination."""
    layers = {"global": Selectors(), "project": Selectors()}
    layers |= {each.source: Selectors(each.skills, each.extensions, each.tools) for each in settings.layers}
    effective = Selectors(settings.skills, settings.extensions, settings.tools)
    return ResourcePolicy(global_file, project_file, trusted, effective, layers)


def applied(policy: ResourcePolicy, available: Available) -> ResourcePolicy:
    """Add what the selectors select, and which of them match nothing."""
    wanted = policy.effective
    return replace(
        policy,
        selected_skills=selectors.select(available.skills, wanted.skills),
        selected_extensions=selectors.select(available.extensions, wanted.extensions),
        selected_tools=selectors.select(available.tools, wanted.tools, available.optional_tools),
        unmatched_skills=_unmatched(wanted.skills, available.skills),
        unmatched_extensions=_unmatched(wanted.extensions, [*available.extensions, *BUNDLED_EXTENSIONS]),
        unmatched_tools=_unmatched(wanted.tools, [*available.tools, *available.optional_tools]),
    )


def _unmatched(written: list[str], candidates: list[str]) -> list[str]:
    """Return the selectors that match nothing. A lone `*` is never a mistake."""
    patterns = {selector: selector.removeprefix("!") for selector in written}
    return [each for each, it in patterns.items() if it != "*" and not selectors.select(candidates, ["!*", it])]


def selector_findings(policy: ResourcePolicy, available: Available) -> Iterator[Finding]:
    files = {"global": policy.global_settings_path, "project": policy.project_settings_path}
    earlier: list[str] = []
    for layer, written in policy.selector_sources.items():
        for kind in _KINDS:
            for selector in getattr(written, kind):
                if selector in getattr(policy, f"unmatched_{kind}"):
                    message = f"The selector {selector!r} matches none of Pi's {kind}."
                    yield Finding("warning", "AGENT_RESOURCE_UNMATCHED", message, f"{files[layer]}.{kind}")
        if selectors.is_ineffective_allow_list(
            written.tools, selectors.select(available.tools, earlier, available.optional_tools)
        ):
            message = "A `tools` list that only names tools restricts nothing, since each starts out on."
            hint = 'To allow only those, begin it with "!*".'
            yield Finding("warning", "AGENT_RESOURCE_TOOL_SELECTOR_ALLOWLIST", message, f"{files[layer]}.tools", hint)
        earlier += written.tools


def alias_findings(settings: Settings, available: Collection[str]) -> Iterator[Finding]:
    """Yield a finding for each alias that leads to no usable model."""
    source = f"{settings.sources.get('modelAliases')}.modelAliases"
    for alias in settings.model_aliases:
        name = models.follow_aliases(alias, settings.model_aliases).name
        if name in available:
            continue
        if name.rpartition(":")[0] in available:
            message, hint = f"The alias {alias!r} leads to {name!r}.", f"The levels are {', '.join(models.LEVELS)}."
            yield Finding("error", "MODEL_INVALID", f"{message} That is no thinking level.", source, hint)
        else:
            message = f"The alias {alias!r} leads to {name!r}, which is unknown or has no credentials."
            yield Finding("warning", "MODEL_UNAVAILABLE", message, source, "`pi --list-models` shows those that work.")

"""Finds the role that a call names, and warns of restrictions in its file that have no effect."""

from collections.abc import Iterator
from difflib import get_close_matches

from piewf_protocol.base import Json
from piewf_protocol.host import Configuration, RegistrySnapshot, Role
from piewfd.harnesses.options import AgentOptions
from piewfd.settings import selectors


def role_named(written: dict[str, Json]) -> Json:
    return written.get("role") or written.get("agentType")


def user_role(written: dict[str, Json], snapshot: RegistrySnapshot) -> Role | None:
    """Return the role that a call names, unless it is a bundled one."""
    named = (role for role in snapshot.registered.roles if role.entry.name == role_named(written))
    return next((role for role in named if not role.bundled), None)


def warnings(
    role: Role, options: AgentOptions, prepared: Configuration, snapshot: RegistrySnapshot, extensions: list[str]
) -> list[str]:
    """Return a warning for each part of the role's file that has no effect."""
    offered = {"tools": snapshot.tools, "skills": [skill.name for skill in snapshot.skills], "extensions": extensions}
    found = [*role.warnings, *_misspelt(role.tools, [*snapshot.tools, *snapshot.optional_tools])]
    for kind, candidates in offered.items():
        own, calls = getattr(role, kind), getattr(options, kind)
        earlier = [each for each in getattr(prepared, kind) if each not in (*own, *calls)]
        if selectors.restricts_nothing(own, selectors.select(candidates, earlier)):
            found.append(
                f'restricts no {kind}, since each starts out on. To allow only those, begin `{kind}` with "!*".'
            )
    return [f"The role file {role.entry.file} {warning}" for warning in found]


def _misspelt(written: list[str], tools: list[str]) -> Iterator[str]:
    """Yield a warning for each near miss. Other unknown names may be tools that another machine has."""
    for name in (each[1:] for each in written if each.startswith("!")):
        if name not in tools and not selectors.is_pattern(name):
            for near in get_close_matches(name.lower(), tools, n=1, cutoff=0.8):
                yield f"turns off {name!r}, which is no tool. Did you mean {near!r}?"

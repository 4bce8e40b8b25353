"""What a role's file may be blamed for. A restriction that has no effect must not pass in silence."""

from collections.abc import Iterator
from difflib import get_close_matches

from piewf_protocol.base import Json
from piewf_protocol.host import Configuration, Role, Surveyed
from piewfd.harnesses.options import AgentOptions
from piewfd.settings import selectors


def role_named(written: dict[str, Json]) -> Json:
    return written.get("role") or written.get("agentType")


def role_in(written: dict[str, Json], survey: Surveyed) -> Role | None:
    """The one that a call names, if a user wrote it."""
    named = (role for role in survey.registered.roles if role.entry.name == role_named(written))
    return next((role for role in named if not role.bundled), None)


def doubts(
    role: Role, options: AgentOptions, prepared: Configuration, survey: Surveyed, extensions: list[str]
) -> list[str]:
    offered = {"tools": survey.tools, "skills": [skill.name for skill in survey.skills], "extensions": extensions}
    found = [*role.doubts, *_misspelt(role.tools, [*survey.tools, *survey.optional_tools])]
    for kind, candidates in offered.items():
        own, calls = getattr(role, kind), getattr(options, kind)
        earlier = [each for each in getattr(prepared, kind) if each not in (*own, *calls)]
        if selectors.restricts_nothing(own, selectors.select(candidates, earlier)):
            found.append(
                f'restricts no {kind}, since each starts out on. To allow only those, begin `{kind}` with "!*".'
            )
    return [f"The role file {role.entry.file} {doubt}" for doubt in found]


def _misspelt(written: list[str], tools: list[str]) -> Iterator[str]:
    """A role may well bar a tool that only another machine has, so only a near miss counts."""
    for name in (each[1:] for each in written if each.startswith("!")):
        if name not in tools and not selectors.is_pattern(name):
            for near in get_close_matches(name.lower(), tools, n=1, cutoff=0.8):
                yield f"turns off {name!r}, which is no tool. Did you mean {near!r}?"

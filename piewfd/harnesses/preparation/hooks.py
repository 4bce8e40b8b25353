"""Selects a call's preparation hooks, validates its options for them, and warns of mistakes in its role's file."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

import anyio
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import BUNDLED, Configuration, PreparationHook, Registered, RegistrySnapshot, Role
from piewfd.harnesses.options import CORE_OPTIONS, AgentOptions
from piewfd.settings import selectors
from piewfd.settings.options import bad_option
from piewfd.settings.schema import validation_error

_ROLES = "builtin:roles"
_REVIEW_LOOP = "builtin:review-loop"
BUNDLED_EXTENSIONS = (_REVIEW_LOOP, _ROLES)


def is_bundled(hook: PreparationHook) -> bool:
    return hook.file.startswith(BUNDLED)


def declared_options(hooks: Iterable[PreparationHook]) -> set[str]:
    """Return the names of the options that the hooks declare."""
    return {name for hook in hooks for name in hook.options_schema.get("properties", {})}


def hooks_for(registered: Registered, written: dict[str, Json]) -> list[PreparationHook]:
    """Return the hooks that run for a call with these options."""
    return [
        hook for hook in registered.preparation_hooks if not hook.opt_in or declared_options([hook]) & written.keys()
    ]


async def validate_options(hook: PreparationHook, written: dict[str, Json]) -> None:
    """Validate a call's options against the hook's schema."""
    schema = f"`optionsSchema` of the hook {hook.name}, of {hook.file}"
    if hook.options_schema and (
        error := await anyio.to_thread.run_sync(validation_error, hook.options_schema, written, f"The {schema},")
    ):
        raise bad_option("agent", f"{error}, by the {schema}")


def refuse_undeclared(registered: Registered, written: dict[str, Json]) -> None:
    """Refuse an undeclared option if an extension that may declare it has failed to load."""
    if not registered.failed:
        return
    if undeclared := written.keys() - declared_options(registered.preparation_hooks) - set(CORE_OPTIONS):
        raise WorkflowError(
            Code.INVALID_METADATA,
            f"No loaded extension declares the agent option `{min(undeclared)}`. It may belong to "
            f"{' or '.join(registered.failed)}, which failed to load. Fix that, or drop the option.",
        )


def without_bundled(snapshot: RegistrySnapshot, extension_selectors: list[str]) -> RegistrySnapshot:
    """Remove the bundled extensions that a selector turns off by name. `!*` does not, so that roles still apply."""
    choices = {each.removeprefix("!"): each.startswith("!") for each in extension_selectors}
    off = tuple(name for name, is_off in choices.items() if is_off and name.startswith(BUNDLED))
    if not off:
        return snapshot
    registered = msgspec.structs.replace(
        snapshot.registered,
        functions=[each for each in snapshot.registered.functions if each.file not in off],
        preparation_hooks=[each for each in snapshot.registered.preparation_hooks if each.file not in off],
        required_roles={} if _REVIEW_LOOP in off else snapshot.registered.required_roles,
        roles=[] if _ROLES in off else snapshot.registered.roles,
    )
    problems = [each for each in snapshot.problems if each.source not in off]
    return msgspec.structs.replace(snapshot, registered=registered, problems=problems)


def role_named(written: dict[str, Json]) -> Json:
    return written.get("role") or written.get("agentType")


def user_role(written: dict[str, Json], snapshot: RegistrySnapshot) -> Role | None:
    """Return the role that a call names, unless it is a bundled one."""
    named = (role for role in snapshot.registered.roles if role.entry.name == role_named(written))
    return next((role for role in named if not role.bundled), None)


def role_warnings(
    role: Role, options: AgentOptions, prepared: Configuration, snapshot: RegistrySnapshot, extensions: list[str]
) -> list[str]:
    """Return a warning for each part of the role's file that has no effect."""
    offered = {"tools": snapshot.tools, "skills": [skill.name for skill in snapshot.skills], "extensions": extensions}
    found = [*role.warnings, *_misspelt(role.tools, [*snapshot.tools, *snapshot.optional_tools])]
    for kind, candidates in offered.items():
        own, calls = getattr(role, kind), getattr(options, kind)
        earlier = [each for each in getattr(prepared, kind) if each not in (*own, *calls)]
        if selectors.is_ineffective_allow_list(own, selectors.select(candidates, earlier)):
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

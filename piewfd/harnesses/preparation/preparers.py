"""Selects the preparation hooks for a call, and validates its options against their schemas."""

from collections.abc import Iterable

import anyio
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import BUNDLED, PreparationHook, Registered, RegistrySnapshot
from piewfd.harnesses.options import CORE_OPTIONS
from piewfd.settings.options import misuse
from piewfd.settings.schema import objection

_ROLES = "builtin:roles"
_REVIEW_LOOP = "builtin:review-loop"
BUNDLED_EXTENSIONS = (_REVIEW_LOOP, _ROLES)


def is_bundled(hook: PreparationHook) -> bool:
    return hook.file.startswith(BUNDLED)


def declared(hooks: Iterable[PreparationHook]) -> set[str]:
    """Return the names of the options that the hooks declare."""
    return {name for hook in hooks for name in hook.options_schema.get("properties", {})}


def due(registered: Registered, written: dict[str, Json]) -> list[PreparationHook]:
    """Return the hooks that run for a call with these options."""
    return [hook for hook in registered.preparers if not hook.opt_in or declared([hook]) & written.keys()]


async def require_fit(hook: PreparationHook, written: dict[str, Json]) -> None:
    """Validate a call's options against the hook's schema."""
    schema = f"`optionsSchema` of the hook {hook.name}, of {hook.file}"
    if hook.options_schema and (
        error := await anyio.to_thread.run_sync(objection, hook.options_schema, written, f"The {schema},")
    ):
        raise misuse("agent", f"{error}, by the {schema}")


def require_owners(registered: Registered, written: dict[str, Json]) -> None:
    """Refuse an undeclared option if an extension that may declare it has failed to load."""
    if not registered.failed:
        return
    if undeclared := written.keys() - declared(registered.preparers) - set(CORE_OPTIONS):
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
        preparers=[each for each in snapshot.registered.preparers if each.file not in off],
        casts={name: roles for name, roles in snapshot.registered.casts.items() if _REVIEW_LOOP not in off},
        roles=[] if _ROLES in off else snapshot.registered.roles,
    )
    problems = [each for each in snapshot.problems if each.source not in off]
    return msgspec.structs.replace(snapshot, registered=registered, problems=problems)

"""Which preparation hooks a call needs, and what their schemas make of its options."""

from collections.abc import Iterable

import anyio
import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import BUNDLED, Preparer, Registered, Surveyed
from piewfd.harnesses.options import CORE_OPTIONS
from piewfd.settings.options import misuse
from piewfd.settings.schema import objection

_ROLES = "builtin:roles"
_REVIEW_LOOP = "builtin:review-loop"
BUNDLED_EXTENSIONS = (_REVIEW_LOOP, _ROLES)


def is_bundled(hook: Preparer) -> bool:
    return hook.file.startswith(BUNDLED)


def declared(hooks: Iterable[Preparer]) -> set[str]:
    return {name for hook in hooks for name in hook.options_schema.get("properties", {})}


def due(registered: Registered, written: dict[str, Json]) -> list[Preparer]:
    return [hook for hook in registered.preparers if not hook.opt_in or declared([hook]) & written.keys()]


async def require_fit(hook: Preparer, written: dict[str, Json]) -> None:
    schema = f"`optionsSchema` of the hook {hook.name}, of {hook.file}"
    if hook.options_schema and (
        fault := await anyio.to_thread.run_sync(objection, hook.options_schema, written, f"The {schema},")
    ):
        raise misuse("agent", f"{fault}, by the {schema}")


def require_owners(registered: Registered, written: dict[str, Json]) -> None:
    """An option that nobody owns is ignored, unless its owner may be an extension that failed to load."""
    if not registered.failed:
        return
    if orphans := written.keys() - declared(registered.preparers) - set(CORE_OPTIONS):
        raise WorkflowError(
            Code.INVALID_METADATA,
            f"No loaded extension declares the agent option `{min(orphans)}`. It may belong to "
            f"{' or '.join(registered.failed)}, which failed to load. Fix that, or drop the option.",
        )


def without_bundled(survey: Surveyed, extension_selectors: list[str]) -> Surveyed:
    """Only its exact name turns a bundled extension off, so that `!*` lifts no role's restrictions."""
    choices = {each.removeprefix("!"): each.startswith("!") for each in extension_selectors}
    off = tuple(name for name, is_off in choices.items() if is_off and name.startswith(BUNDLED))
    if not off:
        return survey
    registered = msgspec.structs.replace(
        survey.registered,
        functions=[each for each in survey.registered.functions if each.file not in off],
        preparers=[each for each in survey.registered.preparers if each.file not in off],
        casts={name: roles for name, roles in survey.registered.casts.items() if _REVIEW_LOOP not in off},
        roles=[] if _ROLES in off else survey.registered.roles,
    )
    problems = [each for each in survey.problems if each.source not in off]
    return msgspec.structs.replace(survey, registered=registered, problems=problems)

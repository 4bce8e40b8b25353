"""Installing and removing the shim. Pi loads it from where it lies, so whatever upgrades piewfd upgrades the shim."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, pi_agent_folder
from piewfctl.pi.module import link_module, unlink_module
from piewfctl.pi.packages import configured
from piewfctl.pi.program import Pi

SHIM = Path(__file__).with_name("package").resolve()

_NAME, _RIVAL = "piewf", "pi-extensible-workflows"


class _Record(msgspec.Struct):
    command: list[str]
    """How the shim runs `piewfctl`. Without `-P`, Python would import from the folder that Pi works in."""
    package: str
    """Once that folder is deleted, nothing else shows which of Pi's packages was ours."""


def install_shim(env: Environment, tell: Callable[[str], None]) -> None:
    pi = Pi(env)
    others = [copy for copy in _copies(env) if copy.resolve() != SHIM]
    pi.require_version()
    for copy in others:  # first, because Pi cannot start with two
        pi.remove(copy)
        tell(f"Removed the copy in {copy}.")
    _write_record(env)
    pi.install(SHIM)
    link_module(env, tell)
    tell(f"Installed piewf in {pi_agent_folder(env)}. Start `{pi.name}`, or /reload one that is running.")
    if removals := list(_rival_removals(pi, env)):
        advice = f"{_RIVAL} is installed too. Pi cannot start with both it and piewf. Remove it with:"
        tell("\n  ".join([advice, *removals]))


def uninstall_shim(env: Environment, tell: Callable[[str], None]) -> None:
    copies = _copies(env)
    for copy in copies:
        Pi(env).remove(copy)
    _record_path(env).unlink(missing_ok=True)
    if copies:
        unlink_module(env)
    folder = pi_agent_folder(env)
    tell(f"Removed piewf from {folder}. Its runs are kept." if copies else f"piewf was not installed in {folder}.")


def _copies(env: Environment) -> list[Path]:
    recorded = None
    with suppress(OSError, ValueError):
        recorded = msgspec.json.decode(_record_path(env).read_bytes(), type=_Record).package
    packages = configured(pi_agent_folder(env), env)
    paths = (Path(source) for source, name in packages if name == _NAME or (source, name) == (recorded, None))
    return list(dict.fromkeys(path for path in paths if path.is_absolute()))


def _record_path(env: Environment) -> Path:
    return pi_agent_folder(env) / "piewf" / "install.json"


def _write_record(env: Environment) -> None:
    path = _record_path(env)
    draft = path.with_suffix(".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.encode(_Record([sys.executable, "-P", "-m", "piewfctl"], str(SHIM))))
        draft.replace(path)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Fix that, and try again."
        raise WorkflowError(Code.STORAGE_FAILED, message) from None


def _rival_removals(pi: Pi, env: Environment) -> Iterator[str]:
    for folder, flags in [(pi_agent_folder(env), []), (Path(".pi"), ["--local"])]:
        with suppress(WorkflowError):  # a project's broken settings are for Pi to report
            sources = (source for source, name in configured(folder, env) if name == _RIVAL)
            yield from (shlex.join([pi.name, "remove", *flags, source]) for source in sources)

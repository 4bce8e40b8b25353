"""Points the launching environment's variables, such as PATH, at a worktree. Nothing here touches the disk."""

import os
from collections.abc import Mapping
from pathlib import Path

# PYTHONHOME would override the venv, and UV_SYSTEM_PYTHON makes uv install past it. CONDA_PREFIX stays: compilers and
# libraries are found through it, and installers prefer VIRTUAL_ENV.
_BYPASS_A_VENV = ("PYTHONHOME", "UV_SYSTEM_PYTHON")


def fallback_venv(outside: Path) -> Path:
    """Return the path of a worktree's venv in `outside`, a folder that `git clean` cannot reach."""
    return outside / "venv"


def tool_links(outside: Path) -> Path:
    """Return the path of the folder of links to a worktree's own `uv tool` and `pipx` programs."""
    # The daemon itself writes it, so it is not in `outside`, where a sandboxed command could put a link in its way.
    return outside.with_name(f"{outside.name}-tools")


def relocate(
    env: Mapping[str, str], checkout: str, root: str, venv: str | None, outside: Path, store: str
) -> dict[str, str]:
    """Return `env` with paths in the checkout moved to the worktree at `root`, and with `venv` activated."""

    def move(entry: str) -> str:
        path = os.path.normpath(entry)
        in_store = _is_within(path, store) and _is_within(store, checkout)
        return root + path.removeprefix(checkout) if _is_within(path, checkout) and not in_store else entry

    result = dict(env)
    for name in ("PYTHONPATH", "NODE_PATH"):
        if name in env:
            result[name] = ":".join(map(move, env[name].split(":")))

    # The original entry follows the moved one, because a worktree may lack an ignored folder of tools. The user's own
    # venv and node_modules/.bin are dropped, because their programs would test or change the user's packages.
    search = [each for entry in os.get_exec_path(env) for each in (move(entry), entry)]
    users_own = {entry for entry in search if entry.endswith("/node_modules/.bin") and move(entry) != entry}
    if venv and env.get("VIRTUAL_ENV"):
        users_own.add(f"{env['VIRTUAL_ENV']}/bin")
    search = [str(tool_links(outside)), *(entry for entry in search if entry not in users_own)]
    if venv:
        search[:0] = f"{venv}/bin", f"{fallback_venv(outside)}/bin"
        result["PIP_REQUIRE_VIRTUALENV"] = "true"  # Otherwise another Python's pip could install outside the venv.
        result["VIRTUAL_ENV"] = venv
        for name in _BYPASS_A_VENV:
            result.pop(name, None)
    if venv or "PATH" in env:
        result["PATH"] = ":".join(dict.fromkeys(search))

    # `uv run` installs the project into this environment, so it must never be the user's.
    if (project := env.get("UV_PROJECT_ENVIRONMENT", "")).startswith("/"):
        result["UV_PROJECT_ENVIRONMENT"] = move(project) if move(project) != project else venv or ".venv"
    return result


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")

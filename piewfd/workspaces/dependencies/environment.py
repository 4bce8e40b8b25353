"""Points a launcher's environment variables at a worktree. Nothing here touches the disk."""

import os
from collections.abc import Mapping

# PYTHONHOME would override the venv, and UV_SYSTEM_PYTHON makes uv install past it. CONDA_PREFIX stays: compilers and
# libraries are found through it, and installers prefer VIRTUAL_ENV.
_BYPASS_A_VENV = ("PYTHONHOME", "UV_SYSTEM_PYTHON")


def relocate(env: Mapping[str, str], checkout: str, root: str, venv: str | None, store: str) -> dict[str, str]:
    """Return `env` with paths in the checkout moved to the worktree at `root`, and with `venv` activated."""

    def move(entry: str) -> str:
        path = os.path.normpath(entry)
        in_store = _is_within(path, store) and _is_within(store, checkout)
        return root + path.removeprefix(checkout) if _is_within(path, checkout) and not in_store else entry

    result = dict(env)
    for name in ("PYTHONPATH", "NODE_PATH"):
        if name in env:
            result[name] = ":".join(map(move, env[name].split(":")))

    # The original entry follows the moved one, because a worktree may lack an ignored folder of tools.
    search = [each for entry in os.get_exec_path(env) for each in (move(entry), entry)]
    if venv:
        search.insert(0, f"{venv}/bin")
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

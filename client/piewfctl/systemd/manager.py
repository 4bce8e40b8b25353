"""Asking things of the user's service manager, which may not be there."""

import os
import subprocess

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment


def is_reachable(env: Environment) -> bool:
    return bool(_answer(env, "systemctl", "--user", "show", "--property=Version"))


def user_lingers(env: Environment) -> bool:
    """Whether the manager runs from boot to shutdown, rather than from the first login to the last logout."""
    return _answer(env, "loginctl", "show-user", str(os.getuid()), "--property=Linger") == "Linger=yes"


def systemctl(env: Environment, *arguments: str) -> None:
    done = _run(env, "systemctl", "--user", *arguments)
    if done.returncode != 0:
        raise WorkflowError(
            Code.DAEMON_UNAVAILABLE,
            f"`{' '.join(done.args)}` failed; `systemctl --user status piewfd` has more. {done.stderr.strip()}",
        )


def _answer(env: Environment, *command: str) -> str | None:
    try:
        done = _run(env, *command)
    except FileNotFoundError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def _run(env: Environment, *command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")

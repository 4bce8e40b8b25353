"""Renders the systemd unit files for one user's store."""

import os
import re
from pathlib import Path

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment

SOCKET, SERVICE = "piewfd.socket", "piewfd.service"
WORKER = "piewf-worker@.service"
WANTED_BY = {SOCKET: "sockets.target", SERVICE: "default.target"}

_INTERPRETER_NEEDS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_SOCKET_PATH_LIMIT = 107


def folder(env: Environment) -> Path:
    """Return the folder of the user's systemd units."""
    return locations.expand_home(env.get("XDG_CONFIG_HOME") or "~/.config", env) / "systemd" / "user"


def installed_for(env: Environment) -> bool:
    """Return whether the daemon's units are installed for this store. A user's one pair may serve another store."""
    try:
        service = (folder(env) / SERVICE).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return False
    return _quoted(f"PIEWF_HOME={locations.store_home(env)}") in service


def render(env: Environment, python: str) -> dict[str, str]:
    """Return the text of the daemon's socket and service units, by file name."""
    return {
        SOCKET: _fill_template(SOCKET, ListenStream=_socket_address(env)),
        SERVICE: _fill_template(SERVICE, ExecStart=_command(python), Environment=_environment_setting(env)),
    }


def render_worker(env: Environment, python: str, queue: str, flags: list[str]) -> dict[str, str]:
    """Return the worker's template unit, and a drop-in with the flags of one queue's instance, by file name."""
    command = f"{_command(python)}.worker --queue=%i"
    instance_command = " ".join([command, *map(_quoted, flags)])
    if not instance_command.isprintable():
        raise _unsupported(instance_command, "it has a character that cannot be printed", "Correct the flags.")
    return {
        WORKER: _fill_template(WORKER, ExecStart=command, Environment=_environment_setting(env)),
        f"{worker_for(queue)}.d/flags.conf": f"[Service]\nExecStart=\nExecStart={instance_command}\n",
    }


def worker_for(queue: str) -> str:
    """Return the name of the worker unit's instance for a queue."""
    return WORKER.replace("@", f"@{queue}")


def _environment_setting(env: Environment) -> str:
    variables = {"PIEWF_HOME": str(locations.store_home(env))}
    variables |= {name: env[name] for name in _INTERPRETER_NEEDS if env.get(name)}
    return " ".join(_quoted(f"{name}={value}") for name, value in variables.items())


def _fill_template(unit: str, **settings: str) -> str:
    lines = []
    for line in Path(__file__).with_name(unit).read_text(encoding="utf-8").splitlines():
        key = line.partition("=")[0]
        lines.append(f"{key}={settings[key]}" if key in settings else line)
        if not lines[-1].isprintable():
            raise _unsupported(lines[-1], "it has a character that cannot be printed", "Use a path without it.")
    return "\n".join(lines) + "\n"


def _socket_address(env: Environment) -> str:
    """Return the value for `ListenStream=`, which takes the rest of its line literally and has no quoting."""
    path = locations.socket_path(env)
    if not env.get("PIEWF_SOCKET"):  # The manager has a runtime directory even if this shell has none.
        return f"%t/{Path('piewf', *path.parts[-2:])}"
    if len(os.fsencode(path)) > _SOCKET_PATH_LIMIT or path.name.endswith((" ", "\\")):
        cause = f"a socket's path has at most {_SOCKET_PATH_LIMIT} bytes, and ends in no space or backslash"
        raise _unsupported(str(path), cause, "Change PIEWF_SOCKET, or unset it.")
    return str(path).replace("%", "%%")


def _command(python: str) -> str:
    if re.search(r"""["'\\]""", python):
        cause = "a program's path can have no quote or backslash"
        raise _unsupported(python, cause, "Install piewfd in another folder.")
    return f"{_quoted(f':{python}')} -m piewfd"  # The colon turns off the expansion of `$`.


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _unsupported(text: str, cause: str, advice: str) -> WorkflowError:
    return WorkflowError(Code.CONFIG_ERROR, f"A systemd unit cannot hold {text!r}: {cause}. {advice}")

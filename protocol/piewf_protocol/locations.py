"""Computes the paths of the store, the socket and Pi from an environment, so that the daemon and its clients agree."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from piewf_protocol.versions import PI_VERSION

_SOCKET_FOLDER_LIMIT = 60  # A socket's whole path must fit in about 100 bytes.
_UNENCODABLE = re.compile("[\0\ud800-\udfff]")

Environment = Mapping[str, str]

NODE_MODULES = Path(__file__).with_name("modules")
"""The folder of the package that extensions import as `pi-extensible-workflows`."""

SETTINGS_FILE = Path("pi-extensible-workflows", "settings.json")
"""The workflow settings, within Pi's agent folder or a project's `.pi`."""


def user_home(env: Environment) -> Path:
    return Path(env.get("HOME") or Path.home())


def expand_home(path: str, env: Environment) -> Path:
    """Expand a leading `~` to the home folder of `env`, which may not be this process's."""
    return user_home(env) / path[2:] if path == "~" or path.startswith("~/") else Path(path)


def store_home(env: Environment) -> Path:
    """Return the store's folder, `PIEWF_HOME`, which holds the runs, their index, and the daemon's lock and log."""
    return expand_home(env.get("PIEWF_HOME") or "~/.pi/workflows", env).resolve()


def lock_file(env: Environment) -> Path:
    """Return the file that the store's daemon locks. It holds the socket's path, for clients in another environment."""
    return store_home(env) / "daemon.lock"


def daemon_log(env: Environment) -> Path:
    return store_home(env) / "daemon.log"


def runtime_folder(env: Environment) -> Path:
    """Return the folder for sockets and secrets. It is private, distinct for each store, and gone after a reboot."""
    runtime = env.get("XDG_RUNTIME_DIR", "")
    usable = len(os.fsencode(runtime)) <= _SOCKET_FOLDER_LIMIT and os.access(runtime, os.W_OK)
    base = Path(runtime, "piewf") if usable else Path(f"/tmp/piewf-{os.getuid()}")
    return base / hashlib.sha256(bytes(store_home(env))).hexdigest()[:12]


def socket_path(env: Environment) -> Path:
    chosen = env.get("PIEWF_SOCKET")
    return expand_home(chosen, env).absolute() if chosen else runtime_folder(env) / "daemon.sock"


def pi_agent_folder(env: Environment) -> Path:
    return expand_home(env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent", env)


def pi_install_folder(env: Environment) -> Path:
    """Return the folder in which `piewfctl runtime install` puts Pi. Its `bin` holds `pi`, `node` and `npm`."""
    return expand_home(env.get("XDG_DATA_HOME") or "~/.local/share", env) / "piewf" / f"pi-{PI_VERSION}"


def encodable_variables(env: Environment) -> dict[str, str]:
    """Keep the variables that both JSON and `exec` can carry, so that a stray byte in one cannot fail a launch."""
    return {
        name: value for name, value in env.items() if name and "=" not in name and not _UNENCODABLE.search(name + value)
    }

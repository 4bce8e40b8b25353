"""The `pi` commands, which manage the Pi extension, and the `runtime` commands, which manage a private Pi."""

import os
import shlex
import shutil
from argparse import Namespace

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.pi.install import install_shim, uninstall_shim
from piewfctl.runtime.install import install, installed
from piewfctl.text import tell


def install_in_pi(_: Namespace) -> None:
    """Add the workflow extension to the user's Pi."""
    install_shim(os.environ, tell)


def uninstall_from_pi(_: Namespace) -> None:
    uninstall_shim(os.environ, tell)


def install_runtime(_: Namespace) -> None:
    folder = install(os.environ, tell)
    tell(f"Pi is ready in {folder}")
    if not shutil.which("pi"):
        tell(f"There is no `pi` on your PATH. To start it yourself, as for /login: {shlex.quote(str(folder / 'pi'))}")


def runtime_path(_: Namespace) -> None:
    if (folder := installed(os.environ)) is None:
        raise WorkflowError(Code.PI_UNAVAILABLE, "The runtime is not installed. Run `piewfctl runtime install`.")
    print(folder)

"""The commands that manage this machine's daemon, workers, Pi extension and private Pi."""

import os
import shlex
import shutil
import sys
import time
from argparse import Namespace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import duration
from piewf_protocol.locations import daemon_log
from piewf_protocol.methods import Hello
from piewfctl import daemon
from piewfctl.client import Client
from piewfctl.pi.install import install_shim, uninstall_shim
from piewfctl.pi.runtime import install, installed
from piewfctl.systemd.manager import install_units, install_worker
from piewfctl.text import print_json, print_table, tell


def start_daemon(_: Namespace) -> None:
    with Client() as client:
        print(f"piewfd is running as pid {client.call(Hello()).pid}.")


def stop_daemon(_: Namespace) -> None:
    if not daemon.stop(os.environ):
        return print("piewfd was not running.")
    print("piewfd has stopped.")
    return tell("The next command starts it again, as does a Pi that has runs going. Runs then carry on.")


def install_daemon(_: Namespace) -> None:
    """Install the daemon as a systemd user service."""
    install_units(os.environ, tell)


def daemon_status(options: Namespace) -> None:
    with Client(autostart=not options.no_start) as client:
        info = client.call(Hello())
    if options.json:
        return print_json(info)
    return print_table(
        [
            ("Version", info.version),
            ("Pid", str(info.pid)),
            ("Up for", duration(time.time() * 1000 - info.started_at)),
            ("Active runs", str(info.active_runs)),
            ("Socket", info.socket),
            ("Store", info.home),
            ("Log", daemon.JOURNAL if daemon.is_managed(os.environ) else str(daemon_log(os.environ))),
        ]
    )


def worker(options: Namespace) -> None:
    """Replace this process with a remote worker or, with `--install`, write the worker's systemd unit."""
    given = {"--address": options.address, "--concurrency": options.concurrency}
    flags = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    if options.install:
        install_worker(os.environ, options.queue, flags, tell)
        if not options.address:
            tell("It has no --address, so it starts only if the store's daemon.toml has `[cluster] address`.")
    else:  # Clients never import the daemon. -P keeps the current folder out of its imports.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "piewfd.worker", f"--queue={options.queue}", *flags])


def add_to_pi(_: Namespace) -> None:
    """Add the workflow extension to the user's Pi."""
    install_shim(os.environ, tell)


def remove_from_pi(_: Namespace) -> None:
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

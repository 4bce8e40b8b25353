"""`daemon start`, `stop`, `install` and `status`."""

import os
import time
from argparse import Namespace

from piewf_protocol.locations import daemon_log
from piewf_protocol.methods import Hello
from piewfctl import daemon
from piewfctl.client import Client
from piewfctl.systemd.install import install_units
from piewfctl.text import duration, print_json, print_table, tell


def start_daemon(_: Namespace) -> None:
    with Client() as client:
        print(f"piewfd is running as pid {client.call(Hello()).pid}.")


def stop_daemon(_: Namespace) -> None:
    if not daemon.stop(os.environ):
        return print("piewfd was not running.")
    print("piewfd has stopped.")
    return tell("The next command starts it again, as does a Pi that has runs going. Runs then carry on.")


def install_daemon(_: Namespace) -> None:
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

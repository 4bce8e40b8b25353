"""`worker`: becomes a remote worker, or writes its systemd unit."""

import os
import sys
from argparse import Namespace

from piewfctl.systemd.install import install_worker
from piewfctl.text import tell


def work(options: Namespace) -> None:
    given = {"--address": options.address, "--concurrency": options.concurrency}
    flags = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    if options.install:
        install_worker(os.environ, options.queue, flags, tell)
        if not options.address:
            tell("It has no --address, so it starts only if the store's daemon.toml has `[cluster] address`.")
    else:  # Clients never import the daemon. -P keeps the current folder out of its imports.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "piewfd.worker", f"--queue={options.queue}", *flags])

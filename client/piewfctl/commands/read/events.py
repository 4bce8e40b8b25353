"""`piewfctl events`: prints a run's log as JSON lines."""

import sys
from argparse import Namespace

from piewfctl.client import Client


def events(options: Namespace) -> None:
    with Client() as client:
        for line in client.events(options.run, after=options.after, follow=options.follow):
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

"""Commands that act on a run."""

from argparse import Namespace

from piewf_protocol.methods import GetStatus, Stop
from piewfctl.client import Client


def stop(options: Namespace) -> None:
    with Client() as client:
        outcome = client.call(Stop(run_id=options.run))
        if outcome.reason == "unknown_run":
            client.call(GetStatus(run_id=options.run))  # raises, and says whether no run or several have that ID
    print(f"Stopped {outcome.run_id}." if outcome.stopped else f"{outcome.run_id} had already {outcome.state}.")

"""`doctor cleanup`: deletes this folder's old runs."""

from argparse import Namespace

from piewf_protocol.methods import Cleanup
from piewfctl.client import Client
from piewfctl.text import count, print_json, print_table


def cleanup(options: Namespace) -> None:
    with Client() as client:
        days = options.older_than_days
        runs = client.call(Cleanup(older_than_days=days, dry_run=not options.yes, context=client.context()))
    if options.json:
        return print_json(runs)
    verb, deleted = "deleted" if options.yes else "would delete", sum(run.deleted for run in runs)
    print_table(
        [(verb if run.deleted else "kept", run.run_id[:8], run.workflow_name, run.reason or "") for run in runs]
    )
    if not runs:
        return print(f"No run of this folder ended over {count(days, 'day')} ago.")
    return print(
        f"{verb.capitalize()} {count(deleted, 'run')}.{' Add --yes to do it.' * (deleted and not options.yes)}"
    )

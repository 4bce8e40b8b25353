"""`piewfctl watch`: shows one run's tree, or all runs, and keeps that up to date."""

import sys
from argparse import Namespace
from functools import partial

from piewf_protocol.methods import GetTree
from piewfctl.client import Client
from piewfctl.progress.display import can_draw, progress_lines
from piewfctl.watch.screen import print_view, show_live
from piewfctl.watch.views import fetch_all_runs, fetch_run


def watch(options: Namespace) -> None:
    with Client() as client:
        if options.run:
            tree = client.call(GetTree(run_id=options.run, limit=0))
            fetch = partial(fetch_run, tree.run.run_id)  # a prefix may cease to be unique
        else:
            fetch = partial(fetch_all_runs)
        if can_draw(sys.stdout) and not options.once:
            return show_live(fetch(client, 0), fetch)
        if options.run and not (options.once or tree.legacy):
            for line in progress_lines(client.events(tree.run.run_id, follow=True)):
                print(line, flush=True)
            print()
        return print_view(fetch(client, None))

"""`watch`: one run's tree, or all runs, kept up to date."""

import sys
from argparse import Namespace
from functools import partial

from piewf_protocol.methods import GetTree
from piewfctl.client import Client
from piewfctl.progress.display import can_draw, narrated
from piewfctl.watch.pictures import all_runs, one_run
from piewfctl.watch.screen import keep_showing, print_picture


def watch(options: Namespace) -> None:
    with Client() as client:
        if options.run:
            tree = client.call(GetTree(run_id=options.run, limit=0))
            take = partial(one_run, tree.run.run_id)  # a prefix may cease to be unique
        else:
            take = partial(all_runs)
        if can_draw(sys.stdout) and not options.once:
            return keep_showing(take(client, 0), take)
        if options.run and not (options.once or tree.legacy):
            for line in narrated(client.events(tree.run.run_id, follow=True)):
                print(line, flush=True)
            print()
        return print_picture(take(client, None))

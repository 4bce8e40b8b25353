"""`piewfctl list`: prints the runs of this folder, or of all folders."""

from argparse import Namespace
from pathlib import Path

from piewf_protocol.formats import count, dollars, duration
from piewf_protocol.methods import List
from piewfctl.client import Client
from piewfctl.text import local_time, print_json, print_table, tell

_RECENT_RUNS = 50


def list_runs(options: Namespace) -> None:
    folder, limit = (None, None) if options.all else (str(Path.cwd()), _RECENT_RUNS)
    with Client() as client:
        runs = client.call(List(cwd=folder, limit=limit, legacy=True))
    if options.json:
        print_json(runs)
    elif not runs:
        tell("There are no runs." if options.all else "No run was launched in this folder. Try --all.")
    else:
        rows = [("RUN", "NAME", "STATE", "STARTED", "TOOK", "COST", "FOLDER")]
        for run in runs:
            started = local_time(run.created_at)
            took, cost = duration(run.usage.duration_ms), "dry run" if run.simulated else dollars(run.usage.cost_usd)
            note = "read-only" if run.legacy else count(run.nulls, "null") if run.nulls else None
            state = f"{run.state} ({note})" if note else run.state
            rows.append((run.run_id[:8], run.workflow_name, state, started, took, cost, run.cwd))
        print_table([row if options.all else row[:-1] for row in rows], spare=["TOOK", "STARTED", "FOLDER"])
    if not options.all and len(runs) >= _RECENT_RUNS:
        tell("Older runs are left out. --all lists every run.")

"""`piewfctl dump`: has the daemon write a run's prompts, output and diffs as files."""

from argparse import Namespace
from pathlib import Path

from piewf_protocol.methods import Dump
from piewfctl.client import Client
from piewfctl.text import tell


def dump(options: Namespace) -> None:
    with Client() as client:
        dumped = client.call(Dump(run_id=options.run, output=str(Path(options.output).absolute()), at=options.at))
    tell(f"Wrote {dumped.files:,} files to {options.output}, as of event {dumped.seq}.")

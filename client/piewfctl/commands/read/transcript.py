"""`piewfctl transcript`: prints one agent's conversation."""

import re
from argparse import Namespace
from pathlib import Path

from piewf_protocol.methods import GetArtifact, GetTranscript
from piewfctl.client import Client
from piewfctl.text import printable

_RUN_ID = re.compile("[0-9a-f-]+")


def transcript(options: Namespace) -> None:
    file = Path(options.subject)
    is_run = options.agent or (_RUN_ID.fullmatch(options.subject) and not file.is_file())
    of_agent = GetArtifact(run_id=options.subject, kind="transcript", agent=options.agent)
    with Client() as client:
        text = client.call(of_agent if is_run else GetTranscript(file=str(file.absolute()))).text
    print(printable(text.replace("\r\n", "\n"), keep="\n\t"), end="")

"""`graph`. The daemon writes the DOT, and Graphviz lays it out here, where it can be interrupted."""

import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Draw
from piewfctl.client import Client
from piewfctl.parameters import read_json, script_parameters
from piewfctl.text import tell


def graph(options: Namespace) -> None:
    subject = options.subject
    folders = (Path(), Path(".fabro", "workflows"))
    is_run = re.fullmatch(r"[0-9a-f][0-9a-f-]{0,35}", subject) and not any((at / subject).exists() for at in folders)
    with Client() as client:
        drawing = client.call(
            Draw(
                **({"run_id": subject} if is_run else script_parameters(subject)),
                args=read_json("--input", options.input),
                context=client.context(trusted=options.approve),
            )
        )
    for found in drawing.diagnostics:
        tell(f"{found.file or subject}:{found.line or 1}: {found.severity}: {found.message} [{found.rule}]")
    svg = _laid_out(drawing.dot)
    if options.output in (None, "-"):
        sys.stdout.buffer.write(svg)
    else:
        Path(options.output).write_bytes(svg)


def _laid_out(dot: str) -> bytes:
    try:
        done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True)
    except FileNotFoundError:
        message = "Drawing needs Graphviz's `dot`, which is not on PATH. Install it: `sudo apt install graphviz`."
        raise WorkflowError(Code.GRAPHVIZ_FAILED, message) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise WorkflowError(Code.GRAPHVIZ_FAILED, f"Graphviz's `dot` ended with status {done.returncode}.\n{said}")
    return done.stdout

"""`piewfctl graph`: draws a graph or a run. Graphviz runs here, not in the daemon, so that it can be interrupted."""

import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from piewf_protocol import graphviz
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Draw
from piewfctl.client import Client
from piewfctl.parameters import read_json, script_parameters
from piewfctl.text import tell

_FORMATS = {"": "svg", ".svg": "svg", ".png": "png", ".pdf": "pdf"}


def graph(options: Namespace) -> None:
    subject, file = options.subject, None if options.output in (None, "-") else Path(options.output)
    kind = _format_of(file) if file else "svg"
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
    picture = _run_graphviz(drawing.dot, kind)
    if file:
        file.write_bytes(picture)
    else:
        sys.stdout.buffer.write(picture)


def _format_of(file: Path) -> str:
    """Choose the format by the file's suffix. Refusing others keeps a picture from overwriting a graph's source."""
    if kind := _FORMATS.get(file.suffix.lower()):
        return kind
    message = f"--output {file} is not a picture's name. Give one that ends in .svg, .png or .pdf."
    raise WorkflowError(Code.INVALID_METADATA, message)


def _run_graphviz(dot: str, kind: str) -> bytes:
    try:
        return graphviz.picture_from(subprocess.run(["dot", f"-T{kind}"], input=dot.encode(), capture_output=True))
    except FileNotFoundError:
        raise graphviz.not_installed() from None

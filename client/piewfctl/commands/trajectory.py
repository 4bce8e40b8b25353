"""The `ui` and `report` commands, which show runs on the Trajectory web page."""

import os
import subprocess
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from piewf_protocol.methods import ClosePage, Export, OpenPage
from piewfctl.client import Client
from piewfctl.text import tell


def ui(options: Namespace) -> None:
    """Have the daemon serve the page and open it in a browser or, with `--stop`, stop serving it."""
    if options.port is not None and not 0 <= options.port <= 65535:
        options.parser.error("--port is a number from 0 to 65535")
    with Client() as client:
        if options.stop:
            return tell("The page is off." if client.call(ClosePage()).taken else "The page was not on.")
        url = client.call(OpenPage(run_id=options.run, port=options.port, context=client.context())).url
    print(url, flush=True)
    tell("The address lets one browser in. To turn the page off: piewfctl ui --stop")
    return None if options.no_open else _open_browser(url)


def report(options: Namespace) -> None:
    """Write a run's page as one HTML file."""
    with Client() as client:
        output = str(Path(options.output).absolute())
        size = client.call(Export(run_id=options.run, output=output, context=client.context())).size
    tell(f"Wrote {options.output} ({size // 1024:,} KB). Read it before sharing: it has the run's output and prompts,")
    tell("system prompts with any AGENTS.md, and whatever secret was printed that is not in this shell's variables.")


def _open_browser(url: str) -> None:
    """Open the URL if there is a desktop. Over SSH, `webbrowser` would start a text browser that runs no scripts."""
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        command, devnull = [os.environ.get("BROWSER") or "xdg-open", url], subprocess.DEVNULL
        with suppress(OSError):  # The address has already been printed.
            subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull, start_new_session=True)

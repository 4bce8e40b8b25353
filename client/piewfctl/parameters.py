"""From command-line options to the parameters of requests."""

import json
import math
import os
import sys
from argparse import Namespace
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewfctl.client import Client


def start_parameters(options: Namespace, client: Client) -> dict[str, Json]:
    return {
        "foreground": not options.background,
        "wait": False,  # we follow the run's events instead
        "auto_approve": options.auto_approve,
        "context": client.context(trusted=options.approve),
    }


def launch_parameters(options: Namespace, client: Client) -> dict[str, Json]:
    return {
        "concurrency": options.concurrency,
        "budget": read_json("--budget", options.budget),
        "parent_run_id": options.parent,
        "dry_run": options.dry_run,
        "sandbox": options.sandbox,
        "network": options.network,
        "retro": options.retro,
        "on": options.on,
        **start_parameters(options, client),
    }


def script_parameters(file: str | None) -> dict[str, Json]:
    """The daemon reads a file itself. A pipe is open only to us."""
    if file is not None and (file == "-" or file.startswith(("/dev/std", "/dev/fd/", "/proc/"))):
        return {"script": _read(file).decode(errors="surrogateescape")}
    return {"script_path": file}


def read_json(flag: str, given: str | None) -> Json:
    if given is None:
        return None
    from_file = given.startswith("@")
    try:
        text = _read(given[1:]) if from_file else os.fsencode(given)
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        advice = "" if from_file else f""" Write it as {flag} '{{"key": "value"}}', or give a file as {flag} @FILE."""
        subject = given[1:] if from_file else flag
        raise WorkflowError(Code.INVALID_METADATA, f"{subject} is not JSON: {error}.{advice}") from None


def _read(file: str) -> bytes:
    return sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no {text}")
    return number

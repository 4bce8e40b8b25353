"""From command-line options to the parameters of requests."""

import json
import math
import os
import sys
from argparse import Namespace
from contextlib import nullcontext

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import FRAME_LIMIT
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
        try:
            return {"script": _read(file).decode()}
        except UnicodeDecodeError:
            raise WorkflowError(Code.INVALID_SYNTAX, "The script is not UTF-8. Save it as UTF-8.") from None
    return {"script_path": file}


def read_json(flag: str, given: str | None) -> Json:
    if given is None:
        return None
    from_file = given.startswith("@")
    try:
        text = _read(given[1:]) if from_file else os.fsencode(given)
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, f"{flag} is over 200 levels deep. Flatten it.") from None
    except ValueError as error:
        inline = f"""Write it as {flag} '{{"key": "value"}}', or give a file as {flag} @FILE."""
        advice = "It must be one value in UTF-8, with no comments or trailing commas." if from_file else inline
        subject = given[1:] if from_file else flag
        raise WorkflowError(Code.INVALID_METADATA, f"{subject} is not JSON: {error}. {advice}") from None


def _read(file: str) -> bytes:
    path = os.path.expanduser(file)  # noqa: PTH111 - pathlib's raises over an unknown user
    with nullcontext(sys.stdin.buffer) if file == "-" else open(path, "rb") as stream:
        content = stream.read(FRAME_LIMIT + 1)
    if len(content) > FRAME_LIMIT:
        name = "The standard input" if file == "-" else file
        message = f"{name} is over {FRAME_LIMIT >> 20} MB. Pass large data as a file's path."
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, message)
    return content


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no {text}")
    return number

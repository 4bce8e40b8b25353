"""Converts command-line options to request parameters."""

import json
import math
import os
import sys
from argparse import Namespace
from contextlib import nullcontext

import msgspec

from piewf_protocol.base import Json, is_too_deep
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import FRAME_LIMIT
from piewfctl.client import Client


def start_parameters(options: Namespace, client: Client) -> dict[str, Json]:
    """Return the parameters that `run`, `retry`, `fork` and `resume` share."""
    return {
        "foreground": not options.background,
        "wait": False,  # The command follows the run's events instead.
        "auto_approve": options.auto_approve,
        "context": client.context(trusted=options.approve),
    }


def launch_parameters(options: Namespace, client: Client) -> dict[str, Json]:
    """Return the parameters for launching a new run, be it of a script or of a function."""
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
    """Return a file's path, or the text of a pipe, which the daemon could not open."""
    if file is not None and (file == "-" or file.startswith(("/dev/std", "/dev/fd/", "/proc/"))):
        try:
            return {"script": _read(file).decode()}
        except UnicodeDecodeError:
            raise WorkflowError(Code.INVALID_SYNTAX, "The script is not UTF-8. Save it as UTF-8.") from None
    return {"script_path": file}


def read_json(flag: str, argument: str | None) -> Json:
    """Parse an option's JSON or `@FILE`. Unlike msgspec, `json` reads a BOM and UTF-16, and reports errors by line."""
    if argument is None:
        return None
    from_file = argument.startswith("@")
    try:
        text = _read(argument[1:]) if from_file else os.fsencode(argument)
        if is_too_deep(value := json.loads(text, parse_float=_finite_float, parse_constant=_finite_float)):
            raise RecursionError
        return value
    except RecursionError:
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, f"{flag} is over 200 levels deep. Flatten it.") from None
    except ValueError as error:
        inline = f"""Write it as {flag} '{{"key": "value"}}', or give a file as {flag} @FILE."""
        advice = "It must be one value in UTF-8, with no comments or trailing commas." if from_file else inline
        subject = argument[1:] if from_file else flag
        raise WorkflowError(Code.INVALID_METADATA, f"{subject} is not JSON: {error}. {advice}") from None


def json_text(value: Json, indent: int = 0) -> str:
    """Format a value as JSON for people to read, on one line unless `indent` is given."""
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def _read(file: str) -> bytes:
    path = os.path.expanduser(file)  # noqa: PTH111 - pathlib's version raises for an unknown user
    with nullcontext(sys.stdin.buffer) if file == "-" else open(path, "rb") as stream:
        content = stream.read(FRAME_LIMIT + 1)
    if len(content) > FRAME_LIMIT:
        name = "The standard input" if file == "-" else file
        message = f"{name} is over {FRAME_LIMIT >> 20} MB. Pass large data as a file's path."
        raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, message)
    return content


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no {text}")
    return number

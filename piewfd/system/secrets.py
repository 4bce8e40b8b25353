"""Redacts the values of secret environment variables, which errors and commands' output sometimes quote."""

import os
import re

import msgspec

from piewf_protocol.errors import Failure
from piewf_protocol.locations import Environment

_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|PROXY", re.IGNORECASE)
SHORTEST_SECRET = 8


def is_secret(name: str, value: str) -> bool:
    """Guess from its name and length whether an environment variable is a secret."""
    return len(value) >= SHORTEST_SECRET and _SECRET.search(name) is not None


def redact(text: str, env: Environment) -> str:
    """Replace each secret's value with `$NAME`. The longest go first, since one may contain another."""
    for name, value in sorted(env.items(), key=lambda variable: -len(variable[1])):
        if is_secret(name, value):
            text = text.replace(value, f"${name}")
    return text


def redact_output(printed: bytes, secrets: Environment) -> bytes:
    """Redact every value of `secrets`, whatever its name, and each line of one, since errors quote single lines."""
    names = {part: name for name, value in secrets.items() for part in (value, *value.splitlines())}
    for part in sorted(names, key=len, reverse=True):
        if len(part) >= SHORTEST_SECRET:
            printed = printed.replace(os.fsencode(part), f"${names[part]}".encode())
    return printed


def redact_failure(failure: Failure, env: Environment) -> Failure:
    return msgspec.structs.replace(failure, message=redact(failure.message, env))

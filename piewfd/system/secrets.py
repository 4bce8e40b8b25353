"""Providers and extensions sometimes quote a credential in an error, and errors are logged."""

import re

import msgspec

from piewf_protocol.errors import Failure
from piewf_protocol.locations import Environment

_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|PROXY", re.IGNORECASE)
_SHORTEST_SECRET = 8


def redact(text: str, env: Environment) -> str:
    """Put each secret's name in place of its value. The longest go first, since one may hold another."""
    for name, value in sorted(env.items(), key=lambda variable: -len(variable[1])):
        if len(value) >= _SHORTEST_SECRET and _SECRET.search(name):
            text = text.replace(value, f"${name}")
    return text


def conceal(failure: Failure, env: Environment) -> Failure:
    return msgspec.structs.replace(failure, message=redact(failure.message, env))

"""Providers and extensions sometimes quote a credential in an error, and errors are logged."""

import re
from collections.abc import Mapping

import msgspec

from piewf_protocol.errors import Failure

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


def conceal(failure: Failure, env: Mapping[str, str]) -> Failure:
    """Put each secret's name in place of its value."""
    message = failure.message
    for name, value in env.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            message = message.replace(value, f"${name}")
    return msgspec.structs.replace(failure, message=message)

"""Redacts the values of secret environment variables, which errors and commands' output sometimes quote."""

import os
import re
from collections.abc import Iterable

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.locations import Environment

_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|PROXY", re.IGNORECASE)
SHORTEST_SECRET = 8
_ASSIGNMENT = re.compile(r"""(?<![A-Z0-9_])(([A-Z][A-Z0-9_]*)=(?:\\?["'])?)(?![$(`])([^\s"'\\]+)""")
_LOGIN = re.compile(r"(://[^\s/:@]*):[^\s/@]+@")
_USER = re.compile(r"(?<=://)[^\s/]*@")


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


def without_logins(text: str) -> str:
    """Remove the user and the password from each URL, since a git remote's may have a token as either."""
    return _USER.sub("", text)


class Redactor:
    """A redactor of the secrets in some environments, of passwords in URLs, and of `SECRET=value` assignments.

    It also finds a secret that a view has escaped, split into lines or truncated.
    """

    def __init__(self, environments: Iterable[Environment]) -> None:
        names = {
            form: f"${name}"
            for env in environments
            for name, value in env.items()
            for part in (value, *value.splitlines())  # A diff or a transcript may separate its lines.
            if is_secret(name, part)
            for form in (part, msgspec.json.encode(part).decode()[1:-1])
        }
        self._secrets = sorted(names.items(), key=lambda each: -len(each[0]))  # One may contain another.

    def redact_text(self, text: str) -> str:
        """Replace each secret in a text with `$NAME`."""
        for secret, name in self._secrets:
            text = text.replace(secret, name)
        *cut_short, rest = text.split("…")
        text = "…".join([*map(self._redact_cut_secret, cut_short), rest])
        return _ASSIGNMENT.sub(_redact_assignment, _LOGIN.sub(r"\1:$PASSWORD@", text))

    def redact_json(self, value: Json) -> Json:
        """Redact every string in a JSON value, except for the keys of objects."""
        match value:
            case str():
                return self.redact_text(value)
            case list():
                return [self.redact_json(each) for each in value]
            case dict():
                return {key: self.redact_json(each) for key, each in value.items()}
        return value

    def _redact_cut_secret(self, text: str) -> str:
        """Redact the start of a secret at the end of a truncated text, such as a title."""
        for secret, name in self._secrets:
            if (start := text.rfind(secret[:SHORTEST_SECRET])) >= 0 and secret.startswith(text[start:]):
                return text[:start] + name
        return text


def _redact_assignment(assignment: re.Match[str]) -> str:
    """Redact `NAME=value`, as `env` or `cat .env` prints it, if it looks like a secret in any environment."""
    before, name, value = assignment.groups()
    return f"{before}${name}" if is_secret(name, value) else assignment[0]

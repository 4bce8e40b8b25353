"""An operation's identity: its scope, its kind, a digest of what it asks for, and its number among equals.

Source positions and resolved settings are no part of it, so an edit elsewhere changes nothing.
Identities are stored, and matched by later versions: the digest's recipe must never change.
"""

import hashlib
from collections import Counter
from typing import NamedTuple

import orjson

from piewf_protocol.base import Json
from piewf_protocol.scope import scope_path
from piewfd.programs.program import Call

_INCIDENTAL = frozenset({"label", "phase", "timeoutMs", "retries", "fallbacks", "on"})
_TITLE_LENGTH = 60


class Identity(NamedTuple):
    path: str
    digest: str


class Identities:
    """Names a program's calls, which it must be shown in order."""

    def __init__(self) -> None:
        self._equals: Counter[str] = Counter()

    def of(self, call: Call) -> Identity:
        asked = {name: value for name, value in call.options.items() if name not in _INCIDENTAL}
        digest = hashlib.sha256(orjson.dumps([call.subject, asked], option=orjson.OPT_SORT_KEYS)).hexdigest()
        path = f"{scope_path(call.scope)}/{call.kind}:{digest[:8]}".lstrip("/")
        self._equals[path] += 1
        number = self._equals[path]
        return Identity(path if number == 1 else f"{path}#{number}", digest)


def text_option(call: Call, name: str) -> str | None:
    """The operation judges its options later, so one may be anything here."""
    value = call.options.get(name)
    return value[:200] if isinstance(value, str) and value.strip() else None


def title(call: Call) -> str:
    text = (text_option(call, "label") or call.subject[:1000]).strip().partition("\n")[0].strip()
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…"


def storable_request(call: Call) -> Json:
    """Values in `env` may be secrets, so only their names are kept."""
    options = call.options
    if isinstance(env := options.get("env"), dict):
        options = {**options, "env": list(env)}
    return {"subject": call.subject, "options": options}

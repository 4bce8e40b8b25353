"""Keeps secrets out of a report, in whatever shape a view has given them."""

import json
import re
from collections.abc import Iterable

from piewf_protocol.base import Json
from piewf_protocol.locations import Environment
from piewfd.system.secrets import SHORTEST_SECRET, is_secret

_ASSIGNMENT = re.compile(r"""(?<![A-Z0-9_])(([A-Z][A-Z0-9_]*)=(?:\\?["'])?)(?![$(`])([^\s"'\\]+)""")
_LOGIN = re.compile(r"(://[^\s/:@]*):[^\s/@]+@")


class Concealer:
    def __init__(self, environments: Iterable[Environment]) -> None:
        names = {
            shape: f"${name}"
            for env in environments
            for name, value in env.items()
            for part in (value, *value.splitlines())  # a diff or a transcript sets its lines apart
            if is_secret(name, part)
            for shape in (part, json.dumps(part, ensure_ascii=False)[1:-1])
        }
        self._secrets = sorted(names.items(), key=lambda each: -len(each[0]))  # one may hold another

    def text(self, text: str) -> str:
        for secret, name in self._secrets:
            text = text.replace(secret, name)
        *cut_short, rest = text.split("…")
        text = "…".join([*map(self._without_stump, cut_short), rest])
        return _ASSIGNMENT.sub(_unset, _LOGIN.sub(r"\1:$PASSWORD@", text))

    def value(self, value: Json) -> Json:
        match value:
            case str():
                return self.text(value)
            case list():
                return [self.value(each) for each in value]
            case dict():
                return {key: self.value(each) for key, each in value.items()}
        return value

    def _without_stump(self, text: str) -> str:
        """A title may have been cut in the middle of a secret."""
        for secret, name in self._secrets:
            if (start := text.rfind(secret[:SHORTEST_SECRET])) >= 0 and secret.startswith(text[start:]):
                return text[:start] + name
        return text


def _unset(assignment: re.Match[str]) -> str:
    """What `env` or `cat .env` prints shows a secret for what it is, though its environment is long gone."""
    before, name, value = assignment.groups()
    return f"{before}${name}" if is_secret(name, value) else assignment[0]

"""Sorts the words after a function's name into the function's input and the launcher's own options.

A flag that both have is the function's, since the launcher's can be written before the name. The exceptions are in
`RESERVED`: they must be understood before the schema is known, or whatever it says. After `--`, all is the function's.
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import takewhile

from piewf_protocol.base import Json
from piewfctl.functions.flags import Flag, Signature, UsageError

RESERVED = ("--approve", "--no-approve", "--input", "--help", "-h")

_OPTION = re.compile(r"--?[A-Za-z][^\s=]*(=|$)")


@dataclass
class Sorted:
    values: dict[str, Json] = field(default_factory=dict)
    launchers: list[str] = field(default_factory=list)


def before_dashes(words: Sequence[str]) -> list[str]:
    return list(takewhile("--".__ne__, words))


def trust_in(words: Sequence[str], otherwise: bool | None) -> bool | None:
    said = [word == "--approve" for word in before_dashes(words) if word in ("--approve", "--no-approve")]
    return said[-1] if said else otherwise


def sort_words(words: Sequence[str], signature: Signature, launchers: Mapping[str, bool]) -> Sorted:
    """`launchers` tells of each of the launcher's options whether it takes a value."""
    found, mixed = Sorted(), deque(before_dashes(words))
    own = deque(words[len(mixed) + 1 :])
    while mixed:
        word = mixed.popleft()
        option, equals, _ = word.partition("=")
        if option not in RESERVED and _take_flag(word, mixed, signature, found.values):
            continue
        if option in launchers:
            found.launchers += [word, mixed.popleft()] if launchers[option] and mixed and not equals else [word]
        elif _OPTION.match(word):
            near = get_close_matches(option, [*signature.flags, *launchers], n=1, cutoff=0.7)
            raise UsageError(f"there is no option {option}" + (f"; did you mean {near[0]}?" if near else ""))
        else:
            _take_positional(word, signature, found.values)
    # So that `NAME -- "$text"` is safe, whatever the text.
    is_text = len(own) == 1 and signature.positional and signature.positional.name not in found.values
    while own:
        word = own.popleft()
        if is_text or not _take_flag(word, own, signature, found.values):
            _take_positional(word, signature, found.values)
    return found


def _take_flag(word: str, rest: deque[str], signature: Signature, values: dict[str, Json]) -> bool:
    option, equals, text = word.partition("=")
    if flag := signature.flags.get(option):
        _assign(flag, text if equals else _value_for(flag, rest), values)
        return True
    negated = signature.flags.get(word.replace("--no-", "--", 1))
    if negated and negated.kind == "boolean":
        _assign(negated, "false", values)
        return True
    return False


def _value_for(flag: Flag, rest: deque[str]) -> str:
    if flag.kind == "boolean":
        return rest.popleft() if rest and rest[0] in ("true", "false") else "true"
    if not rest or (rest[0].startswith("--") and _OPTION.match(rest[0])):
        raise UsageError(f"{flag.option} needs a value. Write one that starts with -- as {flag.option}=VALUE")
    return rest.popleft()


def _take_positional(word: str, signature: Signature, values: dict[str, Json]) -> None:
    if signature.positional is None:
        raise UsageError(f"unexpected argument {word!r}; each of this function's values follows its flag")
    if signature.positional.name in values:
        raise UsageError(f"unexpected argument {word!r}; put quotes around a value that has spaces")
    _assign(signature.positional, word, values)


def _assign(flag: Flag, text: str, values: dict[str, Json]) -> None:
    if flag.repeated:
        values.setdefault(flag.name, []).append(flag.read(text))
    else:
        values[flag.name] = flag.read(text)

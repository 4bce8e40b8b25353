"""Selectors: minimatch patterns in order, where `!` turns a match off and the last match wins."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wcmatch import glob
from wcmatch._wcparse import PatternLimitException

from piewf_protocol.locations import Environment, expand_home

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB | glob.FORCEUNIX
_ANYWHERE = re.compile(r"\*$|\*\*$|\*\*/|builtin:")


def select(candidates: Iterable[str], selectors: Sequence[str], optional: Iterable[str] = ()) -> list[str]:
    """Candidates start on. An `optional` one starts off, and only its exact name turns it on."""
    chosen = dict.fromkeys(optional, False) | dict.fromkeys(candidates, True)
    patterned = {name for name, on in chosen.items() if on}
    for selector in selectors:
        on, pattern = not selector.startswith("!"), selector.removeprefix("!")
        matches = _matcher(pattern)
        for name in chosen:
            if name == pattern or ((name in patterned or not on) and matches(name)):
                chosen[name] = on
    return [name for name, on in chosen.items() if on]


def restricts_nothing(written: Sequence[str], on: list[str]) -> bool:
    """Whether it turns nothing off, and names what is `on` already. A list that only turns things on may be meant."""
    if any(each.startswith("!") for each in written):
        return False
    return any(each != "*" and select(on, ["!*", each]) for each in written)


def is_pattern(text: str) -> bool:
    return glob.is_magic(text, flags=_FLAGS)


def fault_in(selector: str) -> str | None:
    """Why `selector` cannot be used, if it cannot."""
    pattern = selector.removeprefix("!")
    if not pattern.strip() or "\0" in pattern:
        return f"the selector {selector!r} names nothing"
    try:
        _matcher(pattern)
    except PatternLimitException:
        return f"the selector {selector!r} expands to over 1,000 patterns; use a wildcard"
    return None


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    return (lambda _: True) if pattern == "*" else glob.compile(pattern, flags=_FLAGS).match


def from_settings(selector: str, folder: Path, env: Environment) -> str:
    """An extension selector in a settings file in `folder`, made absolute and real. Blocks."""
    sign, pattern = _split(selector)
    if _ANYWHERE.match(pattern):
        return selector
    if pattern.startswith("file://"):
        pattern = unquote(urlsplit(pattern).path)
    fixed, rest = _fixed_prefix(pattern)
    return sign + _joined(os.path.realpath(folder / expand_home(fixed, env)), rest)


def from_call(selector: str, cwd: str) -> str:
    """An extension selector in an agent's options, made absolute; and real, if it is no pattern. Blocks."""
    sign, pattern = _split(selector)
    if _ANYWHERE.match(pattern):
        return selector
    fixed, rest = _fixed_prefix(pattern)
    resolve = os.path.normpath if rest else os.path.realpath
    return sign + _joined(resolve(Path(cwd, fixed)), rest)


def _split(selector: str) -> tuple[str, str]:
    return ("!", selector[1:]) if selector.startswith("!") else ("", selector)


def _fixed_prefix(pattern: str) -> tuple[str, list[str]]:
    parts = posixpath.normpath(pattern).split("/")
    fixed = next((index for index, part in enumerate(parts) if is_pattern(part)), len(parts))
    return "/".join(parts[:fixed]) or ("/" if pattern.startswith("/") else "."), parts[fixed:]


def _joined(folder: str, rest: list[str]) -> str:
    """A folder's own brackets and braces are no pattern."""
    return posixpath.join(glob.escape(folder, unix=True), *rest)

"""Selectors choose tools, skills and extensions. They are minimatch patterns: `!` excludes, and the last match wins."""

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
    """Return the names that the selectors leave on. Candidates start on. An `optional` one needs its exact name."""
    chosen = dict.fromkeys(optional, False) | dict.fromkeys(candidates, True)
    patterned = {name for name, on in chosen.items() if on}
    for selector in selectors:
        on, pattern = not selector.startswith("!"), selector.removeprefix("!")
        matches = _matcher(pattern)
        for name in chosen:
            if name == pattern or ((name in patterned or not on) and matches(name)):
                chosen[name] = on
    return [name for name, on in chosen.items() if on]


def is_ineffective_allow_list(written: Sequence[str], on: list[str]) -> bool:
    """Detect a likely mistaken allow-list: selectors that exclude nothing and match a name that is already `on`."""
    if any(each.startswith("!") for each in written):
        return False
    return any(each != "*" and select(on, ["!*", each]) for each in written)


def is_pattern(text: str) -> bool:
    return glob.is_magic(text, flags=_FLAGS)


def first_error(selectors: Iterable[str]) -> str | None:
    """Describe what is wrong with the first invalid selector, or return None."""
    for selector in selectors:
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
    """Make an extension selector of a settings file in `folder` absolute, and resolve its links. This blocks."""
    sign, pattern = _split_negation(selector)
    if _ANYWHERE.match(pattern):
        return selector
    if pattern.startswith("file://"):
        pattern = unquote(urlsplit(pattern).path)
    fixed, rest = _fixed_prefix(pattern)
    return sign + _join_escaped(os.path.realpath(folder / expand_home(fixed, env)), rest)


def from_call(selector: str, cwd: str) -> str:
    """Make an extension selector of an agent's options absolute. Resolve its links unless it is a pattern."""
    sign, pattern = _split_negation(selector)
    if _ANYWHERE.match(pattern):
        return selector
    fixed, rest = _fixed_prefix(pattern)
    resolve = os.path.normpath if rest else os.path.realpath
    return sign + _join_escaped(resolve(Path(cwd, fixed)), rest)


def _split_negation(selector: str) -> tuple[str, str]:
    return ("!", selector[1:]) if selector.startswith("!") else ("", selector)


def _fixed_prefix(pattern: str) -> tuple[str, list[str]]:
    parts = posixpath.normpath(pattern).split("/")
    fixed = next((index for index, part in enumerate(parts) if is_pattern(part)), len(parts))
    return "/".join(parts[:fixed]) or ("/" if pattern.startswith("/") else "."), parts[fixed:]


def _join_escaped(folder: str, rest: list[str]) -> str:
    """Join a folder and the parts of a pattern, escaping the folder's own brackets and braces."""
    return posixpath.join(glob.escape(folder, unix=True), *rest)

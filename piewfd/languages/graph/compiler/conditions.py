"""Parse and evaluate edge conditions, such as `outcome=succeeded && context.score >= 8 || !context.strict`."""

import operator
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from piewf_protocol.base import Json

_TOKEN = re.compile(
    r"""\s*+(?: (?P<sign> && | \|\| | [!<>]= | [=!<>] )
              | " (?P<quoted> (?:[^"\\]|\\.)*+ ) "
              | (?P<word> [^\s"=!<>&|]+ )
              | (?P<stray> . ) )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"\s*[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?\s*", re.ASCII)
_ORDERINGS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}
_OPERATORS = {("sign", sign) for sign in ("=", "!=", *_ORDERINGS)} | {("word", "contains"), ("word", "matches")}
_OUTCOME_ALIASES = {"success": "succeeded", "fail": "failed", "partial_success": "partially_succeeded"}
OUTCOME_KEYS = ("outcome", "context.outcome")
_POSIX_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r" \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:punct:]": r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e",
    "[:space:]": r" \t-\r",
    "[:upper:]": "A-Z",
    "[:word:]": "0-9A-Za-z_",
    "[:xdigit:]": "0-9A-Fa-f",
}


class ConditionError(ValueError):
    """A condition or a pattern is invalid. Those in a `CompiledGraph` have already been validated."""


@dataclass(frozen=True)
class Clause:
    """One comparison. Without an operator, it tests whether the key's value is truthy."""

    key: str
    operator: str | None = None
    value: str = ""
    negated: bool = False


def evaluate(condition: str, look_up: Callable[[str], Json]) -> bool:
    """Evaluate a condition. `look_up` receives each key as written, and returns None for a missing one."""
    return any(
        all(_is_met(clause, look_up(clause.key)) != clause.negated for clause in clauses)
        for clauses in parse(condition)
    )


def search(pattern: str, text: str) -> bool:
    """Return whether the pattern occurs in the text. The time is linear in the text, whatever the pattern."""
    return _compile(pattern)(text.encode(errors="replace").decode())


@lru_cache(maxsize=1024)
def parse(condition: str) -> tuple[tuple[Clause, ...], ...]:
    """Parse a condition into alternatives (`||`) of clauses (`&&`). Raise `ConditionError` if it is invalid."""
    tokens = deque((str(found.lastgroup), found[found.lastgroup or 0]) for found in _TOKEN.finditer(condition.strip()))
    if ("stray", '"') in tokens:
        raise ConditionError("a quote is not closed")
    if not tokens:
        return ((),)
    alternatives = [[_take_clause(tokens)]]
    while tokens:
        connective = tokens.popleft()
        if connective == ("sign", "||"):
            alternatives.append([])
        elif connective != ("sign", "&&"):
            raise ConditionError(f"`&&` or `||` should come where `{connective[1]}` is")
        alternatives[-1].append(_take_clause(tokens))
    return tuple(map(tuple, alternatives))


def _take_clause(tokens: deque[tuple[str, str]]) -> Clause:
    negated = False
    while tokens and tokens[0] == ("sign", "!"):
        tokens.popleft()
        negated = not negated
    key = _take_text(tokens, "a key")
    if key.startswith("("):
        raise ConditionError("conditions have no parentheses")
    if not tokens or tokens[0] not in _OPERATORS:
        return Clause(key, negated=negated)
    _, sign = tokens.popleft()
    value = "" if not tokens and sign in ("=", "!=") else _take_text(tokens, "a value")
    if sign == "matches":
        _compile(value)
    elif key in OUTCOME_KEYS and sign in ("=", "!="):
        value = _OUTCOME_ALIASES.get(value, value)
    return Clause(key, sign, value, negated)


def _take_text(tokens: deque[tuple[str, str]], wanted: str) -> str:
    if not tokens:
        raise ConditionError(f"{wanted} is missing at the end")
    kind, text = tokens.popleft()
    if kind not in ("word", "quoted"):
        raise ConditionError(f"{wanted} should come where `{text}` is")
    return re.sub(r'\\(["\\])', r"\1", text) if kind == "quoted" else text


def _is_met(clause: Clause, found: Json) -> bool:
    if clause.operator == "contains" and isinstance(found, list | tuple):
        return clause.value in map(_as_text, found)
    text = _as_text(found)
    match clause.operator:
        case None:
            return text not in ("", "false", "0")
        case "=" | "!=":
            if clause.key in OUTCOME_KEYS:
                text = _OUTCOME_ALIASES.get(text, text)
            return (text == clause.value) == (clause.operator == "=")
        case "contains":
            return clause.value in text
        case "matches":
            return search(clause.value, text)
        case ordering:
            numeric = _NUMBER.fullmatch(text) and _NUMBER.fullmatch(clause.value)
            return bool(numeric and _ORDERINGS[ordering](float(text), float(clause.value)))


def _as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


@lru_cache(maxsize=256)
def _compile(pattern: str) -> Callable[[str], bool]:
    """Compile a pattern to its search function, with Rust's regex engine, which a JSON Schema `pattern` gives us.

    `re` backtracks, which could block the daemon. RE2 reads `\\b`, `\\s` and `\\u` differently, so the patterns in
    stored runs would choose other edges.
    """
    import jsonschema_rs

    spelled_out = re.sub(r"\[:[a-z]+:\]", lambda found: _POSIX_CLASSES.get(found[0], found[0]), pattern)
    try:
        schema = jsonschema_rs.validator_for({"pattern": spelled_out}, pattern_options=jsonschema_rs.RegexOptions())
    except ValueError:
        message = f"`{pattern}` is not a regular expression, or has look-around or a back-reference"
        raise ConditionError(message) from None
    return schema.is_valid

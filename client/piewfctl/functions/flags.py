"""Derives flags and their help from a function's input schema, and parses the words after the function's name.

A flag that both the function and `run` have goes to the function, since that of `run` can come before the name. The
exceptions are in `RESERVED`, as they must work before the schema is known. After `--`, everything is the function's.
"""

import math
import re
import shutil
import textwrap
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import takewhile

from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewfctl.parameters import json_text
from piewfctl.text import printable

_SCALARS = ("string", "integer", "number", "boolean")
_WIDEST_TERM = 28
_SAFE_INTEGER = 2**53 - 1
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_\s=]+")

RESERVED = ("--approve", "--no-approve", "--input", "--help", "-h")

_OPTION = re.compile(r"--?[A-Za-z][^\s=]*(=|$)")


class UsageError(Exception):
    """The arguments do not match the function's input schema."""


@dataclass(frozen=True)
class Flag:
    """A command-line flag that sets one property of a function's input."""

    name: str
    """The name of the input property that the flag sets."""
    option: str
    kind: str
    """The JSON Schema type of the property or, if the flag is repeated, of its items."""
    choices: list[Json]
    repeated: bool

    def read(self, text: str) -> Json:
        """Convert an argument to the flag's type, or raise `UsageError`."""
        value = _parse_scalar(text, self.kind)
        if self.choices and value not in self.choices:
            raise UsageError(f"{self.option} takes one of {', '.join(map(format_value, self.choices))}, not {text!r}")
        if value is None:
            wanted = {"integer": "an integer", "number": "a number", "boolean": "true or false"}[self.kind]
            raise UsageError(f"{self.option} takes {wanted}, not {text!r}")
        return value


class Signature:
    """A function's flags. A property that is not a scalar or a list of scalars has none, and needs `--input`."""

    def __init__(self, schema: dict[str, Json]) -> None:
        self._schema = schema
        properties, required = schema.get("properties"), schema.get("required")
        self.properties = {name: _as_object(each) for name, each in _as_object(properties).items()}
        self.required: list[str] = [str(name) for name in required] if isinstance(required, list) else []
        self.flags: dict[str, Flag] = {}
        for flag in _flags(self.properties):
            self.flags.setdefault(flag.option, flag)
        needed = [flag for flag in self.flags.values() if flag.name in self.required and not flag.repeated]
        self.positional = needed[0] if len(needed) == 1 else None

    def flag_for(self, name: str) -> Flag | None:
        return next((flag for flag in self.flags.values() if flag.name == name), None)

    def complete(self, given: Mapping[str, Json]) -> dict[str, Json]:
        """Fill in defaults and validate the input, so that bad input is rejected before it creates a run."""
        values = dict(given)
        for name, schema in self.properties.items():
            if "default" in schema:
                values.setdefault(name, schema["default"])
        if missing := [self._display_name(name) for name in self.required if name not in values]:
            raise UsageError(f"the following arguments are required: {', '.join(missing)}")
        if error := self._schema_error(values):
            raise UsageError(error)
        return values

    def _schema_error(self, values: dict[str, Json]) -> str | None:
        import jsonschema_rs

        try:
            errors = jsonschema_rs.validator_for(self._schema, offline=True).iter_errors(values)
        except (ValueError, jsonschema_rs.ReferencingError):
            return None  # The daemon also reads older drafts, and reports an invalid schema.
        for error in errors:
            place = "/".join(map(str, error.instance_path))
            flag = self.flag_for(place.partition("/")[0])
            return f"{flag.option if flag else place or 'the input'}: {error.message[:400]}"
        return None

    def _display_name(self, name: str) -> str:
        flag = self.flag_for(name)
        return flag.option if flag else f"{name!r} in --input"


def kebab_case(name: str) -> str:
    return _WORD_BREAK.sub("-", name).strip("-").lower()


def format_value(value: Json) -> str:
    """Format a value as the user would type it."""
    return value if value and isinstance(value, str) else json_text(value)


def _flags(properties: dict[str, dict[str, Json]]) -> Iterator[Flag]:
    for name, schema in properties.items():
        repeated = _type_of(schema) == "array"
        scalar = _as_object(schema.get("items")) if repeated else schema
        if (kind := _type_of(scalar)) in _SCALARS and kebab_case(name):
            yield Flag(name, f"--{kebab_case(name)}", kind, _choices(scalar), repeated)


def _type_of(schema: dict[str, Json]) -> str:
    """Return the schema's single type, ignoring null, or "" if it has none. An enum of strings counts as a string."""
    declared = schema.get("type") or [each.get("type") for each in _alternatives(schema)]
    if not declared and (choices := _choices(schema)) and all(isinstance(each, str) for each in choices):
        return "string"
    kinds = {str(kind) for kind in (declared if isinstance(declared, list) else [declared])} - {"null"}
    return kinds.pop() if len(kinds) == 1 else ""


def _choices(schema: dict[str, Json]) -> list[Json]:
    """Return the allowed values, from `enum` or from the `const` alternatives that TypeBox writes."""
    if isinstance(listed := schema.get("enum"), list):
        return [each for each in listed if each is not None]
    alternatives = _alternatives(schema)
    return [each["const"] for each in alternatives] if all("const" in each for each in alternatives) else []


def _alternatives(schema: dict[str, Json]) -> list[dict[str, Json]]:
    listed = schema.get("anyOf") or schema.get("oneOf")
    return [_as_object(each) for each in listed] if isinstance(listed, list) else []


def _as_object(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def _parse_scalar(text: str, kind: str) -> Json:
    """Parse text as that type, or return None if it is not valid."""
    match kind:
        case "string":
            return text
        case "boolean":
            return {"true": True, "false": False}.get(text)
        case "integer" if re.fullmatch(r"[-+]?\d{1,16}", text) and abs(int(text)) <= _SAFE_INTEGER:
            return int(text)
        case "number" if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and math.isfinite(float(text)):
            return float(text)
    return None


@dataclass
class ParsedWords:
    """The function's input, and the words that are options of `run`."""

    values: dict[str, Json] = field(default_factory=dict)
    run_options: list[str] = field(default_factory=list)


def before_dashes(words: Sequence[str]) -> list[str]:
    return list(takewhile("--".__ne__, words))


def trust_flag(words: Sequence[str], otherwise: bool | None) -> bool | None:
    """Return the choice of the last `--approve` or `--no-approve`, or `otherwise` if there is neither."""
    choices = [word == "--approve" for word in before_dashes(words) if word in ("--approve", "--no-approve")]
    return choices[-1] if choices else otherwise


def parse_words(words: Sequence[str], signature: Signature, takes_value: Mapping[str, bool]) -> ParsedWords:
    """Split words into input and `run` options. `takes_value` says for each `run` option whether it has a value."""
    found, mixed = ParsedWords(), deque(before_dashes(words))
    own = deque(words[len(mixed) + 1 :])
    while mixed:
        word = mixed.popleft()
        option, equals, _ = word.partition("=")
        if option not in RESERVED and _take_flag(word, mixed, signature, found.values):
            continue
        if option in takes_value:
            found.run_options += [word, mixed.popleft()] if takes_value[option] and mixed and not equals else [word]
        elif _OPTION.match(word):
            closest = get_close_matches(option, [*signature.flags, *takes_value], n=1, cutoff=0.7)
            raise UsageError(f"there is no option {option}" + (f"; did you mean {closest[0]}?" if closest else ""))
        else:
            _take_positional(word, signature, found.values)
    # A single word after `--` is always the positional value, so that `NAME -- "$text"` is safe for any text.
    is_text = len(own) == 1 and signature.positional and signature.positional.name not in found.values
    while own:
        word = own.popleft()
        if is_text or not _take_flag(word, own, signature, found.values):
            _take_positional(word, signature, found.values)
    return found


def _take_flag(word: str, rest: deque[str], signature: Signature, values: dict[str, Json]) -> bool:
    """If `word` is one of the function's flags, store its value (taken from `rest` if needed) and return True."""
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


def command_name(function: str, chosen: str | None) -> str:
    """Return the command's name for `export` or `bundle`: the chosen one, or the function's in kebab-case."""
    name = kebab_case(function.replace("$", "_")) if chosen is None else chosen
    if not re.fullmatch(r"\w[\w.+-]*", name):
        message = f"{name!r} cannot be a command's name. Give --name a word of letters, digits and hyphens."
        raise WorkflowError(Code.INVALID_METADATA, message)
    return name


def usage(command: str, signature: Signature) -> str:
    needed = [flag for flag in signature.flags.values() if flag.name in signature.required]
    words = [_placeholder(flag) if flag is signature.positional else _term(flag) for flag in needed]
    return printable(" ".join(["usage:", command, *words, "[options]"]))


def help_text(command: str, function: FunctionEntry, run_options: Mapping[str, tuple[str, str]]) -> str:
    """Format the help, without control characters. `run_options` has the term and text of each option of `run`."""
    signature = Signature(function.input)
    hidden = [option for option in run_options if option in signature.flags and option not in RESERVED]
    sections = {
        "arguments:": [_row(flag, signature) for flag in signature.flags.values()],
        "only through --input:": [
            (name, _description(name, signature)) for name in signature.properties if not signature.flag_for(name)
        ],
        "options:": [row for option, row in run_options.items() if option not in hidden],
    }
    terms = [len(term) for rows in sections.values() for term, _ in rows]
    width = max(length for length in [0, *terms] if length <= _WIDEST_TERM)
    blocks = [usage(command, signature), "\n".join(_wrapped(function.description, ""))]
    blocks += ["\n".join([heading, *_format_rows(rows, width)]) for heading, rows in sections.items() if rows]
    if hidden:
        note = (
            f"The function takes {', '.join(hidden)} itself. For `piewfctl run`, put that before the function's name."
        )
        blocks.append("\n".join(_wrapped(note, "")))
    return "\n\n".join(blocks)


def _row(flag: Flag, signature: Signature) -> tuple[str, str]:
    notes = {
        "the flag may be left out": flag is signature.positional,
        "may be repeated": flag.repeated,
        "write it after --": flag.option in RESERVED,
    }
    return _term(flag), _description(flag.name, signature, *(note for note, applies in notes.items() if applies))


def _description(name: str, signature: Signature, *notes: str) -> str:
    schema = signature.properties[name]
    if "default" in schema:
        notes = (f"default: {format_value(schema['default'])}", *notes)
    elif name in signature.required:
        notes = ("required", *notes)
    return str(schema.get("description", "")) + (f" ({'; '.join(notes)})" if notes else "")


def _term(flag: Flag) -> str:
    if flag.kind == "boolean":
        return f"{flag.option}, --no-{flag.option[2:]}"
    return f"{flag.option} {_placeholder(flag)}"


def _placeholder(flag: Flag) -> str:
    if flag.choices or flag.kind == "boolean":
        return "|".join(map(format_value, flag.choices or [True, False]))
    return {"integer": "N", "number": "NUMBER"}.get(flag.kind, flag.option[2:].upper())


def _format_rows(rows: list[tuple[str, str]], width: int) -> Iterator[str]:
    margin = " " * (width + 4)
    for term, text in rows:
        lead, lines = f"  {printable(term)}", _wrapped(text, margin)
        if len(term) <= width and lines:
            lead += lines.pop(0)[len(lead) :]
        yield from (lead, *lines)


def _wrapped(text: str, margin: str) -> list[str]:
    columns = max(min(shutil.get_terminal_size().columns - 2, 110), len(margin) + 20)
    paragraphs = printable(text, keep="\n").strip().split("\n")
    wrap = textwrap.TextWrapper(columns, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False).wrap
    return [line for paragraph in paragraphs for line in wrap(paragraph)]

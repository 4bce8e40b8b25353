"""Formats a function's `--help`. The text comes from an extension, so control characters are removed from it."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping

from piewf_protocol.catalog import FunctionEntry
from piewfctl.functions.flags import RESERVED, Flag, Signature, format_value
from piewfctl.text import printable

_WIDEST_TERM = 28

Rows = list[tuple[str, str]]


def usage(command: str, signature: Signature) -> str:
    needed = [flag for flag in signature.flags.values() if flag.name in signature.required]
    words = [_placeholder(flag) if flag is signature.positional else _term(flag) for flag in needed]
    return printable(" ".join(["usage:", command, *words, "[options]"]))


def function_help(command: str, function: FunctionEntry, run_options: Mapping[str, tuple[str, str]]) -> str:
    """Return the help text. `run_options` holds the term and description of each option of `run`."""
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
        note = f"Here {', '.join(hidden)} is the function's. `piewfctl run` takes its own before the function's name."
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


def _format_rows(rows: Rows, width: int) -> Iterator[str]:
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

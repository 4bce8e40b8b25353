"""Finds a registered function, and prints its help or runs it as a one-line script, as durable as any other run."""

import os
import re
import shutil
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.catalog import Catalog, FunctionEntry, ScriptEntry
from piewf_protocol.errors import GENERATED_HEADER, Code, WorkflowError
from piewf_protocol.methods import GetCatalog, Launch
from piewfctl.arguments import launcher_options
from piewfctl.client import Client
from piewfctl.foreground import start_and_report
from piewfctl.functions.flags import (
    RESERVED,
    Flag,
    Signature,
    UsageError,
    before_dashes,
    format_value,
    kebab_case,
    parse_words,
    trust_flag,
)
from piewfctl.parameters import launch_parameters, read_json
from piewfctl.text import printable, tell

_WIDEST_TERM = 28


def find_function(name: str, catalog: Catalog) -> FunctionEntry:
    """Return the catalog's function of that name, or raise an error that suggests a similar name."""
    functions = {each.name: each for each in catalog.functions}
    if name in functions:
        return functions[name]
    closest = get_close_matches(name, [*functions, *(each.name for each in catalog.scripts if each.name != name)], n=1)
    listed = "`piewfctl catalog` lists those that are registered."
    no_script = "There is also no such file, and no such saved script in .pi/workflows or .claude/workflows."
    hint = f"Did you mean {closest[0]}?" if closest else f"{listed}\n{no_script}"
    notes = [f"Note: {warning}" for warning in catalog.warnings]
    raise WorkflowError(Code.MISSING_WORKFLOW, "\n".join([f"No extension registers a function {name}. {hint}", *notes]))


def find_entry(name: str, catalog: Catalog) -> FunctionEntry | ScriptEntry:
    """Return the function of that name, or else the saved script."""
    is_function = any(each.name == name for each in catalog.functions)
    return (not is_function and ScriptEntry.find(name, catalog.scripts)) or find_function(name, catalog)


def resolve_name(client: Client, options: Namespace) -> FunctionEntry | ScriptEntry | None:
    """Resolve `run NAME`, or return None for a file. A function wins, so that a checkout's file cannot shadow it."""
    name = options.file
    graphs = (folder / ".fabro" / "workflows" / name for folder in Path(name).absolute().parents)
    is_file = options.alias is None and (Path(name).is_file() or any(map(os.path.isdir, graphs)))
    if is_file and "-" in name:
        return None
    try:
        catalog = client.call(GetCatalog(context=client.context(trusted=trust_flag(options.words, options.approve))))
        found = find_function(name, catalog) if is_file or options.alias else find_entry(name, catalog)
    except WorkflowError as error:
        if is_file and error.code in (Code.MISSING_WORKFLOW, Code.PI_UNAVAILABLE):
            return None
        raise
    if is_file:
        tell(f"{name} is a registered function. For the file of that name, write ./{name}")
    return found


def wants_help(options: Namespace) -> bool:
    return not {"-h", "--help"}.isdisjoint(before_dashes(options.words))


def print_help(function: FunctionEntry, options: Namespace) -> None:
    rows = {}
    for action in launcher_options(options.parser):
        term = " ".join([", ".join(action.option_strings), *([str(action.metavar)] if action.metavar else [])])
        rows[action.option_strings[0]] = term, str(action.help)
    rows["--input"] = rows["--input"][0], "the whole input as one JSON object, in place of the arguments"
    rows["--"] = "--", "what follows is the function's alone"
    print(_help_text(_command(function, options), function, rows))


def read_input(function: FunctionEntry, options: Namespace) -> dict[str, Json]:
    """Parse the words after the function's name into its input. Options of `run` among them update `options`."""
    signature, actions = Signature(function.input), launcher_options(options.parser)
    takes_value = {option: action.nargs is None for action in actions for option in action.option_strings}
    try:
        found = parse_words(options.words, signature, takes_value)
        options.parser.parse_args([options.file, *found.run_options], options)
        given = found.values if options.input is None else read_json("--input", options.input)
        if options.input is not None and found.values:
            raise UsageError("--input is the whole input, so it goes with no other argument")
        if not isinstance(given, dict):
            raise UsageError("--input must be a JSON object")
        return signature.complete(given)
    except UsageError as error:
        command = _command(function, options)
        tell(f"{usage(command, signature)}\n{command}: error: {error}")
        sys.exit(2)


def launch_function(client: Client, function: FunctionEntry, arguments: dict[str, Json], options: Namespace) -> None:
    """Start a run that calls the function with this input, and print its value or its ID."""
    request = Launch(
        name=function.name if options.name is None else options.name,
        description=function.description,
        script=f"{GENERATED_HEADER}\nreturn {function.name}(args);\n",
        args=arguments,
        **launch_parameters(options, client),
    )
    start_and_report(client, request)


def _command(function: FunctionEntry, options: Namespace) -> str:
    return options.alias or f"piewfctl run {function.name}"


def command_name(function: str, chosen: str | None) -> str:
    """Return the command's name for `export` or `bundle`: the chosen one, or the function's in kebab-case."""
    name = kebab_case(function.replace("$", "_")) if chosen is None else chosen
    if not re.fullmatch(r"\w[\w.+-]*", name):
        message = f"{name!r} cannot be a command's name. Give --name a word of letters, digits and hyphens."
        raise WorkflowError(Code.INVALID_METADATA, message)
    return name


def require_absent(path: Path, *, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise WorkflowError(Code.INVALID_REQUEST, f"{path} already exists. Add --force to replace it.")


def usage(command: str, signature: Signature) -> str:
    needed = [flag for flag in signature.flags.values() if flag.name in signature.required]
    words = [_placeholder(flag) if flag is signature.positional else _term(flag) for flag in needed]
    return printable(" ".join(["usage:", command, *words, "[options]"]))


def _help_text(command: str, function: FunctionEntry, run_options: Mapping[str, tuple[str, str]]) -> str:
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

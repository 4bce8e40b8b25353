"""Finds a registered function, and prints its help or runs it as a one-line script, as durable as any other run."""

import os
import sys
from argparse import Namespace
from difflib import get_close_matches
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.catalog import Catalog, FunctionEntry, ScriptEntry
from piewf_protocol.errors import GENERATED_HEADER, Code, WorkflowError
from piewf_protocol.methods import GetCatalog, Launch
from piewfctl.arguments import launcher_options
from piewfctl.client import Client
from piewfctl.foreground import start_and_report
from piewfctl.functions import flags
from piewfctl.functions.flags import Signature, UsageError
from piewfctl.parameters import launch_parameters, read_json
from piewfctl.text import tell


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
    """Find the registered function or saved script that `run NAME` means, or return None if NAME is a file to run.

    A function is chosen over a file of the same name, so that a file in a cloned repository cannot replace it.
    """
    name = options.file
    graphs = (folder / ".fabro" / "workflows" / name for folder in Path(name).absolute().parents)
    is_file = options.alias is None and (Path(name).is_file() or any(map(os.path.isdir, graphs)))
    if is_file and "-" in name:
        return None  # No function's name has a hyphen.
    try:
        catalog = client.call(
            GetCatalog(context=client.context(trusted=flags.trust_flag(options.words, options.approve)))
        )
        found = find_function(name, catalog) if is_file or options.alias else find_entry(name, catalog)
    except WorkflowError as error:
        if is_file and error.code in (Code.MISSING_WORKFLOW, Code.PI_UNAVAILABLE):
            return None
        raise
    if is_file:
        tell(f"{name} is a registered function. For the file of that name, write ./{name}")
    return found


def wants_help(options: Namespace) -> bool:
    return not {"-h", "--help"}.isdisjoint(flags.before_dashes(options.words))


def print_help(function: FunctionEntry, options: Namespace) -> None:
    rows = {}
    for action in launcher_options(options.parser):
        term = " ".join([", ".join(action.option_strings), *([str(action.metavar)] if action.metavar else [])])
        rows[action.option_strings[0]] = term, str(action.help)
    rows["--input"] = rows["--input"][0], "the whole input as one JSON object, in place of the arguments"
    rows["--"] = "--", "pass all later arguments to the function, not to `piewfctl run`"
    print(flags.help_text(_command(function, options), function, rows))


def read_input(function: FunctionEntry, options: Namespace) -> dict[str, Json]:
    """Parse the command-line arguments after the function's name, and return the function's input.

    Any options of `piewfctl run` among them are stored in `options`. A bad argument prints the usage and exits with 2.
    """
    signature, actions = Signature(function.input), launcher_options(options.parser)
    takes_value = {option: action.nargs is None for action in actions for option in action.option_strings}
    try:
        found = flags.parse_words(options.words, signature, takes_value)
        options.parser.parse_args([options.file, *found.run_options], options)
        given = found.values if options.input is None else read_json("--input", options.input)
        if options.input is not None and found.values:
            raise UsageError("--input is the whole input, so it cannot be combined with other arguments")
        if not isinstance(given, dict):
            raise UsageError("--input must be a JSON object")
        return signature.complete(given)
    except UsageError as error:
        command = _command(function, options)
        tell(f"{flags.usage(command, signature)}\n{command}: error: {error}")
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

"""Running a registered function. The run is that of a script which only calls it, and as durable as any."""

import os
import sys
from argparse import Namespace
from difflib import get_close_matches
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.catalog import Catalog, FunctionEntry, ScriptEntry
from piewf_protocol.errors import GENERATED, Code, WorkflowError
from piewf_protocol.methods import GetCatalog, Launch
from piewfctl.arguments import launcher_options
from piewfctl.client import Client
from piewfctl.foreground import set_going
from piewfctl.functions.flags import Signature, UsageError
from piewfctl.functions.help import function_help, usage
from piewfctl.functions.words import before_dashes, sort_words, trust_in
from piewfctl.parameters import launch_parameters, read_json
from piewfctl.text import tell


def function_named(name: str, catalog: Catalog) -> FunctionEntry:
    functions = {each.name: each for each in catalog.functions}
    if name in functions:
        return functions[name]
    near = get_close_matches(name, [*functions, *(each.name for each in catalog.scripts if each.name != name)], n=1)
    hint = f"Did you mean {near[0]}?" if near else "`piewfctl catalog` lists those that are registered."
    notes = [] if near else ["Nor is there such a file, or a saved script in .pi/workflows or .claude/workflows."]
    notes += [f"Note: {warning}" for warning in catalog.warnings]
    raise WorkflowError(Code.MISSING_WORKFLOW, "\n".join([f"No extension registers a function {name}. {hint}", *notes]))


def entry_named(name: str, catalog: Catalog) -> FunctionEntry | ScriptEntry:
    is_function = any(each.name == name for each in catalog.functions)
    return (not is_function and ScriptEntry.called(name, catalog.scripts)) or function_named(name, catalog)


def meant_by_name(client: Client, options: Namespace) -> FunctionEntry | ScriptEntry | None:
    """None for a file. A function comes first, or a file that a checkout happens to hold could take its place."""
    name = options.file
    graphs = (folder / ".fabro" / "workflows" / name for folder in Path(name).absolute().parents)
    is_file = options.alias is None and (Path(name).is_file() or any(map(os.path.isdir, graphs)))
    if is_file and "-" in name:
        return None
    try:
        catalog = client.call(GetCatalog(context=client.context(trusted=trust_in(options.words, options.approve))))
        found = function_named(name, catalog) if is_file or options.alias else entry_named(name, catalog)
    except WorkflowError as error:
        if is_file and error.code in (Code.MISSING_WORKFLOW, Code.PI_UNAVAILABLE):
            return None
        raise
    if is_file:
        tell(f"{name} is a registered function. For the file of that name, write ./{name}")
    return found


def run_function(client: Client, function: FunctionEntry, options: Namespace) -> None:
    if wants_help(options):
        print_help(function, options)
    else:
        call(client, function, read_input(function, options), options)


def wants_help(options: Namespace) -> bool:
    return not {"-h", "--help"}.isdisjoint(before_dashes(options.words))


def print_help(function: FunctionEntry, options: Namespace) -> None:
    rows = {}
    for action in launcher_options(options.parser):
        term = " ".join([", ".join(action.option_strings), *([str(action.metavar)] if action.metavar else [])])
        rows[action.option_strings[0]] = term, str(action.help)
    rows["--input"] = rows["--input"][0], "the whole input as one JSON object, in place of the arguments"
    rows["--"] = "--", "what follows is the function's alone"
    print(function_help(_command(function, options), function, rows))


def read_input(function: FunctionEntry, options: Namespace) -> dict[str, Json]:
    """The launcher's options that are among the function's words are added to `options`."""
    signature, actions = Signature(function.input), launcher_options(options.parser)
    launchers = {option: action.nargs is None for action in actions for option in action.option_strings}
    try:
        found = sort_words(options.words, signature, launchers)
        options.parser.parse_args([options.file, *found.launchers], options)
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


def call(client: Client, function: FunctionEntry, given: dict[str, Json], options: Namespace) -> None:
    request = Launch(
        name=function.name if options.name is None else options.name,
        description=function.description,
        script=f"{GENERATED}\nreturn {function.name}(args);\n",
        args=given,
        **launch_parameters(options, client),
    )
    set_going(client, request)


def _command(function: FunctionEntry, options: Namespace) -> str:
    return options.alias or f"piewfctl run {function.name}"

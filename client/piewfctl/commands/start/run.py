"""`run` and `wait`."""

import json
from argparse import Namespace
from pathlib import Path

from piewf_protocol.catalog import FunctionEntry, ScriptEntry
from piewf_protocol.methods import Launch
from piewfctl.client import Client
from piewfctl.foreground import conclude, set_going, watch
from piewfctl.parameters import launch_parameters, read_json, script_parameters
from piewfctl.text import print_json, tell


def run(options: Namespace) -> None:
    with Client() as client:
        if options.words is None:
            return _run_script(client, options)
        from piewfctl.functions.call import meant_by_name, run_function

        match meant_by_name(client, options):
            case FunctionEntry() as function:
                return run_function(client, function, options)
            case ScriptEntry() as script:
                return _run_saved(client, script, options)
        return _run_script(client, options.parser.parse_args([options.file, *options.words], options))


def _run_saved(client: Client, script: ScriptEntry, options: Namespace) -> None:
    """Words that are no options are its `args`, as one string, as after `/NAME` in Claude Code."""
    from piewfctl.functions.words import before_dashes

    ours = before_dashes(options.words)
    _, words = options.parser.parse_known_args([script.file, *ours], options)
    if unknown := [word for word in words if word.startswith("-")]:
        options.parser.error(f"unrecognized arguments: {unknown[0]}. A script takes --input JSON, or plain words")
    if words := [*words, *options.words[len(ours) + 1 :]]:
        if options.input is not None:
            options.parser.error("--input is the whole input, so it goes with no other argument")
        options.input = json.dumps(" ".join(words))
    tell(f"Script: {script.file}")
    _run_script(client, options)


def _run_script(client: Client, options: Namespace) -> None:
    file = options.file or options.script or ""
    request = Launch(
        name=options.name,
        default_name=_name_of(Path(file)),
        dialect=options.dialect,
        **script_parameters(file),
        args=read_json("--input", options.input),
        goal=options.goal,
        **launch_parameters(options, client),
    )
    set_going(client, request)


def _name_of(file: Path) -> str:
    """Every one of Fabro's workflows is a `workflow.toml` in a folder of its own."""
    is_generic = file.name in ("workflow.toml", "workflow.fabro")
    return (file.absolute().parent.name if is_generic else file.stem) or "workflow"


def wait(options: Namespace) -> None:
    with Client() as client:
        print_json(conclude(watch(client, options.run)))

"""The commands for registered functions."""

from argparse import ArgumentParser
from functools import partial

from piewfctl.arguments.grammar import Commands, add_json, add_trust


def declare(commands: Commands) -> None:
    catalog = commands.add(
        "catalog", "functions.catalog:catalog", "list the functions, saved scripts, model aliases and roles"
    )
    catalog.add_argument("function", metavar="NAME", nargs="?", help="a function to describe")
    add_trust(catalog)
    add_json(catalog)

    export = commands.add("export", "functions.catalog:export", "make a registered function a command of its own")
    _packaging(export, "PATH", "~/.local/bin/COMMAND")
    export.add_argument("--bundle", action="store_true", help="do as `piewfctl bundle` does, with its options")

    bundle = commands.add("bundle", "functions.bundle:bundle", "pack a registered function to run on another machine")
    _packaging(bundle, "FOLDER", "~/.local/share/pi-extensible-workflows/bundles/COMMAND")
    repeated = partial(bundle.add_argument_group("each may be repeated").add_argument, action="append", default=[])
    repeated("--role", metavar="NAME", help="carry this role")
    repeated("--alias", metavar="NAME", help="require this model alias, and carry its target as a default")
    repeated("--tool", metavar="NAME", help="require this tool of Pi's")
    repeated("--command", metavar="NAME", dest="commands", help="require this program on PATH")
    repeated("--environment", metavar="NAME", help="require this variable; its value is not carried")
    repeated("--extension", metavar="FILE", help="carry and load another Pi extension")
    repeated("--skill", metavar="PATH", help="carry a skill, for the agents")
    repeated("--resource", metavar="PATH", help="carry a file or a folder, in payload/resources")
    repeated("--dependency", metavar="FOLDER", help="carry a package, in payload/node_modules")

    bundled = commands.add("run-bundle", "functions.bundle:run_bundle", "do what a bundle's launcher does")
    bundled.add_argument("folder", metavar="FOLDER", help="the bundle; then `setup`, or its function's arguments")


def _packaging(parser: ArgumentParser, place: str, default: str) -> None:
    parser.add_argument("function", metavar="NAME", help="a registered function")
    parser.add_argument("--name", metavar="COMMAND", help="the command's name (default: NAME in kebab-case)")
    parser.add_argument("--output", metavar=place, help=f"where to write it (default: {default})")
    parser.add_argument("--force", action="store_true", help="replace what is there")
    add_trust(parser)

"""A stand-in for `herdr`: the four calls that piewfd makes, as Herdr's CLI reference has them, carried out in tmux."""

import json
import os
import subprocess
from argparse import ArgumentParser


def tmux(*arguments):
    command = ["tmux", "-S", os.environ["HERDR_SOCKET_PATH"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def new_shell(call, *creation):
    variables = [word for each in call.env for word in ("-e", each)]
    return {"pane_id": tmux(*creation, *[] if call.focus else ["-d"], "-PF", "#{pane_id}", *variables, "sh", "-i")}


def layout(call):
    width, height = map(int, tmux("display-message", "-pt", call.pane, "#{pane_width} #{pane_height}").split())
    return {"layout": {"panes": [{"pane_id": call.pane, "rect": {"width": width, "height": height}}]}}


def split(call):
    return {"pane": new_shell(call, "split-window", {"right": "-h", "down": "-v"}[call.direction], "-t", call.pane)}


def run(call):
    tmux("send-keys", "-lt", call.pane, f"{call.command}\r")


def create(call):
    return {"root_pane": new_shell(call, "new-window", "-c", call.cwd, "-n", call.label)}


def grammar():
    parser, creating = ArgumentParser(), ArgumentParser(add_help=False)
    creating.add_argument("--env", action="append", default=[])
    creating.add_argument("--focus", action="store_true")
    creating.add_argument("--no-focus", action="store_false", dest="focus")
    nouns = parser.add_subparsers(required=True)
    pane, workspace = (nouns.add_parser(noun).add_subparsers(required=True) for noun in ("pane", "workspace"))
    for verbs, verb, parents, arguments in [
        (pane, layout, [], ["--pane"]),
        (pane, split, [creating], ["pane", "--direction"]),
        (pane, run, [], ["pane", "command"]),
        (workspace, create, [creating], ["--cwd", "--label"]),
    ]:
        command = verbs.add_parser(verb.__name__, parents=parents, allow_abbrev=False)
        command.set_defaults(verb=verb)
        for name in arguments:
            command.add_argument(name)
    return parser


if __name__ == "__main__":
    call = grammar().parse_args()
    if result := call.verb(call):
        print(json.dumps({"result": result}))

"""The command line's grammar. A command names its function, whose module is imported only if it is chosen."""

import argparse
import re
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial

from piewf_protocol import __version__

_EPILOG = """\
RUN is a run's ID, or any prefix of it that no other run has.
A command starts the daemon if none is running. Exit status: 0 for success,
1 for a failure (stderr then has a line that starts with its code), 2 for bad usage.

environment:
  PIEWF_HOME     where runs are kept (default ~/.pi/workflows)
  PIEWF_SOCKET   the daemon's socket (default under $XDG_RUNTIME_DIR/piewf)
  PIEWF_PI       the Pi to run agents in (default `pi` on PATH, else the installed runtime)
"""

_RUN_EXAMPLES = """\
The value goes to stdout as one line of JSON, and progress to stderr. Ctrl-C stops the run;
closing the terminal does not, and `piewfctl wait RUN` picks it up again.

A bare word is the NAME of a registered function, whose arguments `piewfctl run NAME --help` lists.
If no function has that name, it is a file. ./NAME is always the file.

examples:
  piewfctl run review.js
  piewfctl run fix.js --input '{"issue": 81}' --concurrency 4
  piewfctl wait "$(piewfctl run fix.js --input @issue.json --background)"
  piewfctl run reviewLoop "Fix the flaky test" --max-iterations 3
"""

_DOCTOR = """\
No model is asked. The exit status is 1 if there is an error; a warning leaves it 0.

examples:
  piewfctl doctor
  piewfctl doctor --agent-options '{"role": "reviewer"}' --prompt "Review the last commit"
"""

_FUNCTION_NAME = re.compile(r"[A-Za-z_$][\w$-]*", re.ASCII)  # a hyphen may be a slip for camelCase

_BUDGET = """'{"costUsd": {"soft": 5, "hard": 6}}'"""

_RETRY = """\
What follows an edited or forced operation runs anew too, and a worktree is rolled back
to before it. PATH is an operation's path, the start of one up to a `/`, or a label.

examples:
  piewfctl retry 3f2a
  piewfctl retry 3f2a --script fix.js --plan
  piewfctl retry 3f2a --rerun review/api
"""

_FORK = """\
The fork goes on after NODE: that and all before it are reused, and the rest runs anew, in copies
of the worktrees as they were then. NODE is a graph's node, or a script's operation or scope, by its
path or its label. It means the last visit, and NODE@2 the second. SEQ is the last event to keep.

examples:
  piewfctl fork 3f2a --at plan
  piewfctl fork 3f2a --at test@2 --script edited.fabro
  piewfctl fork 3f2a --at 120 --background
"""

_DIFF = """\
NODE is named as for `piewfctl fork`; @NAME is a script's worktree.

examples:
  piewfctl diff 3f2a --stat
  piewfctl diff 3f2a fix@2
  piewfctl diff 3f2a | git apply
"""


class _Commands:
    def __init__(self, parser: ArgumentParser, *, required: bool = True) -> None:
        self._choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=required)

    def add(self, name: str, function: str | None, summary: str, epilog: str | None = None) -> ArgumentParser:
        parser: ArgumentParser = self._choices.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a later flag could change what a script's abbreviation means
        )
        parser.set_defaults(command=function, parser=parser)
        return parser

    def __getitem__(self, name: str) -> ArgumentParser:
        parser: ArgumentParser = self._choices.choices[name]
        return parser

    def add_for_run(self, name: str, function: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        parser = self.add(name, function, summary, epilog)
        parser.add_argument("run", metavar="RUN", help="a run's ID, or the start of it")
        return parser


def parse(words: list[str]) -> Namespace:
    """What follows a function's name has a grammar that only its schema knows, and is left in `words`."""
    parser, commands = _build()
    if words[:1] == ["export"] and "--bundle" in words:
        words = ["bundle", *(word for word in words[1:] if word != "--bundle")]
    end = _end_of_name(words, commands["run"])
    return parser.parse_args(words[:end], Namespace(words=None if end is None else words[end:]))


def launcher_options(run: ArgumentParser) -> list[Action]:
    """Those of `run` that may follow a function's name."""
    return [each for each in run._actions if each.option_strings and each.dest not in ("script", "alias", "goal")]


def _end_of_name(words: list[str], run: ArgumentParser) -> int | None:
    if words[:1] == ["run-bundle"]:
        return 2
    if words[:1] != ["run"]:
        return None
    valued = {option for action in run._actions if action.nargs is None for option in action.option_strings}
    for index, word in enumerate(words[1:], 1):
        if not word.startswith("-") and words[index - 1] not in valued:
            return index + 1 if _FUNCTION_NAME.fullmatch(word) else None
    return None


def _build() -> tuple[ArgumentParser, _Commands]:
    parser = ArgumentParser(
        description="Run multi-agent Pi workflows through the piewfd daemon.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"piewfctl {__version__}")
    commands = _Commands(parser)
    _add_launching(commands)
    _add_looking(commands)
    _add_controlling(commands)
    _add_functions(commands)
    _add_upkeep(commands)
    return parser, commands


def _add_launching(commands: _Commands) -> None:
    run = commands.add("run", "launch:run", "run a workflow or a function, and print its value", _RUN_EXAMPLES)
    _script(run, "FILE|NAME", "a script, a graph or its workflow.toml, - for stdin, or a name")
    run.add_argument("--input", metavar="JSON|@FILE", help="a script's `args`, a graph's inputs, or a function's input")
    run.add_argument("--goal", metavar="TEXT", help="a graph's goal, in place of its own")
    run.add_argument("--name", metavar="NAME", help="the run's name (default: the file's or the function's)")
    run.add_argument(
        "--concurrency", metavar="N", type=int, help="agents at once, 1 to 16 (default: the setting, or 8)"
    )
    run.add_argument("--budget", metavar="JSON", help=f"limits, such as {_BUDGET}")
    run.add_argument("--parent", metavar="RUN", help="an ended run whose worktrees this one goes on in")
    run.add_argument("--dry-run", action="store_true", help="simulate agents, commands and questions, and count them")
    run.add_argument(
        "--sandbox",
        metavar="KIND",
        choices=("local", "bubblewrap"),
        help="bubblewrap confines commands and agents to the workspace; local, the default, does not",
    )
    run.add_argument("--network", action=BooleanOptionalAction, help="whether they have the network, in bubblewrap")
    run.add_argument("--retro", action="store_true", help="have an agent look back on the run as it ends")
    _going(run)
    run.add_argument("--as", dest="alias", metavar="COMMAND", help="for a launcher of NAME: its name in --help")

    retry = commands.add_for_run("retry", "recover:retry", "run an ended run again, reusing what it completed", _RETRY)
    retry.add_argument("--script", metavar="FILE", help="an edited script")
    retry.add_argument("--rerun", metavar="PATH", action="append", default=[], help="run this anew; may be repeated")
    retry.add_argument("--plan", action="store_true", help="show what would be reused, and run nothing")
    retry.add_argument("--json", action="store_true", help="print the plan as JSON")
    _expecting(retry)

    fork = commands.add_for_run("fork", "recover:fork", "start a new run from a point in another", _FORK)
    fork.add_argument("--at", metavar="NODE|SEQ", required=True, help="the last node, operation or event to keep")
    fork.add_argument("--script", metavar="FILE", help="an edited script or graph")
    _going(fork)

    resume = commands.add_for_run("resume", "recover:resume", "go on with a paused, interrupted or exhausted run")
    resume.add_argument("--budget", metavar="JSON", help="limits to change; null removes one. A raise needs approval")
    _expecting(resume)

    check = commands.add("check", "launch:check", "find a workflow's mistakes without running it")
    _script(check, "FILE", "a script, a graph or its workflow.toml, or - for stdin")
    check.add_argument("--input", metavar="JSON|@FILE", help="a graph's inputs")
    check.add_argument("--goal", metavar="TEXT", help="a graph's goal, in place of its own")
    _trust(check)
    _json(check)

    commands.add_for_run("wait", "launch:wait", "follow a run and print its value", "Ctrl-C leaves the run going.")


def _add_looking(commands: _Commands) -> None:
    _json(commands.add_for_run("status", "look:status", "show a run's state, agents and cost"))

    listing = commands.add("list", "look:list_runs", "list the recent runs launched in or below this folder")
    listing.add_argument("--all", action="store_true", help="every run of every folder")
    _json(listing)

    _json(commands.add("providers", "governor:providers", "show each provider's state, and the machine's ceilings"))
    usage = commands.add("usage", "governor:usage", "show tokens and cost by day, project, model and run")
    usage.add_argument("--days", metavar="N", type=int, default=30, help="how many, up to today (default: 30)")
    usage.add_argument("--by", choices=("day", "project", "model", "run"), help="only that table, and all of it")
    _json(usage)

    graph = commands.add("graph", "draw:graph", "draw a graph, or a run coloured by state; needs Graphviz")
    graph.add_argument("subject", metavar="FILE|RUN", help="a graph, its workflow.toml or its name; or a run's ID")
    graph.add_argument("--output", "-o", metavar="FILE", help="an .svg, .png or .pdf; default: SVG on stdout")
    graph.add_argument("--input", metavar="JSON|@FILE", help="the inputs of the graph's templates")
    _trust(graph)

    diff = commands.add_for_run("diff", "diff:diff", "show what a run changed in its worktrees", _DIFF)
    diff.add_argument("node", metavar="NODE", nargs="?", help="only what this node, operation or scope changed")
    diff.add_argument("--stat", action="store_true", help="count the lines of each file instead")

    events = commands.add_for_run("events", "look:events", "print a run's events as JSON lines")
    events.add_argument("--follow", "-f", action="store_true", help="go on until the run is at rest")
    events.add_argument("--after", metavar="SEQ", type=int, default=0, help="skip the events up to this one")

    dump = commands.add_for_run("dump", "dump:dump", "write a run's prompts, output, diffs and checkpoints as files")
    dump.add_argument("--output", "-o", metavar="DIR", required=True, help="a new or empty folder")
    dump.add_argument("--at", metavar="SEQ", type=int, help="the run as it was after this event")

    inspect = commands.add("inspect", "inspect:inspect", "show this folder's runs and agents, by Pi session")
    inspect.add_argument("session", metavar="SESSION", nargs="?", help="a session's ID, the start of it, or `cli`")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--summary", action="store_true", help="print a line for each run")
    inspect.add_argument("--failed", action="store_true", help="only the runs that failed, a line for each")

    transcript = commands.add("transcript", "inspect:transcript", "print an agent's conversation as Markdown")
    transcript.add_argument("file", metavar="FILE", help="a Pi session file; `piewfctl inspect` names each agent's")


def _add_controlling(commands: _Commands) -> None:
    respond = commands.add_for_run("respond", "control:respond", "answer a checkpoint, a question or a budget proposal")
    subject = respond.add_mutually_exclusive_group(required=True)
    subject.add_argument("--name", help="of the checkpoint or question")
    subject.add_argument("--proposal", metavar="ID", help="of the budget proposal")
    answer = respond.add_mutually_exclusive_group(required=True)
    answer.add_argument("--approve", dest="approved", action="store_const", const=True)
    answer.add_argument("--reject", dest="approved", action="store_const", const=False)
    answer.add_argument("--text", help="the answer to a question")

    commands.add_for_run("pause", "control:pause", "let the work in flight finish, and start no more")
    commands.add_for_run("stop", "control:stop", "end a run and all its processes")

    agent = "its number in `piewfctl status`, its label or its path"
    steer = commands.add_for_run("steer", "control:steer", "give an agent text to read before its next turn")
    steer.add_argument("agent", metavar="AGENT", help=agent)
    steer.add_argument("text", metavar="TEXT")
    restart = commands.add_for_run("restart", "control:restart", "make a hung agent go on from its last finished turn")
    restart.add_argument("agent", metavar="AGENT", help=agent)

    attach = commands.add_for_run("attach", "attach:attach", "take an agent over in Pi, or look at a finished one")
    attach.add_argument("agent", metavar="AGENT", nargs="?", default="", help=f"{agent}, or the start of a label")
    attach.add_argument("--pane", action="store_true", help="do it in a new pane of tmux or Herdr")
    attach.add_argument("--linger", action="store_true", help="after a failure, wait for Enter")

    delete = commands.add_for_run("delete", "control:delete", "delete an ended run, with its worktrees and branches")
    delete.add_argument("--force", action="store_true", help="even if it holds work that exists nowhere else")


def _add_functions(commands: _Commands) -> None:
    catalog = commands.add("catalog", "catalog:catalog", "list the registered functions, model aliases and roles")
    catalog.add_argument("function", metavar="NAME", nargs="?", help="a function to describe")
    _trust(catalog)
    _json(catalog)

    export = commands.add("export", "catalog:export", "make a registered function a command of its own")
    _packaging(export, "PATH", "~/.local/bin/COMMAND")
    export.add_argument("--bundle", action="store_true", help="do as `piewfctl bundle` does, with its options")

    bundle = commands.add("bundle", "bundle:bundle", "pack a registered function to run on another machine")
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

    bundled = commands.add("run-bundle", "bundle:run_bundle", "do what a bundle's launcher does")
    bundled.add_argument("folder", metavar="FOLDER", help="the bundle; then `setup`, or its function's arguments")


def _add_upkeep(commands: _Commands) -> None:
    daemon = _Commands(commands.add("daemon", None, "start, stop or describe the daemon"))
    daemon.add("start", "upkeep:start_daemon", "start the daemon, unless it is running")
    daemon.add("stop", "upkeep:stop_daemon", "stop the daemon; its runs go on when it next starts")
    daemon.add("install", "upkeep:install_daemon", "run the daemon as a systemd user service, or upgrade that service")
    status = daemon.add("status", "upkeep:daemon_status", "show the daemon's pid, socket and version")
    status.add_argument("--no-start", action="store_true", help="fail rather than start a daemon")
    _json(status)

    pi = _Commands(commands.add("pi", None, "add the workflow tools to your Pi, or remove them"))
    pi.add(
        "install", "upkeep:install_in_pi", "add the extension, its skill and its prompts, in place of any other copy"
    )
    pi.add("uninstall", "upkeep:uninstall_from_pi", "remove them; runs and the daemon are left alone")

    runtime = _Commands(commands.add("runtime", None, "manage a private Pi, for a machine that has none"))
    runtime.add("install", "upkeep:install_runtime", "install the pinned Pi, and a Node for it if need be")
    runtime.add("path", "upkeep:runtime_path", "print the folder that holds its `pi` and `node`")

    examine = commands.add("doctor", "doctor:doctor", "check the machine, the settings and the extensions", _DOCTOR)
    examine.add_argument("--agent-options", metavar="JSON|@FILE", help="also show what such an agent would get")
    examine.add_argument("--prompt", metavar="TEXT", help="that agent's task")
    _trust(examine)
    _json(examine)
    doctor = _Commands(examine, required=False)
    cleanup = doctor.add("cleanup", "control:cleanup", "delete this folder's old runs; a dry run without --yes")
    cleanup.add_argument("--older-than-days", metavar="DAYS", type=int, default=90, help="default: 90")
    cleanup.add_argument("--yes", action="store_true", help="delete them")
    _json(cleanup)

    demo = commands.add("demo", "demo:demo", "watch agents fix three bugs in a scratch repository")
    demo.add_argument("--model", metavar="PROVIDER/MODEL:THINKING", help="a real model, in place of the scripted one")
    demo.add_argument("--keep", action="store_true", help="keep the scratch repository and the run")


def _script(parser: ArgumentParser, term: str, text: str) -> None:
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("file", metavar=term, nargs="?", help=text)
    script.add_argument("--script", metavar="FILE", help="the same as FILE")


def _packaging(parser: ArgumentParser, place: str, default: str) -> None:
    parser.add_argument("function", metavar="NAME", help="a registered function")
    parser.add_argument("--name", metavar="COMMAND", help="the command's name (default: NAME in kebab-case)")
    parser.add_argument("--output", metavar=place, help=f"where to write it (default: {default})")
    parser.add_argument("--force", action="store_true", help="replace what is there")
    _trust(parser)


def _going(parser: ArgumentParser) -> None:
    parser.add_argument("--background", action="store_true", help="print the run's ID and return")
    parser.add_argument("--auto-approve", action="store_true", help="approve every checkpoint, and a raised budget")
    _trust(parser)


def _expecting(parser: ArgumentParser) -> None:
    parser.add_argument("--expected-state", metavar="STATE", help="do nothing unless the run is in this state")
    _going(parser)


def _trust(parser: ArgumentParser) -> None:
    text = "use, or ignore, the project's own settings and extensions (default: as Pi has decided)"
    parser.add_argument("--approve", action=BooleanOptionalAction, help=text)


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")

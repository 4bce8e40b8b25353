"""Declares every command, with its options and its help."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from functools import partial

from piewf_protocol.base import QUEUE_NAME_PATTERN


class Commands:
    """The subcommands of a parser."""

    def __init__(self, parser: ArgumentParser, *, required: bool = True) -> None:
        self.summaries: dict[str, str] = {}
        self._subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=required)

    def add(self, name: str, handler: str | None, summary: str, epilog: str | None = None) -> ArgumentParser:
        """Add a command. `handler` is `module:function` under `piewfctl.commands`, or None if it has subcommands."""
        self.summaries[name] = summary
        parser: ArgumentParser = self._subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Otherwise a new flag could change what an abbreviation in a script means.
        )
        parser.set_defaults(command=handler, parser=parser)
        return parser

    def __getitem__(self, name: str) -> ArgumentParser:
        parser: ArgumentParser = self._subparsers.choices[name]
        return parser

    def add_for_run(self, name: str, handler: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        """Add a command whose first argument is a run's ID."""
        parser = self.add(name, handler, summary, epilog)
        parser.add_argument("run", metavar="RUN", help="a run's ID, or the start of it")
        return parser


def add_script(parser: ArgumentParser, term: str, text: str) -> None:
    """Add the workflow's file, which may be given as a positional argument or as `--script`."""
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("file", metavar=term, nargs="?", help=text)
    script.add_argument("--script", metavar="FILE", help="the same as FILE")


def add_start_options(parser: ArgumentParser) -> None:
    parser.add_argument("--background", action="store_true", help="print the run's ID and return")
    parser.add_argument("--auto-approve", action="store_true", help="approve every checkpoint, and a raised budget")
    add_trust(parser)


def add_trust(parser: ArgumentParser) -> None:
    """Add `--approve` and `--no-approve`, which decide whether the project is trusted."""
    text = "use, or ignore, the project's own settings and extensions (default: as Pi has decided)"
    parser.add_argument("--approve", action=BooleanOptionalAction, help=text)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def queue_name(name: str) -> str:
    if not re.fullmatch(QUEUE_NAME_PATTERN, name):
        raise ArgumentTypeError("a queue's name has letters, digits and `_.-`, and starts with a letter or a digit")
    return name


def positive_int(digits: str) -> int:
    if not digits.isdecimal() or int(digits) < 1:
        raise ArgumentTypeError("it must be a whole number, 1 or more")
    return int(digits)


_RUN_EXAMPLES = """\
The value goes to stdout as one line of JSON, and progress to stderr. Ctrl-C stops the run;
closing the terminal does not, and `piewfctl wait RUN` picks it up again.

A bare word is the NAME of a registered function, whose arguments `piewfctl run NAME --help` lists.
If no function has that name, it is a file, or else a script in .pi/workflows or .claude/workflows,
which takes the words after it as its `args`. ./NAME is always the file.

examples:
  piewfctl run review.js
  piewfctl run fix.js --input '{"issue": 81}' --concurrency 4
  piewfctl wait "$(piewfctl run fix.js --input @issue.json --background)"
  piewfctl run reviewLoop "Fix the flaky test" --max-iterations 3
"""

_BUDGET = """'{"costUsd": {"soft": 5, "hard": 6}}'"""

_RETRY = """\
What depends on an edited or forced operation runs anew too, and their files in a worktree
are rolled back. PATH is an operation's path, the start of one up to a `/`, or a label.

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

_LAND = """\
Each worktree is put on the target's present tip as one commit, and lands if the check passes there.
One that conflicts or fails is reported, and the rest go on. The exit status is 0 only if all landed.

examples:
  piewfctl land 3f2a --check 'make test'
  piewfctl land 3f2a @parser @docs --resolve
  piewfctl land 3f2a --pr
"""

_UI = """\
The page is served on 127.0.0.1 until --stop or a reboot. The address that is
printed lets one browser in, within ten minutes; run this again for another.
A run that the page resumes or retries gets this shell's environment.
"""

_DIFF = """\
NODE is named as for `piewfctl fork`; @NAME is a script's worktree.

examples:
  piewfctl diff 3f2a --stat
  piewfctl diff 3f2a fix@2
  piewfctl diff 3f2a | git apply
"""

_WATCH = """\
q or Ctrl-C leaves, and the runs go on. With RUN, it leaves by itself when that run is inactive.
In a pipe, RUN is followed in plain lines, and all runs are shown once.
"""

_LOGS = """\
OPERATION is the start of a command or of its label; its number or path; or a scope around it.
If there are several, each line comes after its command's title.

examples:
  piewfctl logs 3f2a
  piewfctl logs 3f2a 'npm test' lint
"""


def declare_start(commands: Commands) -> None:
    run = commands.add("run", "start:run", "run a workflow or a function, and print its value", _RUN_EXAMPLES)
    add_script(run, "FILE|NAME", "a script, a graph or its workflow.toml, - for stdin, or a name")
    run.add_argument("--input", metavar="JSON|@FILE", help="a script's `args`, a graph's inputs, or a function's input")
    run.add_argument("--goal", metavar="TEXT", help="a graph's goal, in place of its own")
    run.add_argument("--name", metavar="NAME", help="the run's name (default: that of its `meta`, file or function)")
    run.add_argument(
        "--concurrency", metavar="N", type=int, help="agents at once, 1 to 16 (default: the setting, or 8)"
    )
    run.add_argument("--budget", metavar="JSON", help=f"limits, such as {_BUDGET}")
    run.add_argument("--parent", metavar="RUN", help="an ended run whose worktrees this one uses")
    run.add_argument("--dry-run", action="store_true", help="simulate agents, commands and questions, and count them")
    run.add_argument(
        "--sandbox",
        metavar="KIND",
        choices=("local", "bubblewrap"),
        help="bubblewrap confines commands and agents to the workspace; local, the default, does not",
    )
    run.add_argument("--network", action=BooleanOptionalAction, help="whether they have the network, in bubblewrap")
    run.add_argument("--retro", action="store_true", help="have an agent look back on the run as it ends")
    _add_dialect(run)
    run.add_argument(
        "--on", metavar="QUEUE", type=queue_name, help="run its agents and commands on that queue's workers"
    )
    add_start_options(run)
    run.add_argument("--as", dest="alias", metavar="COMMAND", help="for a launcher of NAME: its name in --help")

    retry = commands.add_for_run("retry", "start:retry", "run an ended run again, reusing what it completed", _RETRY)
    retry.add_argument("--script", metavar="FILE", help="an edited script")
    retry.add_argument("--rerun", metavar="PATH", action="append", default=[], help="run this anew; may be repeated")
    retry.add_argument("--plan", action="store_true", help="show what would be reused, and run nothing")
    retry.add_argument("--json", action="store_true", help="with --plan: print it as JSON")
    _add_continue_options(retry)

    fork = commands.add_for_run("fork", "start:fork", "start a new run from a point in another", _FORK)
    fork.add_argument("--at", metavar="NODE|SEQ", required=True, help="the last node, operation or event to keep")
    fork.add_argument("--script", metavar="FILE", help="an edited script or graph")
    add_start_options(fork)

    resume = commands.add_for_run("resume", "start:resume", "go on with a paused, interrupted or exhausted run")
    resume.add_argument("--budget", metavar="JSON", help="limits to change; null removes one. A raise needs approval")
    _add_continue_options(resume)

    land = commands.add_for_run("land", "start:land", "check a run's worktrees, and put them on your branch", _LAND)
    _add_worktrees(land, "only these, in this order")
    land.add_argument("--onto", metavar="BRANCH", help="the target (default: the branch of the launch)")
    land.add_argument("--check", metavar="COMMAND", help="must pass on each commit (default: the `landCheck` setting)")
    land.add_argument("--resolve", action="store_true", help="have an agent mend a conflict or a failing check")
    land.add_argument("--budget", metavar="JSON", help="limits for --resolve (default: $2 for each worktree)")
    commits = land.add_mutually_exclusive_group()
    commits.add_argument("--keep-commits", action="store_true", help="land each step as a commit")
    commits.add_argument("--message", "-m", metavar="TEXT", help="the commit's message")
    land.add_argument("--pr", action="store_true", help="open a pull request for each instead, with `gh` or `glab`")
    land.add_argument("--always", action="store_true", help="with --pr: let this project's graphs open their own")
    land.add_argument("--background", action="store_true", help="print the landing's ID and return")
    add_trust(land)
    land.set_defaults(auto_approve=False)

    check = commands.add("check", "start:check", "find a workflow's mistakes without running it")
    add_script(check, "FILE", "a script, a graph or its workflow.toml, or - for stdin")
    check.add_argument("--input", metavar="JSON|@FILE", help="a graph's inputs")
    check.add_argument("--goal", metavar="TEXT", help="a graph's goal, in place of its own")
    _add_dialect(check)
    add_trust(check)
    add_json(check)

    commands.add_for_run("wait", "start:wait", "follow a run and print its value", "Ctrl-C leaves the run going.")


def _add_dialect(parser: ArgumentParser) -> None:
    text = "read a script as pi's or as claude's (default: its `meta`, its forms and its folder tell)"
    parser.add_argument("--dialect", metavar="NAME", choices=("pi", "claude"), help=text)


def _add_continue_options(parser: ArgumentParser) -> None:
    parser.add_argument("--expected-state", metavar="STATE", help="do nothing unless the run is in this state")
    add_start_options(parser)


def declare_control(commands: Commands) -> None:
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

    attach = commands.add_for_run("attach", "control:attach", "take an agent over in Pi, or look at a finished one")
    attach.add_argument("agent", metavar="AGENT", nargs="?", default="", help=f"{agent}, or the start of a label")
    attach.add_argument("--pane", action="store_true", help="do it in a new pane of tmux or Herdr")
    attach.add_argument("--linger", action="store_true", help="after a failure, wait for Enter")

    drop = commands.add_for_run("drop", "control:drop", "remove an ended run's worktrees and branches; keep its log")
    _add_worktrees(drop, "the worktrees to drop (default: all)")
    drop.add_argument("--force", action="store_true", help="even if one holds work that the log lacks")

    delete = commands.add_for_run("delete", "control:delete", "delete an ended run, with its worktrees and branches")
    delete.add_argument("--force", action="store_true", help="even if it holds work that exists nowhere else")


def worktree_name(word: str) -> str:
    return word.removeprefix("@")


def _add_worktrees(command: ArgumentParser, help: str) -> None:
    """Take worktrees' names, with or without the `@`."""
    command.add_argument("worktrees", metavar="@NAME", nargs="*", default=[], type=worktree_name, help=help)


def declare_browser(commands: Commands) -> None:
    ui = commands.add("ui", "output:ui", "follow and control runs in a browser", _UI)
    either = ui.add_mutually_exclusive_group()
    either.add_argument("run", metavar="RUN", nargs="?", help="the run to show first")
    either.add_argument("--stop", action="store_true", help="turn the page off, and revoke its token")
    ui.add_argument("--port", metavar="N", type=int, help="0 is any free one (default: the setting, else 7432)")
    ui.add_argument("--no-open", action="store_true", help="only print the address")

    report = commands.add_for_run("report", "output:report", "write a run's page as one HTML file")
    report.add_argument("--output", "-o", metavar="FILE.html", required=True, help="it is replaced if it exists")


def declare_read(commands: Commands) -> None:
    add_json(commands.add_for_run("status", "status:status", "show a run's state, agents and cost"))

    listing = commands.add("list", "status:list_runs", "list the recent runs launched in or below this folder")
    listing.add_argument("--all", action="store_true", help="every run of every folder")
    add_json(listing)

    watch = commands.add("watch", "watch:watch", "show a run's live tree, or all runs and what they need", _WATCH)
    watch.add_argument("run", metavar="RUN", nargs="?", help="a run's ID, or the start of it")
    watch.add_argument("--once", action="store_true", help="print one snapshot, however tall, and return")

    add_json(
        commands.add_for_run("why", "status:why", "say what a run waits on or why it failed, and what to type next")
    )

    logs = commands.add_for_run("logs", "output:logs", "print and follow the output of a run's commands", _LOGS)
    logs.add_argument("commands", metavar="OPERATION", nargs="*", default=[], help="only these (default: all)")
    logs.add_argument("--follow", "-f", action="store_true", default=True, help="go on until they end (the default)")
    logs.add_argument("--no-follow", dest="follow", action="store_false", help="print what there is, and return")

    add_json(commands.add("providers", "machine:providers", "show each provider's state, and the machine's ceilings"))
    usage = commands.add("usage", "machine:usage", "show tokens and cost by day, project, model and run")
    usage.add_argument("--days", metavar="N", type=int, default=30, help="how many, up to today (default: 30)")
    usage.add_argument("--by", choices=("day", "project", "model", "run"), help="only that table, and all of it")
    add_json(usage)

    graph = commands.add("graph", "output:graph", "draw a graph, or a run coloured by state; needs Graphviz")
    graph.add_argument("subject", metavar="FILE|RUN", help="a graph, its workflow.toml or its name; or a run's ID")
    graph.add_argument("--output", "-o", metavar="FILE", help="an .svg, .png or .pdf; default: SVG on stdout")
    graph.add_argument("--input", metavar="JSON|@FILE", help="the inputs of the graph's templates")
    add_trust(graph)

    diff = commands.add_for_run("diff", "output:diff", "show what a run changed in its worktrees", _DIFF)
    diff.add_argument("node", metavar="NODE", nargs="?", help="only what this node, operation or scope changed")
    diff.add_argument("--stat", action="store_true", help="count the lines of each file instead")

    events = commands.add_for_run("events", "output:events", "print a run's events as JSON lines")
    events.add_argument("--follow", "-f", action="store_true", help="go on until the run is inactive")
    events.add_argument("--after", metavar="SEQ", type=int, default=0, help="skip the events up to this one")

    dump = commands.add_for_run("dump", "output:dump", "write a run's prompts, output, diffs and checkpoints as files")
    dump.add_argument("--output", "-o", metavar="DIR", required=True, help="a new or empty folder")
    dump.add_argument("--at", metavar="SEQ", type=int, help="the run as it was after this event")

    inspect = commands.add("inspect", "status:inspect", "show this folder's runs and agents, by Pi session")
    inspect.add_argument("session", metavar="SESSION", nargs="?", help="a session's ID, the start of it, or `cli`")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--summary", action="store_true", help="print a line for each run")
    inspect.add_argument("--failed", action="store_true", help="only the runs that failed, a line for each")

    transcript = commands.add("transcript", "output:transcript", "print an agent's conversation as Markdown")
    transcript.add_argument("subject", metavar="RUN|FILE", help="a run's ID, or any Pi session file")
    agent = "its number in `piewfctl status`, its label or its path; optional if the run has one agent"
    transcript.add_argument("agent", metavar="AGENT", nargs="?", default="", help=agent)


_DOCTOR = """\
No model is asked. The exit status is 1 if there is an error; a warning leaves it 0.

examples:
  piewfctl doctor
  piewfctl doctor --agent-options '{"role": "reviewer"}' --prompt "Review the last commit"
"""

_COMPLETION = """\
examples:
  eval "$(piewfctl completion bash)"   # in ~/.bashrc
  eval "$(piewfctl completion zsh)"    # in ~/.zshrc, after compinit
  piewfctl completion fish > ~/.config/fish/completions/piewfctl.fish
"""

_WORKER = """\
It uses this machine's Pi, credentials and environment, and runs whatever is put on its queue.
TLS, API keys and the namespace come from Temporal's own TEMPORAL_* variables and temporal.toml.
SIGTERM or Ctrl-C hands its work back, for another worker to go on with.

examples:
  piewfctl worker --address temporal.internal:7233 --queue builders --concurrency 4
"""


def declare_machine(commands: Commands) -> None:
    daemon = Commands(commands.add("daemon", None, "start, stop or describe the daemon"))
    daemon.add("start", "machine:start_daemon", "start the daemon, unless it is running")
    daemon.add("stop", "machine:stop_daemon", "stop the daemon; its runs go on when it next starts")
    daemon.add("install", "machine:install_daemon", "run the daemon as a systemd user service, or upgrade that service")
    status = daemon.add("status", "machine:daemon_status", "show the daemon's pid, socket and version")
    status.add_argument("--no-start", action="store_true", help="fail rather than start a daemon")
    add_json(status)

    worker = commands.add("worker", "machine:worker", "run agents and commands for daemons on other machines", _WORKER)
    worker.add_argument("--address", metavar="HOST:PORT", help="Temporal's (default: `[cluster] address`)")
    worker.add_argument("--queue", metavar="QUEUE", type=queue_name, required=True, help="what runs name with `--on`")
    worker.add_argument(
        "--concurrency", metavar="N", type=positive_int, help="operations at once (default: `max_agents`)"
    )
    worker.add_argument("--install", action="store_true", help="write its systemd unit, rather than run it here")

    pi = Commands(commands.add("pi", None, "add the workflow tools to your Pi, or remove them"))
    pi.add("install", "machine:add_to_pi", "add the extension, its skill and its prompts, in place of any other copy")
    pi.add("uninstall", "machine:remove_from_pi", "remove them; runs and the daemon are left alone")

    runtime = Commands(commands.add("runtime", None, "manage a private Pi, for a machine that has none"))
    runtime.add("install", "machine:install_runtime", "install the pinned Pi, and a Node for it if need be")
    runtime.add("path", "machine:runtime_path", "print the folder that holds its `pi` and `node`")

    doctor_parser = commands.add(
        "doctor", "doctor:doctor", "check the machine, the settings and the extensions", _DOCTOR
    )
    doctor_parser.add_argument("--agent-options", metavar="JSON|@FILE", help="also show what such an agent would get")
    doctor_parser.add_argument("--prompt", metavar="TEXT", help="that agent's task")
    add_trust(doctor_parser)
    add_json(doctor_parser)
    doctor = Commands(doctor_parser, required=False)
    cleanup = doctor.add("cleanup", "doctor:cleanup", "delete this folder's old runs; a dry run without --yes")
    cleanup.add_argument("--older-than-days", metavar="DAYS", type=int, default=90, help="default: 90")
    cleanup.add_argument("--yes", action="store_true", help="delete them")
    add_json(cleanup)

    completion = commands.add("completion", "completion:completion", "print a shell's completion script", _COMPLETION)
    wanted = completion.add_mutually_exclusive_group(required=True)
    wanted.add_argument("shell", nargs="?", choices=("bash", "zsh", "fish"))
    wanted.add_argument("--runs", action="store_true", help="print the run IDs to offer; it starts no daemon")

    demo = commands.add("demo", "demo:demo", "watch agents fix three bugs in a scratch repository")
    demo.add_argument("--model", metavar="PROVIDER/MODEL:THINKING", help="a real model, in place of the scripted one")
    demo.add_argument("--keep", action="store_true", help="keep the scratch repository and the run")


def declare_functions(commands: Commands) -> None:
    catalog = commands.add("catalog", "functions:catalog", "list the functions, saved scripts, model aliases and roles")
    catalog.add_argument("function", metavar="NAME", nargs="?", help="a function to describe")
    add_trust(catalog)
    add_json(catalog)

    export = commands.add("export", "functions:export", "make a registered function a command of its own")
    _add_packaging_options(export, "PATH", "~/.local/bin/COMMAND")
    export.add_argument("--bundle", action="store_true", help="do as `piewfctl bundle` does, with its options")

    bundle = commands.add("bundle", "functions:bundle", "pack a registered function to run on another machine")
    _add_packaging_options(bundle, "FOLDER", "~/.local/share/pi-extensible-workflows/bundles/COMMAND")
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

    bundled = commands.add("run-bundle", "functions:run_bundle", "do what a bundle's launcher does")
    bundled.add_argument("folder", metavar="FOLDER", help="the bundle; then `setup`, or its function's arguments")


def _add_packaging_options(parser: ArgumentParser, metavar: str, default: str) -> None:
    parser.add_argument("function", metavar="NAME", help="a registered function")
    parser.add_argument("--name", metavar="COMMAND", help="the command's name (default: NAME in kebab-case)")
    parser.add_argument("--output", metavar=metavar, help=f"where to write it (default: {default})")
    parser.add_argument("--force", action="store_true", help="replace what is there")
    add_trust(parser)

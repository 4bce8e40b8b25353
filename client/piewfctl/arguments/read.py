"""Declares the commands that read runs."""

from piewfctl.arguments.grammar import Commands, add_json, add_trust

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


def declare(commands: Commands) -> None:
    add_json(commands.add_for_run("status", "read.status:status", "show a run's state, agents and cost"))

    listing = commands.add("list", "read.runs:list_runs", "list the recent runs launched in or below this folder")
    listing.add_argument("--all", action="store_true", help="every run of every folder")
    add_json(listing)

    watch = commands.add("watch", "read.watch:watch", "show a run's live tree, or all runs and what they need", _WATCH)
    watch.add_argument("run", metavar="RUN", nargs="?", help="a run's ID, or the start of it")
    watch.add_argument("--once", action="store_true", help="print one snapshot, however tall, and return")

    add_json(
        commands.add_for_run("why", "read.why:why", "say what a run waits on or why it failed, and what to type next")
    )

    logs = commands.add_for_run("logs", "read.logs:logs", "print and follow the output of a run's commands", _LOGS)
    logs.add_argument("commands", metavar="OPERATION", nargs="*", default=[], help="only these (default: all)")
    logs.add_argument("--follow", "-f", action="store_true", default=True, help="go on until they end (the default)")
    logs.add_argument("--no-follow", dest="follow", action="store_false", help="print what there is, and return")

    add_json(
        commands.add("providers", "read.governor:providers", "show each provider's state, and the machine's ceilings")
    )
    usage = commands.add("usage", "read.governor:usage", "show tokens and cost by day, project, model and run")
    usage.add_argument("--days", metavar="N", type=int, default=30, help="how many, up to today (default: 30)")
    usage.add_argument("--by", choices=("day", "project", "model", "run"), help="only that table, and all of it")
    add_json(usage)

    graph = commands.add("graph", "read.graph:graph", "draw a graph, or a run coloured by state; needs Graphviz")
    graph.add_argument("subject", metavar="FILE|RUN", help="a graph, its workflow.toml or its name; or a run's ID")
    graph.add_argument("--output", "-o", metavar="FILE", help="an .svg, .png or .pdf; default: SVG on stdout")
    graph.add_argument("--input", metavar="JSON|@FILE", help="the inputs of the graph's templates")
    add_trust(graph)

    diff = commands.add_for_run("diff", "read.diff:diff", "show what a run changed in its worktrees", _DIFF)
    diff.add_argument("node", metavar="NODE", nargs="?", help="only what this node, operation or scope changed")
    diff.add_argument("--stat", action="store_true", help="count the lines of each file instead")

    events = commands.add_for_run("events", "read.events:events", "print a run's events as JSON lines")
    events.add_argument("--follow", "-f", action="store_true", help="go on until the run is inactive")
    events.add_argument("--after", metavar="SEQ", type=int, default=0, help="skip the events up to this one")

    dump = commands.add_for_run(
        "dump", "read.dump:dump", "write a run's prompts, output, diffs and checkpoints as files"
    )
    dump.add_argument("--output", "-o", metavar="DIR", required=True, help="a new or empty folder")
    dump.add_argument("--at", metavar="SEQ", type=int, help="the run as it was after this event")

    inspect = commands.add("inspect", "read.inspect:inspect", "show this folder's runs and agents, by Pi session")
    inspect.add_argument("session", metavar="SESSION", nargs="?", help="a session's ID, the start of it, or `cli`")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--summary", action="store_true", help="print a line for each run")
    inspect.add_argument("--failed", action="store_true", help="only the runs that failed, a line for each")

    transcript = commands.add("transcript", "read.transcript:transcript", "print an agent's conversation as Markdown")
    transcript.add_argument("subject", metavar="RUN|FILE", help="a run's ID, or any Pi session file")
    agent = "its number in `piewfctl status`, its label or its path; optional if the run has one agent"
    transcript.add_argument("agent", metavar="AGENT", nargs="?", default="", help=agent)

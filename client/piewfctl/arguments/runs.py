"""Declares the commands that start runs, read them, act on them, and show them in a browser."""

from argparse import ArgumentParser, BooleanOptionalAction

from piewfctl.arguments.grammar import Commands, add_json, add_script, add_start_options, add_trust, queue_name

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

    attach = commands.add_for_run("attach", "attach:attach", "take an agent over in Pi, or look at a finished one")
    attach.add_argument("agent", metavar="AGENT", nargs="?", default="", help=f"{agent}, or the start of a label")
    attach.add_argument("--pane", action="store_true", help="do it in a new pane of tmux or Herdr")
    attach.add_argument("--linger", action="store_true", help="after a failure, wait for Enter")

    delete = commands.add_for_run("delete", "control:delete", "delete an ended run, with its worktrees and branches")
    delete.add_argument("--force", action="store_true", help="even if it holds work that exists nowhere else")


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

"""Declares the commands that manage this machine's installation, and those that package registered functions."""

from argparse import ArgumentParser
from functools import partial

from piewfctl.arguments.grammar import Commands, add_json, add_trust, positive_int, queue_name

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

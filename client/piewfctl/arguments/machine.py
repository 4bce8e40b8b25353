"""The commands that look after the installation."""

from piewfctl.arguments.grammar import Commands, add_json, add_trust, count, queue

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


def declare(commands: Commands) -> None:
    daemon = Commands(commands.add("daemon", None, "start, stop or describe the daemon"))
    daemon.add("start", "machine.daemon:start_daemon", "start the daemon, unless it is running")
    daemon.add("stop", "machine.daemon:stop_daemon", "stop the daemon; its runs go on when it next starts")
    daemon.add(
        "install", "machine.daemon:install_daemon", "run the daemon as a systemd user service, or upgrade that service"
    )
    status = daemon.add("status", "machine.daemon:daemon_status", "show the daemon's pid, socket and version")
    status.add_argument("--no-start", action="store_true", help="fail rather than start a daemon")
    add_json(status)

    worker = commands.add(
        "worker", "machine.worker:work", "run agents and commands for daemons on other machines", _WORKER
    )
    worker.add_argument("--address", metavar="HOST:PORT", help="Temporal's (default: `[cluster] address`)")
    worker.add_argument("--queue", metavar="QUEUE", type=queue, required=True, help="what runs name with `--on`")
    worker.add_argument("--concurrency", metavar="N", type=count, help="operations at once (default: `max_agents`)")
    worker.add_argument("--install", action="store_true", help="write its systemd unit, rather than run it here")

    pi = Commands(commands.add("pi", None, "add the workflow tools to your Pi, or remove them"))
    pi.add(
        "install",
        "machine.install:install_in_pi",
        "add the extension, its skill and its prompts, in place of any other copy",
    )
    pi.add("uninstall", "machine.install:uninstall_from_pi", "remove them; runs and the daemon are left alone")

    runtime = Commands(commands.add("runtime", None, "manage a private Pi, for a machine that has none"))
    runtime.add("install", "machine.install:install_runtime", "install the pinned Pi, and a Node for it if need be")
    runtime.add("path", "machine.install:runtime_path", "print the folder that holds its `pi` and `node`")

    examine = commands.add(
        "doctor", "machine.doctor:doctor", "check the machine, the settings and the extensions", _DOCTOR
    )
    examine.add_argument("--agent-options", metavar="JSON|@FILE", help="also show what such an agent would get")
    examine.add_argument("--prompt", metavar="TEXT", help="that agent's task")
    add_trust(examine)
    add_json(examine)
    doctor = Commands(examine, required=False)
    cleanup = doctor.add("cleanup", "machine.cleanup:cleanup", "delete this folder's old runs; a dry run without --yes")
    cleanup.add_argument("--older-than-days", metavar="DAYS", type=int, default=90, help="default: 90")
    cleanup.add_argument("--yes", action="store_true", help="delete them")
    add_json(cleanup)

    completion = commands.add(
        "completion", "machine.completion:completion", "print a shell's completion script", _COMPLETION
    )
    wanted = completion.add_mutually_exclusive_group(required=True)
    wanted.add_argument("shell", nargs="?", choices=("bash", "zsh", "fish"))
    wanted.add_argument("--runs", action="store_true", help="print the run IDs to offer; it starts no daemon")

    demo = commands.add("demo", "machine.demo:demo", "watch agents fix three bugs in a scratch repository")
    demo.add_argument("--model", metavar="PROVIDER/MODEL:THINKING", help="a real model, in place of the scripted one")
    demo.add_argument("--keep", action="store_true", help="keep the scratch repository and the run")

"""The `attach` command, which opens an agent's session in an interactive Pi."""

import os
import signal
import subprocess
import sys
import tempfile
import termios
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.jsonrpc import Incoming
from piewf_protocol.methods import Attach, AttachInPane
from piewf_protocol.terminal import Attached, Copy, Open, Waiting
from piewfctl.client import Client
from piewfctl.text import tell

# Ends synchronised output, key modes, the alternate screen, and mouse, focus and paste reports. Shows the cursor.
_RESET = "\x1b[?2026l\x1b[<u\x1b[>4;0m\x1b[?1049l\x1b[?1000;1002;1003;1004;1006;2004l\x1b[?7;25h\x1b[0m"


def attach(client: Client, options: Namespace) -> int:
    """Take over an agent, or open a copy of a finished one, in this terminal or in a new pane."""
    try:
        if options.pane:
            print(client.call(AttachInPane(run_id=options.run, agent=options.agent, context=client.context())).id)
        else:
            _attach_here(client, Attach(run_id=options.run, agent=options.agent, context=client.context()))
    except WorkflowError as error:
        if not options.linger:
            raise
        tell(f"{error}\nPress Enter to close.")
        sys.stdin.readline()
        return 1
    return 0


def _attach_here(client: Client, request: Attach) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise WorkflowError(Code.INVALID_REQUEST, "Pi needs a terminal. Run this in one, or add --pane.")

    def on_notification(notification: Incoming) -> None:
        nonlocal request
        if notification.method == Waiting.method:
            waiting = msgspec.json.decode(notification.params, type=Waiting)
            request = msgspec.structs.replace(request, agent=waiting.agent)  # A label may be ambiguous after a restart.
            tell(f"{_waiting_message(waiting)} Ctrl-C gives up.")
        elif notification.method == Open.method:
            _run_pi(msgspec.json.decode(notification.params, type=Open), "The run takes the agent back.")

    outcome = client.converse(lambda: request, on_notification)
    if outcome.copy:
        _open_copy(outcome.copy)
    else:
        tell(_release_message(outcome))


def _waiting_message(waiting: Waiting) -> str:
    if not waiting.children:
        return f"Waiting for {waiting.title!r} to {'start' if waiting.queued else 'finish its turn'}."
    children = f"{'child' if len(waiting.children) == 1 else 'children'} {', '.join(map(repr, waiting.children))}"
    return f"Waiting for {waiting.title!r}, whose turn waits for its {children}."


def _release_message(outcome: Attached) -> str:
    """Say what became of the agent after the user left it, or raise its error."""
    name, run = repr(outcome.title), outcome.agent[:8]
    if outcome.error:
        raise WorkflowError(outcome.error.code, f"{outcome.error.message}\nThe run has taken {name} back.")
    match outcome.released:
        case "answered":
            return f"The run has the result of {name}."
        case "deferred":
            return f"The run has taken {name} back, to wait for its provider. See: piewfctl status {run}"
        case "budget":
            raise WorkflowError(Code.BUDGET_EXHAUSTED, f"The budget has stopped {name}. See: piewfctl status {run}")
        case None:
            return f"{name} has ended, and what was said here is in its transcript. See: piewfctl status {run}"
        case _:
            return f"The run has taken {name} back."


def _open_copy(copy: Copy) -> None:
    """Open Pi on a temporary copy of the transcript, so that the run is not changed."""
    with tempfile.TemporaryDirectory(prefix="piewf-copy-") as folder:
        session, prompt = Path(folder, "session.jsonl"), Path(folder, "SYSTEM.md")
        session.write_bytes(Path(copy.transcript).read_bytes()[: copy.length])
        flags = ["--session", str(session), "--session-dir", folder]
        if copy.system_prompt:
            prompt.write_text(copy.system_prompt, encoding="utf-8")
            flags += ["--system-prompt", str(prompt)]
        _run_pi(msgspec.structs.replace(copy.pi, command=[*copy.pi.command, *flags]), "The run is as it was.")


def _run_pi(pi: Open, consequence: str) -> None:
    """Run Pi in this terminal. If it fails, raise an error that ends with `consequence`."""
    modes = termios.tcgetattr(sys.stdin)
    # Pi handles these signals. A no-op handler is used because Pi would inherit SIG_IGN.
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGHUP)}
    try:
        status = subprocess.call(pi.command, cwd=pi.cwd, env=pi.env)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if status < 0:  # Pi was killed before it could restore the terminal.
        with suppress(OSError, termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, modes)
            os.write(sys.stdout.fileno(), _RESET.encode())
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise WorkflowError(Code.PI_UNAVAILABLE, f"Pi {how}. {consequence}")

"""The commands that act on a run: `respond`, `pause`, `stop`, `steer`, `restart`, `drop`, `delete` and `attach`."""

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
from piewf_protocol.methods import Attach, AttachInPane, Delete, Drop, GetStatus, Pause, Respond, Restart, Steer, Stop
from piewf_protocol.terminal import Attached, Copy, Open, Waiting
from piewfctl.client import Client
from piewfctl.text import printable, tell


def respond(client: Client, options: Namespace) -> None:
    """Answer a checkpoint, question or budget proposal. If none matches, the error says what the run waits on."""
    subject = {"name": options.name, "proposal_id": options.proposal}
    request = Respond(
        run_id=options.run, **subject, approved=options.approved, text=options.text, context=client.context()
    )
    if not (responded := client.call(request)).accepted:
        run = client.call(GetStatus(run_id=options.run))
        problem = f"The run is {run.state}, and does not wait on {options.proposal or options.name!r}."
        if responded.retry_run_id:
            run = client.call(GetStatus(run_id=responded.retry_run_id))
            problem += f" Its retry, {run.run_id[:8]}, is {run.state}."
        raise WorkflowError(Code.INVALID_STATE, "\n".join([problem, *(each.message for each in run.waiting_on)]))
    print({True: "Approved.", False: "Rejected.", None: "Answered."}[options.approved])


def pause(client: Client, options: Namespace) -> None:
    """Let a run's operations in flight finish, and start no more."""
    run = client.call(Pause(run_id=options.run))
    state = "The run is paused." if run.state == "paused" else "The run pauses when its work in flight has finished."
    print(f"{state} To go on: piewfctl resume {run.run_id[:8]}")


def stop(client: Client, options: Namespace) -> None:
    outcome = client.call(Stop(run_id=options.run))
    if outcome.reason == "unknown_run":
        client.call(GetStatus(run_id=options.run))  # Its error says whether no run or several match.
    print(f"Stopped {outcome.run_id}." if outcome.stopped else f"{outcome.run_id} had already {outcome.state}.")


def steer(client: Client, options: Namespace) -> None:
    """Send an agent a message to read before its next turn."""
    agent = client.call(Steer(run_id=options.run, agent=options.agent, text=options.text))
    print(printable(f"{agent.title!r} will read the message before its next turn, if it has one."))


def restart(client: Client, options: Namespace) -> None:
    """Interrupt an agent, and continue it from its last finished turn."""
    agent = client.call(Restart(run_id=options.run, agent=options.agent))
    print(printable(f"{agent.title!r} goes on from its last finished turn."))


def drop(client: Client, options: Namespace) -> int:
    """Remove worktrees and their branches. The status is 1 if any is kept."""
    request = Drop(run_id=options.run, worktrees=options.worktrees, force=options.force, context=client.context())
    outcomes = client.call(request)
    for each in outcomes:
        if each.dropped:
            print(printable(f"Dropped @{each.name}."))
        else:
            tell(f"Kept @{each.name}: {each.reason}")
    reported = {spelling for each in outcomes for spelling in (each.name, f"@{each.name}")}
    for name in (each for each in options.worktrees if each not in reported):
        print(printable(f"@{name.removeprefix('@')} was gone already."))
    if not outcomes and not options.worktrees:
        print("The run has no worktree left to drop.")
    return int(not all(each.dropped for each in outcomes))


def delete(client: Client, options: Namespace) -> None:
    deleted = client.call(Delete(run_id=options.run, force=options.force, context=client.context()))
    print(f"Deleted {deleted.run_id}.")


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

    outcome = client.call_with_notifications(lambda: request, on_notification)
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
        _run_pi(msgspec.structs.replace(copy.pi, command=[*copy.pi.command, *flags]), "The run has not been changed.")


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

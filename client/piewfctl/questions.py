"""Asks the user at the terminal to answer a run's checkpoints, questions and budget proposals."""

import os
import select
import sys
import termios
from collections.abc import Callable

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetStatus, Respond
from piewf_protocol.results import Blocker
from piewfctl.client import Client
from piewfctl.parameters import json_text
from piewfctl.text import tell

_POLL_SECONDS = 0.5
_PASTE_SECONDS = 0.05
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def can_ask() -> bool:
    """Return whether there is a terminal to read. A shell's background job would be suspended for reading it."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is a terminal, but not our controlling one.
        return True


def pending_proposal(client: Client, run_id: str) -> Blocker:
    for blocker in client.call(GetStatus(run_id=run_id)).waiting_on:
        if blocker.proposal_id:
            return blocker
    raise WorkflowError(Code.INVALID_STATE, f"The proposal has been decided. See: piewfctl status {run_id[:8]}")


def ask_proposal(client: Client, run_id: str) -> None:
    """Ask the user to approve the run's budget proposal. Raise `WorkflowError` unless they do."""
    waiting = pending_proposal(client, run_id)
    if can_ask():
        tell(f"Raise the budget to {json_text(waiting.proposed)}?")
        if (approved := _ask_approval(lambda: True)) is not None:
            context = client.context()
            client.call(Respond(run_id=run_id, proposal_id=waiting.proposal_id, approved=approved, context=context))
            if approved:
                return
            raise WorkflowError(Code.BUDGET_EXHAUSTED, "The raise was rejected, and the run stays as it was.")
    message = f"{waiting.message}\nOr add --auto-approve, which approves later checkpoints too."
    raise WorkflowError(Code.BUDGET_EXHAUSTED, message)


def ask_question(client: Client, run_id: str, name: str) -> None:
    """Ask a checkpoint or question, and send the answer. Stop asking if it is answered elsewhere."""

    def still_open() -> Blocker | None:
        return next((each for each in client.call(GetStatus(run_id=run_id)).waiting_on if each.name == name), None)

    if (question := still_open()) is None:
        return
    tell(f"\n{name}: {question.prompt}")
    if question.context is not None:
        tell(json_text(question.context, indent=2))
    approved = _ask_approval(still_open) if question.kind == "checkpoint" else None
    text = _ask_text(question, still_open) if question.kind == "ask" else None
    if approved is not None or text is not None:
        client.call(Respond(run_id=run_id, name=name, approved=approved, text=text))
    else:
        tell(f"\n{question.message}" if still_open() else "\nIt was answered elsewhere.")


def _ask_approval(still_open: Callable[[], object]) -> bool | None:
    while (line := _read_line("Approve? [y/n] ", still_open)) is not None:
        if line.lower() in _YES_OR_NO:
            return _YES_OR_NO[line.lower()]
    return None


def _ask_text(question: Blocker, still_open: Callable[[], object]) -> str | None:
    choices = question.choices
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, choice in numbered.items():
        tell(f"  {number}. {choice}")
    if choices and question.freeform:
        tell("  Or write an answer of your own.")
    while (line := _read_line("> ", still_open)) is not None:
        if line in choices or line.lower() in question.shorthands:
            return line
        if line in numbered:
            return numbered[line]
        if line and (question.freeform or not choices):
            return line
    return None


def _read_line(prompt: str, still_open: Callable[[], object]) -> str | None:
    """Read an answer. Return None at the end of input, or once the question has been answered elsewhere."""
    terminal = sys.stdin.fileno()
    termios.tcflush(terminal, termios.TCIFLUSH)  # Discard what was typed before the question.
    print(prompt, end="", file=sys.stderr, flush=True)
    while not select.select([terminal], [], [], _POLL_SECONDS)[0]:
        if not still_open():
            return None
    line = os.read(terminal, 65536)
    # The rest of a paste is part of the answer, and must not be left for the shell to run.
    while select.select([terminal], [], [], _PASTE_SECONDS)[0] and (more := os.read(terminal, 65536)):
        line += more
    termios.tcflush(terminal, termios.TCIFLUSH)
    return line.decode(errors="replace").strip() if line else None

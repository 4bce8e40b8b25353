"""Puts what a run waits on to the person at the terminal. An answer from elsewhere ends the asking."""

import json
import os
import select
import sys
import termios
from collections.abc import Callable

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetStatus, Respond
from piewf_protocol.results import Obstacle
from piewfctl.client import Client
from piewfctl.text import tell

_POLL_SECONDS = 0.5
_PASTE_SECONDS = 0.05
_VERDICTS = {"y": True, "yes": True, "n": False, "no": False}


def can_ask() -> bool:
    """Not for a job in the background of its shell, which reading the terminal would suspend."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # a terminal, but not the one that controls us
        return True


def proposal(client: Client, run_id: str) -> Obstacle:
    for obstacle in client.call(GetStatus(run_id=run_id)).waiting_on:
        if obstacle.proposal_id:
            return obstacle
    raise WorkflowError(Code.INVALID_STATE, f"The proposal has been decided. See: piewfctl status {run_id[:8]}")


def ask_proposal(client: Client, run_id: str) -> None:
    """Returns only if the budget is approved."""
    waiting = proposal(client, run_id)
    if can_ask():
        tell(f"Raise the budget to {json.dumps(waiting.proposed)}?")
        if (approved := _verdict(lambda: True)) is not None:
            client.call(
                Respond(run_id=run_id, proposal_id=waiting.proposal_id, approved=approved, context=client.context())
            )
            if approved:
                return
            raise WorkflowError(Code.BUDGET_EXHAUSTED, "The raise was rejected, and the run stays as it was.")
    raise WorkflowError(
        Code.BUDGET_EXHAUSTED, f"{waiting.message}\nOr add --auto-approve, which approves later checkpoints too."
    )


def ask_question(client: Client, run_id: str, name: str) -> None:
    def still_open() -> Obstacle | None:
        return next((each for each in client.call(GetStatus(run_id=run_id)).waiting_on if each.name == name), None)

    if (question := still_open()) is None:
        return
    tell(f"\n{name}: {question.prompt}")
    if question.context is not None:
        tell(json.dumps(question.context, indent=2, ensure_ascii=False))
    approved = _verdict(still_open) if question.kind == "checkpoint" else None
    text = _text(question, still_open) if question.kind == "ask" else None
    if approved is not None or text is not None:
        client.call(Respond(run_id=run_id, name=name, approved=approved, text=text))
    else:
        tell(f"\n{question.message}" if still_open() else "\nIt was answered elsewhere.")


def _verdict(still_open: Callable[[], object]) -> bool | None:
    while (line := _line("Approve? [y/n] ", still_open)) is not None:
        if line.lower() in _VERDICTS:
            return _VERDICTS[line.lower()]
    return None


def _text(question: Obstacle, still_open: Callable[[], object]) -> str | None:
    choices = question.choices
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, choice in numbered.items():
        tell(f"  {number}. {choice}")
    if choices and question.freeform:
        tell("  Or write an answer of your own.")
    while (line := _line("> ", still_open)) is not None:
        if line in choices or line.lower() in question.shorthands:
            return line
        if line in numbered:
            return numbered[line]
        if line and (question.freeform or not choices):
            return line
    return None


def _line(prompt: str, still_open: Callable[[], object]) -> str | None:
    """None at the end of input, or once the question is closed."""
    terminal = sys.stdin.fileno()
    termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed before the question is no answer to it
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

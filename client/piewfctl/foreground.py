"""Follows a run in the terminal until it ends or needs a resume, asks its questions, and reports its result."""

import base64
import os
import select
import signal
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetDiff, GetStatus, Respond, Start, Stop, Wait
from piewf_protocol.results import Blocker, RunResult
from piewfctl.client import Client
from piewfctl.parameters import json_text
from piewfctl.patches import for_terminal
from piewfctl.progress.display import show
from piewfctl.questions import change_summary, context_lines, whole_context
from piewfctl.text import advised, print_json, simulated, tell, totals, with_work, worktree_lines

_POLL_SECONDS = 0.5
_PASTE_SECONDS = 0.05
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}

_Reader = Callable[[str], str | None]
_Views = dict[str, Callable[[], None]]
"""What a person can ask to see before answering, by what they type for it."""


def start_and_report(client: Client, start: Start) -> None:
    """Start a run, and print its value when it finishes. For a background run, print its ID instead."""
    if start.foreground:
        print_json(report_result(start_and_follow(client, start)))
    else:
        started = client.call(start)
        if started.proposal_id:
            tell(_pending_proposal(client, started.run_id).message)
        print(started.run_id)


def start_and_follow(client: Client, start: Start) -> RunResult:
    """Start a run and follow it, first asking to approve a higher budget if it needs one. Ctrl-C stops it."""
    run_id = None
    try:
        with _interrupt_deferred():
            started = client.call(start)
            run_id = None if started.proposal_id else started.run_id
            tell(f"Run ID: {started.run_id}")
        if started.proposal_id:
            _ask_proposal(client, started.run_id)
            run_id = started.run_id
        return _follow(client, started.run_id, started.since)
    except KeyboardInterrupt:
        if run_id is None:
            raise
        tell("Stopping the run.")
        client.call(Stop(run_id=run_id))
        return client.call(Wait(run_id=run_id))


def follow_existing(client: Client, run: str) -> RunResult:
    """Follow a run from now on. Ctrl-C leaves it running."""
    status = client.call(GetStatus(run_id=run))
    tell(f"Run ID: {status.run_id}")
    if status.state == "paused":
        tell(status.waiting_on[0].message)
    try:
        return _follow(client, status.run_id, since=status.last_seq)
    except KeyboardInterrupt:
        tell(f"The run goes on. `piewfctl stop {status.run_id[:8]}` ends it.")
        raise


def _follow(client: Client, run_id: str, since: int) -> RunResult:
    ask = partial(_ask_question, client, run_id) if can_ask() else None
    show(client.events(run_id, follow=True), since, ask, partial(_changes_at, client, run_id))
    return client.call(Wait(run_id=run_id))


def report_result(result: RunResult) -> Json:
    """Print a summary of the run to stderr, and return its value or raise its error."""
    for line in worktree_lines(with_work(result.worktrees)):
        tell(line)
    if result.retro_path:
        tell(f"The retro is in {result.retro_path}")
    ending = result.state.replace("_", " ").capitalize() + (f" at {result.failed_at}" if result.failed_at else "")
    if result.dry_run:
        tell(f"{ending}, as a dry run of {simulated(result.dry_run)}")
    elif result.usage:
        tell(f"{ending} after {totals(result.usage, with_cache=True)}")
    if result.nulls:
        tell(result.nulls.message)
    already_shown = result.error.next_step.command if result.error and result.error.next_step else ""
    for line in advised(result.advice, besides=already_shown):
        tell(line)
    if result.error:
        raise WorkflowError.of(result.error)
    return result.value


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Delay the first Ctrl-C until the block ends, since stopping a run needs its ID. A second one is immediate."""
    pressed = False

    def remember(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt


def can_ask() -> bool:
    """Return whether there is a terminal to read. A shell's background job would be suspended for reading it."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # It is a terminal, but not our controlling one.
        return True


def _pending_proposal(client: Client, run_id: str) -> Blocker:
    for blocker in client.call(GetStatus(run_id=run_id)).waiting_on:
        if blocker.proposal_id:
            return blocker
    raise WorkflowError(Code.INVALID_STATE, f"The proposal has been decided. See: piewfctl status {run_id[:8]}")


def _ask_proposal(client: Client, run_id: str) -> None:
    """Ask the user to approve the run's budget proposal. Raise `WorkflowError` unless they do."""
    waiting = _pending_proposal(client, run_id)
    if can_ask():
        tell(f"Raise the budget to {json_text(waiting.proposed)}?")
        if (approved := _ask_approval(partial(_read_line, still_open=lambda: True))) is not None:
            context = client.context()
            client.call(Respond(run_id=run_id, proposal_id=waiting.proposal_id, approved=approved, context=context))
            if approved:
                return
            raise WorkflowError(Code.BUDGET_EXHAUSTED, "The budget increase was rejected, and the run stays as it was.")
    message = f"{waiting.message}\nOr add --auto-approve, which approves later checkpoints too."
    raise WorkflowError(Code.BUDGET_EXHAUSTED, message)


def _open_question(client: Client, run_id: str, name: str) -> Blocker | None:
    return next((each for each in client.call(GetStatus(run_id=run_id)).waiting_on if each.name == name), None)


def _changes_at(client: Client, run_id: str, name: str) -> list[str]:
    return change_summary(client, run_id, question) if (question := _open_question(client, run_id, name)) else []


def _ask_question(client: Client, run_id: str, name: str) -> None:
    """Ask a checkpoint or question, and send the answer. Stop asking if it is answered elsewhere."""
    still_open = partial(_open_question, client, run_id, name)
    if (question := still_open()) is None:
        return
    about = [*context_lines(run_id, question), *change_summary(client, run_id, question)]
    tell("\n".join([f"\n{name}: {question.prompt}", *about]).expandtabs())
    views: _Views = {}
    if question.worktree:
        views["/diff"] = partial(_show_patch, client, run_id, question.worktree)
    if question.context_cut:
        views["/context"] = lambda: tell(whole_context(client, run_id, question).expandtabs())
    if views:
        tell(f"Type {' or '.join(views)} to see it here.")
    read = partial(_read_answer, still_open=still_open, views=views)
    approved = _ask_approval(read) if question.kind == "checkpoint" else None
    text = _ask_text(question, read) if question.kind == "ask" else None
    if approved is not None or text is not None:
        client.call(Respond(run_id=run_id, name=name, approved=approved, text=text))
    else:
        tell(f"\n{question.message}" if still_open() else "\nIt was answered elsewhere.")


def _show_patch(client: Client, run_id: str, worktree: str) -> None:
    found = client.call(GetDiff(run_id=run_id, node=f"@{worktree}", context=client.context()))
    for each in found.worktrees:
        sys.stderr.buffer.write(for_terminal(base64.b64decode(each.patch_base64 or "")))
        sys.stderr.flush()
    for note in found.notes if found.worktrees else ["No changes.", *found.notes]:
        tell(note)


def _ask_approval(read: _Reader) -> bool | None:
    while (line := read("Approve? [y/n] ")) is not None:
        if line.lower() in _YES_OR_NO:
            return _YES_OR_NO[line.lower()]
    return None


def _ask_text(question: Blocker, read: _Reader) -> str | None:
    choices = question.choices
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    for number, choice in numbered.items():
        tell(f"  {number}. {choice}")
    if choices and question.freeform:
        tell("  Or write an answer of your own.")
    while (line := read("> ")) is not None:
        if line in choices or line.lower() in question.shorthands:
            return line
        if line in numbered:
            return numbered[line]
        if line and (question.freeform or not choices):
            return line
    return None


def _read_answer(prompt: str, still_open: Callable[[], object], views: _Views) -> str | None:
    """Read lines, and show each of the `views` that is asked for, until one is an answer."""
    while (line := _read_line(prompt, still_open)) in views:
        try:
            views[line]()
        except WorkflowError as error:  # The question can be answered all the same.
            tell(str(error))
    return line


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

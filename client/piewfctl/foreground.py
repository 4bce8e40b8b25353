"""Follows a run in the terminal until it is inactive, and reports its result."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import GetStatus, Start, Stop, Wait
from piewf_protocol.results import RunResult
from piewfctl import questions
from piewfctl.client import Client
from piewfctl.progress.display import show
from piewfctl.text import advised, print_json, simulated, tell, totals


def start_and_report(client: Client, start: Start) -> None:
    """Start a run, and print its value when it finishes. For a background run, print its ID instead."""
    if start.foreground:
        print_json(report_result(start_and_follow(client, start)))
    else:
        started = client.call(start)
        if started.proposal_id:
            tell(questions.pending_proposal(client, started.run_id).message)
        print(started.run_id)


def start_and_follow(client: Client, start: Start) -> RunResult:
    """Start a run and follow it. Ctrl-C stops it."""
    run_id = None
    try:
        with _interrupt_deferred():
            started = client.call(start)
            run_id = None if started.proposal_id else started.run_id
            tell(f"Run ID: {started.run_id}")
        if started.proposal_id:
            questions.ask_proposal(client, started.run_id)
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
    ask = partial(questions.ask_question, client, run_id) if questions.can_ask() else None
    show(client.events(run_id, follow=True), since, ask)
    return client.call(Wait(run_id=run_id))


def report_result(result: RunResult) -> Json:
    """Print a summary of the run to stderr, and return its value or raise its error."""
    for worktree in result.worktrees:
        if worktree.changed:
            tell(f"Changes are on the branch {worktree.branch}")
    if result.retro_path:
        tell(f"The retro is in {result.retro_path}")
    ending = result.state.replace("_", " ").capitalize() + (f" at {result.failed_at}" if result.failed_at else "")
    if result.dry_run:
        tell(f"{ending}, as a dry run of {simulated(result.dry_run)}")
    elif result.usage:
        tell(f"{ending} after {totals(result.usage)}")
    if result.nulls:
        tell(result.nulls.message)
    in_error = result.error.next_step.command if result.error and result.error.next_step else ""
    for line in advised(result.advice, besides=in_error):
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

"""Shows a run's progress: live on a terminal, and as plain lines anywhere else."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

import msgspec

from piewf_protocol.events import Event, OperationEvent, RunWarned
from piewfctl.progress.tracker import ProgressTracker, Tone, Update
from piewfctl.text import printable, tell

_LABELS: dict[Tone, str] = {
    "start": "start",
    "good": "done",
    "bad": "failed",
    "warning": "warning",
    "heading": "phase",
    "plain": "note",
    "reused": "reused",
    "waiting": "waiting",
}
# This is built before any run starts, since msgspec can swallow a Ctrl-C that arrives while it builds a decoder.
_decode = msgspec.json.Decoder(Event).decode


def show(
    stream: Iterable[bytes], since: int, ask: Callable[[str], None] | None, explain: Callable[[str], list[str]]
) -> None:
    """Show the events after `since`; earlier ones only build up the totals.

    `ask` puts a question to the person. Without it, the lines that `explain` gives follow a question in a worktree.
    """
    tracker = ProgressTracker()
    updates = _updates(stream, since, tracker)
    updates = updates if ask else _explained(updates, explain)
    if can_draw(sys.stderr):
        from piewfctl.progress.terminal import draw  # rich is slow to import

        draw(updates, tracker, ask)
    else:
        for update in updates:
            if ask and update.question_name:
                ask(update.question_name)
            else:
                tell(_plain(update))


def can_draw(stream: TextIO) -> bool:
    """Tell whether the stream is a terminal that can redraw its lines."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def progress_lines(stream: Iterable[bytes]) -> Iterator[str]:
    """Yield the plain lines of progress, from the run's beginning."""
    return (printable(_plain(update), keep="\n") for update in _updates(stream, 0, ProgressTracker()))


def _updates(stream: Iterable[bytes], since: int, tracker: ProgressTracker) -> Iterator[Update]:
    """Yield the updates after `since`, and the earlier warnings and questions that are still open."""
    open_questions: dict[str, Update] = {}
    for line in stream:
        try:
            event = _decode(line)
        except msgspec.ValidationError:  # A newer daemon may send events that we do not know.
            continue
        update = tracker.apply(event)
        if event.seq > since or isinstance(event, RunWarned):
            yield from filter(None, [update])
        elif isinstance(event, OperationEvent):
            open_questions.pop(event.path, None)
            if update and update.question_name:
                open_questions[event.path] = update
        if event.seq == since:
            yield from open_questions.values()


def _explained(updates: Iterable[Update], explain: Callable[[str], list[str]]) -> Iterator[Update]:
    for update in updates:
        yield update
        if update.question_name and update.is_in_worktree and (lines := explain(update.question_name)):
            yield Update("plain", "\n".join(lines))


def _plain(update: Update) -> str:
    """Format an update. Later lines are indented, so that a script's text cannot pass for an error code."""
    text = f"{update.text} ({printable(update.detail)})" if update.detail else update.text
    return f"{_LABELS[update.tone]:8}{text}".replace("\n", "\n" + " " * 8)

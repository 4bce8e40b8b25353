"""Shows a run's progress: live on a terminal, and as plain lines anywhere else."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TextIO

import msgspec

from piewf_protocol.events import Event, OperationEvent, RunWarned
from piewfctl.progress.narration import Narration, News, Tone
from piewfctl.text import printable, tell

_WORDS: dict[Tone, str] = {
    "start": "start",
    "good": "done",
    "bad": "failed",
    "warning": "warning",
    "heading": "phase",
    "plain": "note",
    "reused": "reused",
    "waiting": "waiting",
}
# Made before any run starts, since msgspec can swallow a Ctrl-C that comes while it studies the types.
_decode = msgspec.json.Decoder(Event).decode


def show(stream: Iterable[bytes], since: int, ask: Callable[[str], None] | None) -> None:
    """Events up to `since` count toward the picture, but are no news. `ask` puts a question to the person."""
    narration = Narration()
    news = _news(stream, since, narration)
    if can_draw(sys.stderr):
        from piewfctl.progress.terminal import draw  # rich is slow to import

        draw(news, narration, ask)
    else:
        for item in news:
            if ask and item.question:
                ask(item.question)
            else:
                tell(_plain(item))


def can_draw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def narrated(stream: Iterable[bytes]) -> Iterator[str]:
    """The plain lines, from the run's beginning."""
    return (printable(_plain(item), keep="\n") for item in _news(stream, 0, Narration()))


def _news(stream: Iterable[bytes], since: int, narration: Narration) -> Iterator[News]:
    """A question from before `since` is still news if it is still open, and a warning always is."""
    open_questions: dict[str, News] = {}
    for event in _known(stream):
        item = narration.take(event)
        if event.seq > since or isinstance(event, RunWarned):
            yield from filter(None, [item])
        elif isinstance(event, OperationEvent):
            open_questions.pop(event.path, None)
            if item and item.question:
                open_questions[event.path] = item
        if event.seq == since:
            yield from open_questions.values()


def _known(stream: Iterable[bytes]) -> Iterator[Event]:
    for line in stream:
        with suppress(msgspec.ValidationError):  # an event of a newer daemon's
            yield _decode(line)


def _plain(news: News) -> str:
    """Later lines are indented, so that no script's words can pass for an error code."""
    text = f"{news.text} ({printable(news.detail)})" if news.detail else news.text
    return f"{_WORDS[news.tone]:8}{text}".replace("\n", "\n" + " " * 8)

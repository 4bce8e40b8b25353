"""Shows a run's progress: live on a terminal, and as plain lines anywhere else."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from piewf_protocol.events import Event
from piewfctl.progress.narration import Narration, News, Tone
from piewfctl.text import printable, tell

_WORDS: dict[Tone, str] = {
    "start": "start",
    "good": "done",
    "bad": "failed",
    "warning": "warning",
    "heading": "phase",
    "plain": "note",
}


def show(stream: Iterable[bytes], since: int) -> None:
    """Events up to `since` count toward the picture, but are no news."""
    narration = Narration()
    news = (item for event in _known(stream) if (item := narration.take(event)) and event.seq > since)
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from piewfctl.progress.terminal import draw  # rich is slow to import

        draw(news, narration)
    else:
        for item in news:
            tell(_plain(item))


def _known(stream: Iterable[bytes]) -> Iterator[Event]:
    decode = msgspec.json.Decoder(Event).decode
    for line in stream:
        with suppress(msgspec.ValidationError):  # an event of a newer daemon's
            yield decode(line)


def _plain(news: News) -> str:
    """Later lines are indented, so that no script's words can pass for an error code."""
    text = f"{news.text} ({printable(news.detail)})" if news.detail else news.text
    return f"{_WORDS[news.tone]:8}{text}".replace("\n", "\n" + " " * 8)

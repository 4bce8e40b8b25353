"""Keeps a picture on the terminal's other screen, which a resize cannot scramble, and leaves the last one behind."""

import math
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from piewf_protocol.errors import Code, WorkflowError
from piewfctl import questions
from piewfctl.client import Client
from piewfctl.watch.lines import Look
from piewfctl.watch.pictures import Picture

_POLL_SECONDS = 0.4
_LEAST_HEIGHT = 4
_REST_RATIO = 4  # however large the runs, asking takes no more than a fifth of the daemon's time
_NO_DAEMON = "No daemon is running. Runs go on once one is: piewfctl daemon start"


def print_picture(picture: Picture, *, fitted: bool = False) -> None:
    console = Console(highlight=False)
    look = Look(console.width if console.is_terminal else None, _now())
    for line in _fitting(picture, look, console) if fitted else picture.lines(look, None):
        line.rstrip()
        if look.width is None or _is_left_whole(line):
            console.print(line, soft_wrap=True)
        else:
            console.print(line, no_wrap=True, overflow="ellipsis")


def _is_left_whole(line: Text) -> bool:
    """The terminal wraps it, so that a command can be copied."""
    return "piewfctl " in line.plain


def _fitting(picture: Picture, look: Look, console: Console) -> list[Text]:
    """With room for the prompt, and for the lines that wrap, so that its head does not scroll away."""
    room = max(_LEAST_HEIGHT, console.height - 2)
    for height in range(room, _LEAST_HEIGHT - 1, -1):
        lines = picture.lines(look, height)
        if sum(math.ceil(line.cell_len / console.width) if _is_left_whole(line) else 1 for line in lines) <= room:
            break
    return lines


def keep_showing(picture: Picture, take: Callable[[Client, int], Picture]) -> None:
    """Until it is final, or the person has had enough. Looking on is no reason to start a daemon that was stopped."""
    console, lost_at = Console(highlight=False), None

    def frame() -> Group:
        """Runs on rich's thread, which is what follows a resize."""
        width, height = console.size
        banner: list[Text] = list(Text(_NO_DAEMON, "bold yellow").wrap(console, width)) if lost_at else []
        look = Look(width, lost_at or _now(), is_screen=True, is_live=not lost_at)
        lines = banner + picture.lines(look, max(1, height - len(banner)))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines[:height])

    if not picture.is_final:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put back
        live = Live(console=console, get_renderable=frame, screen=True, refresh_per_second=8)
        with suppress(KeyboardInterrupt), _keyboard() as is_quit_within, live, Client(autostart=False) as client:
            pause = _POLL_SECONDS
            while not picture.is_final and not is_quit_within(pause):
                began = time.monotonic()
                try:
                    picture, lost_at = take(client, console.height), None
                except WorkflowError as error:
                    if error.code != Code.DAEMON_UNAVAILABLE:
                        raise
                    lost_at = lost_at or _now()
                pause = max(_POLL_SECONDS, min(10, _REST_RATIO * (time.monotonic() - began)))
    print_picture(picture, fitted=True)


@contextmanager
def _keyboard() -> Iterator[Callable[[float], bool]]:
    """Gives a way to wait so many seconds for `q`. Other keys are neither echoed nor left for the shell."""
    terminals = [sys.stdin.fileno()] if questions.can_ask() else []

    def is_quit_within(seconds: float) -> bool:
        pressed = select.select(terminals, [], [], seconds)[0]
        return bool(pressed) and b"q" in (os.read(terminals[0], 1024) or b"q")

    modes = {terminal: termios.tcgetattr(terminal) for terminal in terminals}
    try:
        for terminal in terminals:
            tty.setcbreak(terminal)
        yield is_quit_within
    finally:
        for terminal, mode in modes.items():
            termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)


def _now() -> int:
    return int(time.time() * 1000)

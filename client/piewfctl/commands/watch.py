"""The `watch` command. It draws on the alternate screen, which a resize cannot scramble, and prints its last view."""

import math
import os
import select
import signal
import sys
import termios
import time
import tty
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetTree
from piewfctl.client import Client
from piewfctl.foreground import can_ask
from piewfctl.progress.display import can_draw, progress_lines
from piewfctl.watch import NEVER_CUT, Layout, View, fetch_all_runs, fetch_run

_POLL_SECONDS = 0.4
_LEAST_HEIGHT = 4
_REST_RATIO = 4  # Polling takes at most a fifth of the daemon's time, however large the runs are.
_NO_DAEMON = "No daemon is running. Start one to continue the runs: piewfctl daemon start"


def watch(client: Client, options: Namespace) -> None:
    """Show one run's tree, or all runs, and keep that up to date."""
    if options.run:
        tree = client.call(GetTree(run_id=options.run, limit=0))
        fetch = partial(fetch_run, tree.run.run_id)  # a prefix may cease to be unique
    else:
        fetch = partial(fetch_all_runs)
    if can_draw(sys.stdout) and not options.once:
        return _show_live(fetch(client, 0), fetch)
    if options.run and not (options.once or tree.legacy):
        for line in progress_lines(client.events(tree.run.run_id, follow=True)):
            print(line, flush=True)
        print()
    return _print_view(fetch(client, None))


def _print_view(view: View, *, fitted: bool = False) -> None:
    """Print a view once: all of it, or only as much as fits on the screen."""
    console = Console(highlight=False)
    layout = Layout(console.width if console.is_terminal else None, _now())
    for line in _lines_that_fit(view, layout, console) if fitted else view.lines(layout, None):
        line.rstrip()
        if layout.width is None or line.overflow == NEVER_CUT:
            console.print(line, soft_wrap=True)
        else:
            console.print(line, no_wrap=True, overflow="ellipsis")


def _lines_that_fit(view: View, layout: Layout, console: Console) -> list[Text]:
    """Draw the view with room for the prompt and for wrapped lines, so that its first line does not scroll away."""
    room = max(_LEAST_HEIGHT, console.height - 2)
    for height in range(room, _LEAST_HEIGHT - 1, -1):
        lines = view.lines(layout, height)
        if sum(math.ceil(line.cell_len / console.width) if line.overflow == NEVER_CUT else 1 for line in lines) <= room:
            break
    return lines


def _show_live(view: View, fetch: Callable[[Client, int], View]) -> None:
    """Refresh the view until it is final or the user quits. This never starts a daemon that was stopped."""
    console, lost_at = Console(highlight=False), None

    def frame() -> Group:
        """Draw the screen. This runs on rich's thread, which is the one that sees a resize."""
        width, height = console.size
        banner: list[Text] = list(Text(_NO_DAEMON, "bold yellow").wrap(console, width)) if lost_at else []
        layout = Layout(width, lost_at or _now(), is_screen=True, is_animated=not lost_at)
        lines = banner + view.lines(layout, max(1, height - len(banner)))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines[:height])

    if not view.is_final:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # This restores the terminal on exit.
        live = Live(console=console, get_renderable=frame, screen=True, refresh_per_second=8)
        with suppress(KeyboardInterrupt), _keyboard() as wait_for_quit, live, Client(autostart=False) as client:
            pause = _POLL_SECONDS
            while not view.is_final and not wait_for_quit(pause):
                began = time.monotonic()
                try:
                    view, lost_at = fetch(client, console.height), None
                except WorkflowError as error:
                    if error.code != Code.DAEMON_UNAVAILABLE:
                        raise
                    lost_at = lost_at or _now()
                pause = max(_POLL_SECONDS, min(10, _REST_RATIO * (time.monotonic() - began)))
    _print_view(view, fitted=True)


@contextmanager
def _keyboard() -> Iterator[Callable[[float], bool]]:
    """Provide a function that waits so many seconds for `q`. Other keys are not echoed, nor left for the shell."""
    terminals = [sys.stdin.fileno()] if can_ask() else []

    def wait_for_quit(seconds: float) -> bool:
        pressed = select.select(terminals, [], [], seconds)[0]
        return bool(pressed) and b"q" in (os.read(terminals[0], 1024) or b"q")

    modes = {terminal: termios.tcgetattr(terminal) for terminal in terminals}
    try:
        for terminal in terminals:
            tty.setcbreak(terminal)
        yield wait_for_quit
    finally:
        for terminal, mode in modes.items():
            termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)


def _now() -> int:
    return int(time.time() * 1000)

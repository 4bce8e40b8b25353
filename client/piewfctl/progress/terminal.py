"""Shows progress on a terminal: finished work scrolls up, and running work stays below it."""

import time
from collections.abc import Callable, Iterable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from piewf_protocol.formats import duration
from piewfctl.progress.tracker import ProgressTracker, Tone, Update
from piewfctl.text import cells, printable, spending

_MARKS: dict[Tone, tuple[str, str]] = {
    "good": ("✓", "green"),
    "bad": ("✗", "red"),
    "warning": ("!", "yellow"),
    "heading": ("▸", "bold cyan"),
    "plain": ("·", "dim"),
    "reused": ("↺", "blue"),
    "waiting": ("?", "bold yellow"),
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_ROWS = 16


def draw(updates: Iterable[Update], tracker: ProgressTracker, ask: Callable[[str], None] | None) -> None:
    """Print each update above a live list of the running operations, which is hidden while `ask` runs."""
    console = Console(stderr=True, highlight=False)
    with Live(
        console=console,
        get_renderable=lambda: _running_now(tracker, console.width, console.height),
        refresh_per_second=10,
        transient=True,
        redirect_stdout=False,
    ) as live:
        for update in updates:
            if ask and update.question_name:
                live.stop()
                ask(update.question_name)
                live.start(refresh=True)
            elif update.tone != "start":
                console.print(_line(update, console.width))


def spinner(seconds: float) -> str:
    return _SPINNER[int(seconds * 10) % len(_SPINNER)]


def _line(update: Update, width: int) -> Text:
    mark, style = _MARKS[update.tone]
    text = printable(update.text, keep="\n").replace("\n", "\n  ")
    line = Text.assemble((f"{mark} ", style), (text, style if update.tone == "heading" else ""))
    return _with_detail(line, update.detail, width if update.tone in ("good", "bad") else None)


def _with_detail(line: Text, detail: str, width: int | None) -> Text:
    """Append the detail. To fit a width, cut the name rather than the detail, which is what changes."""
    if width:
        line.truncate(max(width // 2, width - cells(detail) - 2), overflow="ellipsis")
    return line.append(f"  {printable(detail)}", "dim") if detail else line


def _running_now(tracker: ProgressTracker, width: int, height: int) -> RenderableType:
    """Draw the running operations and the totals. This runs on rich's thread, so it copies the list first."""
    now, running = time.time(), list(tracker.running.values())
    rows = [
        _with_detail(
            Text.assemble((f"{spinner(now)} ", "cyan"), printable(task.name)),
            f"{duration(max(0, now * 1000 - task.started_at))}  {task.detail}",
            width,
        )
        for task in running[: max(1, min(_MAX_ROWS, height - 3))]
    ]
    counts = f"{len(running)} running, {len(tracker.queued)} queued, {tracker.finished} finished"
    cost = f", {spending(tracker.spent)}" if tracker.spent.tokens else ""
    rows.append(Text(counts + cost, "dim"))
    for row in rows:
        row.no_wrap, row.overflow = True, "ellipsis"
    return Group(*rows)

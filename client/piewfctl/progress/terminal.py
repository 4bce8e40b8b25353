"""Progress on a terminal: finished work scrolls up, and running work stays below it."""

import time
from collections.abc import Callable, Iterable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from piewfctl.progress.narration import Narration, News, Tone
from piewfctl.text import duration, printable, spending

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
_MOST_ROWS = 16


def draw(news: Iterable[News], narration: Narration, ask: Callable[[str], None] | None) -> None:
    console = Console(stderr=True, highlight=False)
    with Live(
        console=console,
        get_renderable=lambda: _now(narration, console.width, console.height),
        refresh_per_second=10,
        transient=True,
        redirect_stdout=False,
    ) as live:
        for item in news:
            if ask and item.question:
                live.stop()
                ask(item.question)
                live.start(refresh=True)
            elif item.tone != "start":
                console.print(_line(item, console.width))


def spinner(seconds: float) -> str:
    return _SPINNER[int(seconds * 10) % len(_SPINNER)]


def _line(news: News, width: int) -> Text:
    mark, style = _MARKS[news.tone]
    text = printable(news.text, keep="\n").replace("\n", "\n  ")
    line = Text.assemble((f"{mark} ", style), (text, style if news.tone == "heading" else ""))
    return _with_detail(line, news.detail, width if news.tone in ("good", "bad") else None)


def _with_detail(line: Text, detail: str, width: int | None) -> Text:
    """To fit a width, the name gives way: the detail is what changes."""
    if width:
        line.truncate(max(width // 2, width - len(detail) - 2), overflow="ellipsis")
    return line.append(f"  {printable(detail)}", "dim") if detail else line


def _now(narration: Narration, width: int, height: int) -> RenderableType:
    """Runs on rich's thread, hence the copy."""
    now, running = time.time(), list(narration.running.values())
    rows = [
        _with_detail(
            Text.assemble((f"{spinner(now)} ", "cyan"), printable(task.name)),
            f"{duration(max(0, now * 1000 - task.started_at))}  {task.detail}",
            width,
        )
        for task in running[: max(1, min(_MOST_ROWS, height - 3))]
    ]
    counts = f"{len(running)} running, {len(narration.queued)} queued, {narration.finished} finished"
    cost = f", {spending(narration.spent.tokens, narration.spent.cost)}" if narration.spent.tokens else ""
    rows.append(Text(counts + cost, "dim"))
    for row in rows:
        row.no_wrap, row.overflow = True, "ellipsis"
    return Group(*rows)

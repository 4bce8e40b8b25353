"""Draws one line for a run or a node, and the lines for a reason. Users' text is cleaned here."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from piewf_protocol.formats import coarse_duration, compact, dollars, duration
from piewf_protocol.results import Advice, Summary
from piewf_protocol.states import ENDED, FINISHED
from piewf_protocol.tree import DisplayState, Fact, Node, Reason, RunDisplayState, Tally, Tree
from piewfctl.progress.terminal import spinner
from piewfctl.text import first_line, plain, printable

# The terminal widths from which a line has room for each column.
_COST_WIDTH, _TIME_WIDTH, _TOKENS_WIDTH, _MODEL_WIDTH = 50, 60, 80, 100


class _Style(NamedTuple):
    label: str
    colour: str
    glyph: str | None = None
    """None for a spinner."""


_STYLES: dict[DisplayState | RunDisplayState, _Style] = {
    "awaiting_input": _Style("waits for you", "bold yellow", "?"),
    "needs_person": _Style("needs you", "bold yellow", "!"),
    "stalled": _Style("stalled", "bold yellow", "!"),
    "budget_exhausted": _Style("out of budget", "bold yellow", "!"),
    "interrupted": _Style("interrupted", "bold yellow", "!"),
    "paused": _Style("paused", "yellow", "‖"),
    "pausing": _Style("pausing", "yellow"),
    "retrying": _Style("retrying", "yellow"),
    "running": _Style("running", "cyan"),
    "waiting_for_child": _Style("waiting", "dim"),
    "waiting": _Style("waiting", "yellow", "○"),
    "queued": _Style("queued", "dim", "○"),
    "failed": _Style("failed", "red", "✗"),
    "stopped": _Style("stopped", "dim", "■"),
    "cancelled": _Style("cancelled", "dim", "■"),
    "completed": _Style("completed", "green", "✓"),
    "reused": _Style("reused", "blue", "✓"),
}
_FACT_COLOURS = {"quiet": "dim", "active": "cyan", "warning": "yellow"}


@dataclass(frozen=True)
class Layout:
    """The terminal and the moment that lines are drawn for."""

    width: int | None
    """None for a pipe, whose lines are never cut."""
    now: int
    is_screen: bool = False
    """Whether the lines are redrawn in place, so that the terminal cannot be left to wrap them."""
    is_animated: bool = False

    def fits(self, columns: int) -> bool:
        return self.width is None or self.width >= columns

    def glyph(self, state: DisplayState | RunDisplayState) -> Text:
        style = _STYLES[state]
        return Text.assemble((style.glyph or (spinner(self.now / 1000) if self.is_animated else "●"), style.colour))

    def justify(self, left: Text, right: str) -> Text:
        """Put `right` at the right edge, and cut `left` to make room for it."""
        if not right:
            return left
        if self.width:
            left.truncate(max(self.width - len(right) - 2, self.width // 2), overflow="ellipsis", pad=True)
        return Text.assemble(left, "  ", (right if self.width else " ".join(right.split()), "dim"))


class Sentence(NamedTuple):
    """A line of a reason. The command that ends it is kept apart, so that it is never cut or broken."""

    words: str
    style: str = ""
    command: str = ""


def run_line(run: Summary, tree: Tree | None, layout: Layout, name_width: int = 0) -> Text:
    """Draw a run's line. With a `name_width`, it is a row in a table of runs."""
    state, name = tree.display_state if tree else run.state, Text(printable(run.workflow_name), "bold")
    style, is_in_table = _STYLES[state], name_width > 0
    if is_in_table or layout.width:
        name.truncate(name_width or (layout.width or 0) // 3, overflow="ellipsis", pad=is_in_table)
    label = Text(style.label.ljust(13 if is_in_table else 0), style.colour)
    run_id = Text(run.run_id[:8], "dim") if is_in_table or layout.fits(_TIME_WIDTH) else None
    tally = tree.tally if tree and (layout.fits(_TIME_WIDTH) or not is_in_table) else {}
    took = run.usage.duration_ms + (max(0, layout.now - tree.at) if tree and not style.glyph else 0)
    figures = "dry run" if run.simulated else dollars(run.usage.cost_usd)
    if layout.fits(_TIME_WIDTH):
        figures = _figures(run.usage.tokens, figures, duration(took), layout)
    elif is_in_table and not layout.fits(_COST_WIDTH):
        figures = ""
    left = Text.assemble(layout.glyph(state), " ", _joined(run_id, name, label, _progress(tally)))
    return layout.justify(left, figures)


def widest_name(layout: Layout) -> int:
    """Return the width that a table of runs has left for their names."""
    columns = {0: 27, _COST_WIDTH: 9, _TIME_WIDTH: 15, _TOKENS_WIDTH: 10}
    taken = sum(width for needed, width in columns.items() if layout.fits(needed))
    return max(8, min(layout.width - taken, 40)) if layout.width else sys.maxsize


def node_line(node: Node, guide: str, layout: Layout) -> Text:
    """Draw a node's line, after the `guide` that connects it to its parent."""
    lead = Text.assemble((guide, "dim"), layout.glyph(node.shown_state), " ")
    title, activity = _title(node), _activity(node, layout.now)
    ended_at = node.ended_at or (layout.now if node.state not in ("queued", "paused", *FINISHED) else None)
    took = duration(ended_at - node.started_at) if node.started_at and ended_at else ""
    spent = node.accounting
    figures = _figures(spent.tokens, dollars(spent.cost), took, layout) if spent and spent.tokens else took
    if node.model and layout.fits(_MODEL_WIDTH):
        figures = f"{printable(node.model).rpartition('/')[2].removesuffix(':off')[:24]} {figures:>25}".rstrip()
    if layout.width:
        room = layout.width - lead.cell_len - len(figures) - 2
        title.truncate(max(room // 2, room - activity.cell_len - 2, 8), overflow="ellipsis")
    return layout.justify(lead + _joined(title, activity), figures)


def reason_sentences(reason: Reason) -> list[Sentence]:
    """List a reason's question, then its choices or its message, then its likeliest command if those have none."""
    colour = "yellow" if reason.needs_person else "red" if reason.kind == "failed" else "dim"
    headline = first_line(reason.message)
    command = reason.command if reason.command and headline == reason.message else ""
    sentences = [Sentence(plain(headline.removesuffix(command)), colour, printable(command))]
    if reason.kind == "ask" and len(reason.advice) > 1:
        sentences = [_advice_sentence(each, colour) for each in reason.advice]
    if reason.kind in ("checkpoint", "ask") and reason.details:
        sentences.insert(0, Sentence(plain(first_line(reason.details[0])), "bold"))
    is_actionable = reason.needs_person or reason.kind in (*ENDED, "nulls", "legacy")
    if reason.advice and is_actionable and not sentences[-1].command:
        sentences.append(_advice_sentence(reason.advice[0]))
    return sentences


def _advice_sentence(advice: Advice, style: str = "") -> Sentence:
    return Sentence(f"{printable(advice.purpose)}: ", style, printable(advice.command))


def _figures(tokens: int, cost: str, took: str, layout: Layout) -> str:
    if not layout.fits(_TIME_WIDTH):
        return took
    return f"{f'{compact(tokens)} tok' if tokens and layout.fits(_TOKENS_WIDTH) else ''} {cost:>7} {took:>7}".lstrip()


def _title(node: Node) -> Text:
    prefix = printable("".join(f"{each} › " for each in node.trail))
    prefix += {"shell": "$ ", "tool": "tools."}.get(node.kind, "")
    style = "dim" if node.state == "queued" else "bold" if node.kind in ("phase", "function") else ""
    return Text.assemble((prefix, "dim"), (printable(node.title), style))


def _activity(node: Node, now: int) -> Text:
    if node.error:
        return Text(plain(first_line(node.error.message or node.error.code)), "red")
    return _joined(_progress(node.tally), *(_fact(each, now) for each in node.activity))


def _fact(fact: Fact, now: int) -> Text:
    text = plain(first_line(fact.text))
    if fact.since:
        text += f" {coarse_duration(now - fact.since)}"
    if fact.until:
        text += f" {coarse_duration(fact.until - now + 999)} more"  # a countdown rounds up
    return Text(text, _FACT_COLOURS[fact.tone])


def _progress(tally: Tally) -> Text | None:
    if not tally:
        return None
    done = Text(f"{tally.get('completed', 0):,}/{sum(tally.values()):,}", "dim")
    return _joined(done, Text(f"{tally['failed']:,} failed", "red") if tally.get("failed") else None)


def _joined(*parts: Text | None) -> Text:
    return Text("  ").join(part for part in parts if part)

"""One line for a run, a node or a reason. Each is made of users' text, which is cleaned here."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, FINISHED
from piewf_protocol.tree import Node, Reason, Tally, Tree
from piewfctl.progress.terminal import spinner
from piewfctl.text import dollars, duration, first_line, plain, printable

_TIGHT, _ROOMY, _WIDE = 50, 60, 100


class _Style(NamedTuple):
    word: str
    colour: str
    mark: str | None = None
    """None while it is at work."""


_STYLES = {
    "awaiting_input": _Style("waits for you", "bold yellow", "?"),
    "budget_exhausted": _Style("out of budget", "bold yellow", "!"),
    "interrupted": _Style("interrupted", "bold yellow", "!"),
    "paused": _Style("paused", "yellow", "‖"),
    "pausing": _Style("pausing", "yellow"),
    "retrying": _Style("retrying", "yellow"),
    "running": _Style("running", "cyan"),
    "waiting_for_child": _Style("waiting", "dim"),
    "queued": _Style("queued", "dim", "○"),
    "failed": _Style("failed", "red", "✗"),
    "stopped": _Style("stopped", "dim", "■"),
    "cancelled": _Style("cancelled", "dim", "■"),
    "completed": _Style("completed", "green", "✓"),
    # Not states, but what a person would rather know of a run that is `running`.
    "needs_person": _Style("needs you", "bold yellow", "!"),
    "stalled": _Style("stalled", "bold yellow", "!"),
    "held_up": _Style("waiting", "yellow", "○"),
}


@dataclass(frozen=True)
class Look:
    """What a picture depends on, beside the runs."""

    width: int | None
    """None for a pipe, whose lines are never cut."""
    now: int
    is_screen: bool = False
    """Whether it is redrawn in place, and so must wrap its own lines."""
    is_live: bool = False

    def has(self, columns: int) -> bool:
        return self.width is None or self.width >= columns

    def mark(self, state: str) -> Text:
        style = _STYLES[state]
        return Text.assemble((style.mark or (spinner(self.now / 1000) if self.is_live else "●"), style.colour))

    def spread(self, left: Text, right: str) -> Text:
        """The figures keep to the right edge, and the words give way."""
        if not right:
            return left
        if self.width:
            left.truncate(max(self.width - len(right) - 2, self.width // 2), overflow="ellipsis", pad=True)
        return Text.assemble(left, "  ", (right if self.width else " ".join(right.split()), "dim"))


def run_line(run: Summary, tree: Tree | None, look: Look, name_width: int = 0) -> Text:
    """With a `name_width`, it is one of a column of them."""
    state, name = _standing(run, tree), Text(printable(run.workflow_name), "bold")
    style = _STYLES[state]
    if name_width or look.width:
        name.truncate(name_width or (look.width or 0) // 3, overflow="ellipsis", pad=bool(name_width))
    word = Text(style.word.ljust(13 if name_width else 0), style.colour)
    has_id = name_width or look.has(_ROOMY)
    tally = tree.tally if tree and look.has(_ROOMY if name_width else 0) else {}
    left = _joined(Text(run.run_id[:8], "dim") if has_id else None, name, word, _progress(tally))
    took = run.usage.duration_ms + (max(0, look.now - tree.at) if tree and not style.mark else 0)
    cost = "dry run" if run.simulated else dollars(run.usage.cost_usd)
    figures = _figures(run.usage.tokens, cost, duration(took), look) if look.has(_ROOMY) else cost
    figures *= not name_width or look.has(_TIGHT)
    return look.spread(Text.assemble(look.mark(state), " ", left), figures)


def name_room(look: Look) -> int:
    """What a column of runs can spare for their names."""
    beside = 27 + 9 * look.has(_TIGHT) + 15 * look.has(_ROOMY) + 10 * look.has(_ROOMY + 20)
    return max(8, min(look.width - beside, 40)) if look.width else sys.maxsize


def _standing(run: Summary, tree: Tree | None) -> str:
    if tree is None or run.state != "running":
        return run.state
    if tree.why and tree.why[0].needs_person:
        return "stalled" if tree.why[0].kind == "stalled" else "needs_person"
    return "running" if any(reason.kind in ("running", "stopping", "legacy") for reason in tree.why) else "held_up"


def node_line(node: Node, guide: str, look: Look) -> Text:
    lead, title, doing = (
        Text.assemble((guide, "dim"), look.mark(_condition(node)), " "),
        _title(node),
        _doing(node, look),
    )
    ended_at = node.ended_at or (look.now if node.state not in ("queued", "paused", *FINISHED) else None)
    took = duration(max(0, ended_at - node.started_at)) if node.started_at and ended_at else ""
    spent = node.accounting
    figures = _figures(spent.tokens, dollars(spent.cost), took, look) if spent and spent.tokens else took
    if node.model and look.has(_WIDE):
        figures = f"{printable(node.model).rpartition('/')[2].removesuffix(':off')[:24]} {figures:>25}".rstrip()
    if look.width:
        room = look.width - lead.cell_len - len(figures) - 2
        title.truncate(max(room // 2, room - doing.cell_len - 2, 8), overflow="ellipsis")
    return look.spread(lead + _joined(title, doing), figures)


def reason_lines(reason: Reason, indent: str = "") -> list[Text]:
    """What is asked; then each of its choices, or the message and the likeliest command if that has none."""
    colour = "yellow" if reason.needs_person else "red" if reason.kind == "failed" else "dim"
    lines = [Text(indent + plain(first_line(reason.message)), colour)]
    if reason.kind == "ask" and len(reason.advice) > 1:
        lines = [Text(f"{indent}{each.purpose}: {printable(each.command)}", colour) for each in reason.advice]
    if reason.kind in ("checkpoint", "ask") and reason.details:
        lines.insert(0, Text(indent + plain(first_line(reason.details[0])), "bold"))
    if reason.advice and (reason.needs_person or reason.kind in (*ENDED, "nulls", "legacy")):
        purpose, command = reason.advice[0].purpose, printable(reason.advice[0].command)
        lines += [Text(f"{indent}{purpose}: {command}")] * ("piewfctl " not in lines[-1].plain)
    return lines


def _condition(node: Node) -> str:
    if node.kind in ("checkpoint", "ask") and node.state == "paused":
        return "awaiting_input"
    only_asks = node.kind in ("phase", "scope") and not node.tally.keys() & {"running", "retrying"}
    if only_asks and any(_condition(child) == "awaiting_input" for child in node.children):
        return "awaiting_input"
    return "stalled" if node.stalled else "failed" if node.exit_code else node.state


def _figures(tokens: int, cost: str, took: str, look: Look) -> str:
    if not look.has(_ROOMY):
        return took
    amount = f"{tokens / 1e6:.1f}M" if tokens >= 999_950 else f"{tokens / 1e3:.1f}k" if tokens >= 1000 else str(tokens)
    return f"{f'{amount} tok' if tokens and look.has(_ROOMY + 20) else ''} {cost:>7} {took:>7}".lstrip()


def _title(node: Node) -> Text:
    scopes = node.trail[:-1] if node.trail[-1:] == [node.title] else node.trail
    sign = {"shell": "$ ", "tool": "tools."}.get(node.kind, "")
    style = "dim" if node.state == "queued" else "bold" if node.kind in ("phase", "function") else ""
    return Text.assemble(
        (printable("".join(f"{each} › " for each in scopes)) + sign, "dim"), (printable(node.title), style)
    )


def _doing(node: Node, look: Look) -> Text:
    if node.error:
        return Text(plain(first_line(node.error.message or node.error.code)), "red")
    is_over = node.state in FINISHED
    facts = [
        (node.stalled and f"silent for {duration(look.now - (node.last_event_at or look.now))}", "yellow"),
        (not is_over and (node.attempt or 1) > 1 and f"attempt {node.attempt}", "yellow"),
        (node.attached and {"held": "held", "working": "in a pane"}[node.attached], "yellow"),
        (", ".join(call.name for call in node.tool_calls), "cyan"),
        (not is_over and node.until and f"{duration(max(0, node.until - look.now))} left", "dim"),
        (node.exit_code and f"exit {node.exit_code}", "yellow"),
        (node.reused and "reused", "blue"),
        (node.last_line and f"› {first_line(node.last_line)}", "dim"),
    ]
    return _joined(_progress(node.tally), *(Text(plain(str(fact)), colour) for fact, colour in facts if fact))


def _progress(tally: Tally) -> Text | None:
    if not tally:
        return None
    done = Text(f"{tally.get('completed', 0):,}/{sum(tally.values()):,}", "dim")
    return _joined(done, Text(f"{tally['failed']:,} failed", "red") if tally.get("failed") else None)


def _joined(*parts: Text | None) -> Text:
    return Text("  ").join(part for part in parts if part)

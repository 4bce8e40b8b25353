"""Fetches and draws the two views of `piewfctl watch`: one run, or all runs. Users' text is cleaned here."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Final, NamedTuple

from rich import get_console
from rich.text import Text

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import coarse_duration, compact, dollars, duration, progress
from piewf_protocol.methods import GetProviders, GetTree, List
from piewf_protocol.results import Advice, RunDisplayState, Summary
from piewf_protocol.states import ENDED, FINISHED, INACTIVE, NEEDS_PERSON
from piewf_protocol.tree import COMPOUND_KINDS, GROUP_KINDS, DisplayState, Fact, Node, Reason, Tally, Tree
from piewfctl.client import Client
from piewfctl.progress.terminal import spinner
from piewfctl.questions import MOST_SUMMARISED, change_lines, diff_advice
from piewfctl.text import budget_lines, cache_figures, cells, first_line, plain, printable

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
    "looping": _Style("looping", "bold yellow", "!"),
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
    took = run.usage.duration_ms + (max(0, layout.now - tree.at) if tree and run.clock_running else 0)
    figures = "dry run" if run.simulated else dollars(run.usage.cost_usd)
    if layout.fits(_TIME_WIDTH):
        figures = _figures(run.usage.new_tokens, figures, duration(took), layout)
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
    figures = _figures(spent.new_tokens, dollars(spent.cost), took, layout) if spent and spent.tokens else took
    if node.model and layout.fits(_MODEL_WIDTH):
        figures = f"{printable(node.model).rpartition('/')[2].removesuffix(':off')[:24]} {figures:>25}".rstrip()
    if layout.width:
        room = layout.width - lead.cell_len - len(figures) - 2
        title.truncate(max(room // 2, room - activity.cell_len - 2, 8), overflow="ellipsis")
    return layout.justify(lead + _joined(title, activity), figures)


def reason_sentences(reason: Reason) -> list[Sentence]:
    """List a reason's question, then its choices or its message, then its likeliest command if those have none."""
    colour = "yellow" if reason.needs_person else "red" if reason.kind == "failed" else "dim"
    sentences = [Sentence(plain(first_line(reason.message)), colour)]
    if reason.command and reason.before_command and "\n" not in reason.message:
        sentences = [Sentence(plain(reason.before_command), colour, printable(reason.command))]
    answers = [each for each in reason.advice if each.command.startswith("piewfctl respond ")]
    if reason.kind == "ask" and len(answers) > 1:
        sentences = [_advice_sentence(each, colour) for each in answers]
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
    style = "dim" if node.state == "queued" else "bold" if node.kind in ("phase", *COMPOUND_KINDS) else ""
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
    (finished, operations), failed = progress(tally), tally.get("failed", 0)
    return _joined(Text(f"{finished:,}/{operations:,}", "dim"), Text(f"{failed:,} failed", "red") if failed else None)


def _joined(*parts: Text | None) -> Text:
    return Text("  ").join(part for part in parts if part)


_ENDED_RUNS = 5
_BUSIEST = 3
_MAX_EXPLAINED = 100
_LEAST_OPERATIONS = 40
_DIFF_PERIOD_MS = 5000
_PRIORITY = {"running": 3, "retrying": 3, "waiting_for_child": 3, "paused": 3, "failed": 2, "queued": 0}
_WORKING = ("running", "retrying", "stalled", "looping")

NEVER_CUT: Final = "ignore"
"""The `overflow` of a line that ends in a command. The terminal wraps such a line, so that it can be copied."""

Block = list[Text]
"""Lines that are shown together or not at all, since half of a command is worse than none."""


@dataclass(frozen=True)
class RunView:
    """One run: its line, its budget, its tree, its last logs and why it is in its state."""

    tree: Tree
    changes: Sequence[list[Sentence]] = ()
    """What has changed in each worktree that has an open question."""

    @property
    def is_final(self) -> bool:
        """Whether the view can no longer change by itself."""
        return self.tree.run.state in INACTIVE

    def lines(self, layout: Layout, height: int | None) -> list[Text]:
        tree = self.tree
        head = [run_line(tree.run, tree, layout)]
        head += [Text(f"  cache {cache_figures(tree.run.usage)}", "dim")] if tree.run.usage.cache else []
        head += [Text(f"  budget {gauge}", "dim") for gauge in budget_lines(tree, tree.run.usage)]
        foot = [Text(f"· {plain(first_line(log))}", "dim") for log in tree.logs[-2:]]
        foot += [Text(f"! {plain(first_line(warning))}", "yellow") for warning in tree.warnings[-2:]]
        reasons = [_reason_block(reason, layout) for reason in tree.why if reason.kind != "running"]
        reasons += [_block(sentences, layout) for sentences in self.changes]
        most = max(1, height // 2 - 1) if height else None
        explanation = [Text(), *(_blocks_that_fit(reasons, most) or reasons[0][:most])] if reasons else []
        if height:
            foot = foot[: max(0, height - len(head) - len(explanation) - 6)]
        room = height and max(1, height - len(head) - len(foot) - len(explanation))
        return [*head, *_tree_lines(tree, layout, room), *foot, *explanation]


@dataclass(frozen=True)
class AllRunsView:
    """A line for each run, and below it what the run needs, waits on or is doing."""

    runs: list[tuple[Summary, Tree | None]]
    """Those that need a person come first."""
    machine: str
    is_final = False

    def lines(self, layout: Layout, height: int | None) -> list[Text]:
        """Draw the view. Every run gets its own line first; spare lines go to urgent reasons before the rest."""
        if not self.runs:
            return [Text(self.machine, "dim"), Text(), Text("There are no runs. `piewfctl demo` starts one.")]
        room = None if height is None else max(1, height - 2)
        shown = self.runs if room is None or len(self.runs) <= room else self.runs[: room - 1]
        longest = max((cells(run.workflow_name) for run, _ in shown), default=0)
        name_width = min(longest, widest_name(layout))
        blocks = [[run_line(run, tree, layout, name_width)] for run, tree in shown]
        spare = None if room is None else room - len(self.runs)
        for details in (_urgent_reasons, _other_reasons, _active_operations):
            for lines, (run, tree) in zip(blocks, shown, strict=True):
                extra = _blocks_that_fit(details(run, tree, layout), spare)
                lines += extra
                spare = None if spare is None else spare - len(extra)
        rest = [Text(f"… {len(self.runs) - len(shown):,} more", "dim")] if len(shown) < len(self.runs) else []
        return [self._heading(), Text(), *(line for lines in blocks for line in lines), *rest]

    def _heading(self) -> Text:
        needy = len([each for each in self.runs if _needs_person(*each)])
        going = len([run for run, _ in self.runs if run.state not in ENDED]) - needy
        needs = f"{needy:,} {'needs' if needy == 1 else 'need'} you · " if needy else ""
        return Text.assemble((needs, "bold yellow"), f"{going:,} going · ", (self.machine, "dim"))


View = RunView | AllRunsView


def fetch_run(run_id: str, client: Client, height: int | None) -> View:
    limit = None if height is None else max(height, _LEAST_OPERATIONS)
    tree = client.call(GetTree(run_id=run_id, limit=limit, why=True))
    asked_in = dict.fromkeys(each.worktree for each in tree.waiting_on[:MOST_SUMMARISED] if each.worktree)
    return RunView(tree, [_changes(client, run_id, name, tree.at // _DIFF_PERIOD_MS) for name in asked_in])


@lru_cache(MOST_SUMMARISED)
def _changes(client: Client, run_id: str, worktree: str, period: int) -> list[Sentence]:
    """Fetch a worktree's totals once in a `period`, since a `diff` costs far more than a tree."""
    totals = Sentence(plain(change_lines(client, run_id, worktree)[0]))
    return [totals, _advice_sentence(diff_advice(run_id, worktree))]


def fetch_all_runs(client: Client, height: int | None) -> View:
    listed = sorted(client.call(List(limit=_ENDED_RUNS)), key=lambda run: run.state in ("running", *ENDED))
    trees = {run.run_id: _fetch_tree(client, run) for run in listed[:_MAX_EXPLAINED] if run.state not in ENDED}
    runs = [(tree.run if (tree := trees.get(run.run_id)) else run, tree) for run in listed]
    runs.sort(key=lambda each: (not _needs_person(*each), each[0].state in ENDED, -each[0].created_at))
    machine = client.call(GetProviders())
    cap = "" if machine.daily_cost_usd is None else f" of {dollars(machine.daily_cost_usd)}"
    return AllRunsView(runs, f"{dollars(machine.today_usd)}{cap} today · {machine.agents}/{machine.max_agents} agents")


def _fetch_tree(client: Client, run: Summary) -> Tree | None:
    """Fetch a run's tree, or None if that fails, since one damaged run must not hide the others."""
    try:
        return client.call(GetTree(run_id=run.run_id, limit=_BUSIEST, why=True))
    except WorkflowError as error:
        if error.code == Code.DAEMON_UNAVAILABLE:
            raise
        return None


def _needs_person(run: Summary, tree: Tree | None) -> bool:
    return any(reason.needs_person for reason in tree.why) if tree else run.state in NEEDS_PERSON


def _blocks_that_fit(blocks: list[Block], room: int | None) -> list[Text]:
    lines: list[Text] = []
    for block in blocks:
        if room is not None and len(lines) + len(block) > room:
            break
        lines += block
    return lines


def _urgent_reasons(run: Summary, tree: Tree | None, layout: Layout) -> list[Block]:
    if tree is None:
        return [[Text(f"  {plain(first_line(str(run.error)))}", "red")]] if run.error else []
    urgent = [reason for reason in tree.why if reason.needs_person][:_BUSIEST]
    return [_reason_block(reason, layout, "  ") for reason in urgent]


def _other_reasons(run: Summary, tree: Tree | None, layout: Layout) -> list[Block]:
    reasons = [reason for reason in tree.why if not reason.needs_person and reason.kind != "running"] if tree else []
    return [_reason_block(reason, replace(layout, is_screen=False), "  ")[:1] for reason in reasons]


def _active_operations(run: Summary, tree: Tree | None, layout: Layout) -> list[Block]:
    if tree is None:
        return []
    operations = (node for node, _ in _rows(tree.nodes) if node.kind not in GROUP_KINDS)
    working = [node for node in operations if node.shown_state in _WORKING and not _holds_work(node)]
    blocks = [[node_line(node, "  ", layout)] for node in working]
    if (others := tree.working - len(working)) > 0:
        blocks.append([Text(f"  … {others:,} more at work", "dim")])
    return blocks


def _holds_work(node: Node) -> bool:
    """Tell whether it is a function or a landing, whose unfinished children are listed in its place."""
    return node.kind in COMPOUND_KINDS and bool(node.tally.keys() - FINISHED)


def _reason_block(reason: Reason, layout: Layout, indent: str = "") -> Block:
    return _block(reason_sentences(reason), layout, indent)


def _block(sentences: list[Sentence], layout: Layout, indent: str = "") -> Block:
    """Draw sentences. On a screen they wrap, and break before their command rather than within it."""
    lines = []
    for words, style, command in sentences:
        if layout.width is None or not layout.is_screen:
            lines.append(Text(indent + words + command, style, overflow=NEVER_CUT if command else None))
            continue
        width = max(1, layout.width - len(indent))
        parts = [words, command] if command and cells(words + command) > width else [words + command]
        lines += [Text(indent) + row for part in parts for row in Text(part, style).wrap(get_console(), width)]
    return lines


def _tree_lines(tree: Tree, layout: Layout, room: int | None) -> list[Text]:
    nodes, hidden = tree.nodes, tree.hidden
    rows = list(_rows(nodes))
    if room is not None and len(rows) > (room - 1 if hidden else room):
        kept = _most_important(nodes, room - 1)
        hidden += len([node for node, _ in rows if node.id not in kept and node.kind not in GROUP_KINDS])
        rows = list(_rows(nodes, kept))
    lines = [node_line(node, guide, layout) for node, guide in rows]
    return [*lines, Text(f"… {hidden:,} more", "dim")] if hidden else lines


def _most_important(nodes: list[Node], room: int) -> set[str]:
    """Choose the nodes to keep, each with its ancestors: active ones, then failed ones, then the latest to end."""

    def paths(siblings: list[Node], above: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
        for node in siblings:
            yield (*above, node)
            yield from paths(node.children, (*above, node))

    def priority(path: tuple[Node, ...]) -> tuple[bool, int, int]:
        node = path[-1]
        return node.stalled or node.display_state == "looping", _PRIORITY.get(node.state, 1), node.ended_at or 0

    kept: set[str] = set()
    for path in sorted(paths(nodes, ()), key=priority, reverse=True):
        if len(grown := kept | {node.id for node in path}) <= room:
            kept = grown
    return kept


def _rows(siblings: list[Node], kept: set[str] | None = None, stem: str = "") -> Iterator[tuple[Node, str]]:
    """Yield each kept node with the guide that connects it to its parent."""
    shown = [node for node in siblings if kept is None or node.id in kept]
    for node in shown:
        is_last = node is shown[-1]
        yield node, stem + ("└ " if is_last else "├ ")
        yield from _rows(node.children, kept, stem + ("  " if is_last else "│ "))

"""Fetches the two views of `watch`, one run or all runs, and fits each to a screen. Each fetch starts afresh."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from rich import get_console
from rich.text import Text

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import dollars
from piewf_protocol.methods import GetProviders, GetTree, List
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, FINISHED, INACTIVE, NEEDS_PERSON
from piewf_protocol.tree import GROUP_KINDS, Node, Reason, Tree
from piewfctl.client import Client
from piewfctl.text import budget_lines, cells, first_line, plain
from piewfctl.watch.lines import Layout, node_line, reason_sentences, run_line, widest_name

_ENDED_RUNS = 5
_BUSIEST = 3
_MAX_EXPLAINED = 100
_LEAST_OPERATIONS = 40
_PRIORITY = {"running": 3, "retrying": 3, "waiting_for_child": 3, "paused": 3, "failed": 2, "queued": 0}
_WORKING = ("running", "retrying", "stalled")

NEVER_CUT: Final = "ignore"
"""The `overflow` of a line that ends in a command. The terminal wraps such a line, so that it can be copied."""

Block = list[Text]
"""Lines that are shown together or not at all, since half of a command is worse than none."""


@dataclass(frozen=True)
class RunView:
    """One run: its line, its budget, its tree, its last logs and why it is in its state."""

    tree: Tree

    @property
    def is_final(self) -> bool:
        """Whether the view can no longer change by itself."""
        return self.tree.run.state in INACTIVE

    def lines(self, layout: Layout, height: int | None) -> list[Text]:
        tree = self.tree
        head = [run_line(tree.run, tree, layout)]
        head += [Text(f"  budget {gauge}", "dim") for gauge in budget_lines(tree, tree.run.usage)]
        foot = [Text(f"· {plain(first_line(log))}", "dim") for log in tree.logs[-2:]]
        foot += [Text(f"! {plain(first_line(warning))}", "yellow") for warning in tree.warnings[-2:]]
        reasons = [_reason_block(reason, layout) for reason in tree.why if reason.kind != "running"]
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
    return RunView(client.call(GetTree(run_id=run_id, limit=limit, why=True)))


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
    """Tell whether it is a function whose unfinished children are listed in its place."""
    return node.kind == "function" and bool(node.tally.keys() - FINISHED)


def _reason_block(reason: Reason, layout: Layout, indent: str = "") -> Block:
    """Draw a reason. On a screen its sentences wrap, and break before their command rather than within it."""
    lines = []
    for words, style, command in reason_sentences(reason):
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
        return node.stalled, _PRIORITY.get(node.state, 1), node.ended_at or 0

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

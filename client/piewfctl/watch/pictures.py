"""What `watch` asks the daemon, and how that is fitted to a screen. Nothing is remembered from one to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rich import get_console
from rich.cells import cell_len
from rich.text import Text

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetProviders, GetTree, List
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, INACTIVE, NEEDS_PERSON
from piewf_protocol.tree import Node, Tree
from piewfctl.client import Client
from piewfctl.gauges import gauges
from piewfctl.text import dollars, first_line, plain
from piewfctl.watch.lines import Look, name_room, node_line, reason_lines, run_line

_ENDED_RUNS = 5
_BUSIEST = 3
_MOST_EXPLAINED = 100
_LEAST_OPERATIONS = 40
_URGENCY = {"running": 3, "retrying": 3, "waiting_for_child": 3, "paused": 3, "failed": 2, "queued": 0}

Passage = list[Text]
"""Lines that are shown together or not at all, since half of a command is worse than none."""


class _Row(NamedTuple):
    node: Node
    guide: str


@dataclass(frozen=True)
class RunPicture:
    tree: Tree

    @property
    def is_final(self) -> bool:
        return self.tree.run.state in INACTIVE

    def lines(self, look: Look, height: int | None) -> list[Text]:
        tree = self.tree
        head = [run_line(tree.run, tree, look)]
        head += [Text(f"  budget {gauge}", "dim") for gauge in gauges(tree, tree.run.usage)]
        foot = [Text(f"· {plain(first_line(log))}", "dim") for log in tree.logs[-2:]]
        foot += [Text(f"! {plain(first_line(warning))}", "yellow") for warning in tree.warnings[-2:]]
        reasons = [_wrapped(reason_lines(reason), look) for reason in tree.why if reason.kind != "running"]
        most = max(1, height // 2 - 1) if height else None
        told = [Text(), *(_whole(reasons, most) or reasons[0][:most])] if reasons else []
        if height:
            foot = foot[: max(0, height - len(head) - len(told) - 6)]
        room = height and max(1, height - len(head) - len(foot) - len(told))
        return [*head, *_tree_lines(tree, look, room), *foot, *told]


@dataclass(frozen=True)
class Overview:
    runs: list[tuple[Summary, Tree | None]]
    """In order of attention."""
    machine: str
    is_final = False

    def lines(self, look: Look, height: int | None) -> list[Text]:
        """Every run has its line before any has more, and a person's errands come before the work."""
        if not self.runs:
            return [Text(self.machine, "dim"), Text(), Text("There are no runs. `piewfctl demo` starts one.")]
        room = None if height is None else max(1, height - 2)
        shown = self.runs if room is None or len(self.runs) <= room else self.runs[: room - 1]
        longest = max((cell_len(run.workflow_name) for run, _ in shown), default=0)
        name_width = min(longest, name_room(look))
        blocks = [[run_line(run, tree, look, name_width)] for run, tree in shown]
        spare = None if room is None else room - len(self.runs)
        for more in (_errands, _holdups, _work):
            for block, (run, tree) in zip(blocks, shown, strict=True):
                extra = _whole(more(run, tree, look), spare)
                block += extra
                spare = None if spare is None else spare - len(extra)
        rest = [Text(f"… {len(self.runs) - len(shown):,} more", "dim")] * (len(shown) < len(self.runs))
        return [self._heading(), Text(), *(line for block in blocks for line in block), *rest]

    def _heading(self) -> Text:
        needy = sum(_needs_person(*each) for each in self.runs)
        going = sum(run.state not in ENDED for run, _ in self.runs) - needy
        errands = f"{needy:,} {'needs' if needy == 1 else 'need'} you · " if needy else ""
        return Text.assemble((errands, "bold yellow"), f"{going:,} going · ", (self.machine, "dim"))


Picture = RunPicture | Overview


def one_run(run_id: str, client: Client, height: int | None) -> Picture:
    limit = None if height is None else max(height, _LEAST_OPERATIONS)
    return RunPicture(client.call(GetTree(run_id=run_id, limit=limit, why=True)))


def all_runs(client: Client, height: int | None) -> Picture:
    listed = sorted(client.call(List(limit=_ENDED_RUNS)), key=lambda run: run.state in ("running", *ENDED))
    trees = {run.run_id: _tree(client, run) for run in listed[:_MOST_EXPLAINED] if run.state not in ENDED}
    runs = [(tree.run if (tree := trees.get(run.run_id)) else run, tree) for run in listed]
    runs.sort(key=lambda each: (not _needs_person(*each), each[0].state in ENDED, -each[0].created_at))
    machine = client.call(GetProviders())
    cap = "" if machine.daily_cost_usd is None else f" of {dollars(machine.daily_cost_usd)}"
    return Overview(runs, f"{dollars(machine.today_usd)}{cap} today · {machine.agents}/{machine.max_agents} agents")


def _tree(client: Client, run: Summary) -> Tree | None:
    """One run's trouble must not hide the others."""
    try:
        return client.call(GetTree(run_id=run.run_id, limit=_BUSIEST, why=True))
    except WorkflowError as error:
        if error.code == Code.DAEMON_UNAVAILABLE:
            raise
        return None


def _needs_person(run: Summary, tree: Tree | None) -> bool:
    return any(reason.needs_person for reason in tree.why) if tree else run.state in NEEDS_PERSON


def _whole(passages: list[Passage], room: int | None) -> list[Text]:
    """As many of the first as fit."""
    lines: list[Text] = []
    for passage in passages:
        if room is not None and len(lines) + len(passage) > room:
            break
        lines += passage
    return lines


def _errands(run: Summary, tree: Tree | None, look: Look) -> list[Passage]:
    if tree is None:
        return [[Text(f"  {plain(first_line(str(run.error)))}", "red")]] if run.error else []
    urgent = [reason for reason in tree.why if reason.needs_person][:_BUSIEST]
    return [_wrapped(reason_lines(reason), look, "  ") for reason in urgent]


def _holdups(run: Summary, tree: Tree | None, look: Look) -> list[Passage]:
    holdups = [reason for reason in tree.why if not reason.needs_person and reason.kind != "running"] if tree else []
    return [reason_lines(reason, "  ")[:1] for reason in holdups]


def _work(run: Summary, tree: Tree | None, look: Look) -> list[Passage]:
    if tree is None:
        return []
    leaves = [row.node for row in _rows(tree.nodes) if row.node.kind not in ("phase", "scope")]
    lines = [[node_line(node, "  ", look)] for node in leaves if node.state in ("running", "retrying")]
    others = tree.tally.get("running", 0) + tree.tally.get("retrying", 0) - len(lines)
    return lines + [[Text(f"  … {others:,} more at work", "dim")]] * (others > 0)


def _wrapped(lines: list[Text], look: Look, indent: str = "") -> list[Text]:
    """These end in a command, so they are never cut, and they break before it rather than within it."""
    if look.width is None or not look.is_screen:
        return [Text(indent) + line for line in lines]
    width = max(1, look.width - len(indent))
    parts = (part for line in lines for part in line.divide(_before_command(line) if line.cell_len > width else []))
    return [Text(indent) + row for part in parts for row in part.wrap(get_console(), width)]


def _before_command(line: Text) -> list[int]:
    return [at + 2] if (at := line.plain.rfind(": piewfctl ")) >= 0 else []


def _tree_lines(tree: Tree, look: Look, room: int | None) -> list[Text]:
    nodes, hidden = tree.nodes, tree.hidden
    rows = list(_rows(nodes))
    if room is not None and len(rows) + bool(hidden) > room:
        kept = _worthiest(nodes, room - 1)
        hidden += sum(row.node.id not in kept and row.node.kind not in ("phase", "scope") for row in rows)
        rows = list(_rows(nodes, kept))
    lines = [node_line(node, guide, look) for node, guide in rows]
    return lines + [Text(f"… {hidden:,} more", "dim")] * bool(hidden)


def _worthiest(nodes: list[Node], room: int) -> set[str]:
    """What is going on, then what went wrong, then what has just finished; each with the groups around it."""

    def lineages(siblings: list[Node], above: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
        for node in siblings:
            yield (*above, node)
            yield from lineages(node.children, (*above, node))

    def interest(lineage: tuple[Node, ...]) -> tuple[bool, int, int]:
        node = lineage[-1]
        return node.stalled, _URGENCY.get(node.state, 1), node.ended_at or 0

    kept: set[str] = set()
    for lineage in sorted(lineages(nodes, ()), key=interest, reverse=True):
        if len(grown := kept | {node.id for node in lineage}) <= room:
            kept = grown
    return kept


def _rows(siblings: list[Node], kept: set[str] | None = None, stem: str = "") -> Iterator[_Row]:
    shown = [node for node in siblings if kept is None or node.id in kept]
    for node in shown:
        is_last = node is shown[-1]
        yield _Row(node, stem + ("└ " if is_last else "├ "))
        yield from _rows(node.children, kept, stem + ("  " if is_last else "│ "))

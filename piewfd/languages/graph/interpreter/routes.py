"""Choose the edge to follow out of a node, and find where parallel branches meet."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import accumulate

from piewf_protocol.graph import EdgeReason, Graph, GraphEdge, GraphNode
from piewfd.languages.graph.interpreter.context import Context, NodeResult

_HOTKEY = re.compile(r"\[(\w+)\]\s*|(\w)\)\s*|(\w) - ")

Random = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Transition:
    """A move to the next node. `edge` is None if the move follows no edge, as with a jump or a retry target."""

    target: str
    reason: EdgeReason
    edge: GraphEdge | None = None


def split_hotkey(label: str) -> tuple[str, str]:
    """Split a label into its hotkey and text. `[K] Keep`, `K) Keep`, `K - Keep` and `Keep` are all `("k", "keep")`."""
    label = label.strip().lower()
    if found := _HOTKEY.match(label):
        return next(filter(None, found.groups())), label[found.end() :]
    return label[:1], label


class Routes:
    """A graph with its edges indexed by their source."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.start = next(node for node in graph.nodes.values() if node.handler == "start")
        self.outgoing: defaultdict[str, list[GraphEdge]] = defaultdict(list)
        for edge in graph.edges:
            self.outgoing[edge.source].append(edge)

    async def choose(self, node: GraphNode, result: NodeResult, context: Context, draw: Random) -> Transition | None:
        """Choose the next node: by jump, condition, preferred label, suggested ID, plain edge, then retry target."""
        if result.jump_to_node:
            return Transition(result.jump_to_node, "jump")
        edges = self.outgoing[node.id]
        if matching := [edge for edge in edges if edge.condition and context.satisfies(edge.condition, result)]:
            return await _pick_edge(matching, "condition", node, draw)
        plain = [] if result.is_dead_end else [edge for edge in edges if not edge.condition]
        if result.preferred_label:
            _, wanted = split_hotkey(result.preferred_label)
            named = [edge for edge in plain if edge.label and split_hotkey(edge.label)[1] == wanted]
            # If two labels differ only in their hotkeys, prefer the edge that the person chose.
            for edge in sorted(named, key=lambda each: each.target not in result.suggested_next_ids):
                return Transition(edge.target, "preferred_label", edge)
        for target in result.suggested_next_ids:
            if found := next((edge for edge in plain if edge.target == target), None):
                return Transition(target, "suggested_next", found)
        if plain:
            return await _pick_edge(plain, "unconditional", node, draw)
        fallback = self.retry_target(node) if result.status == "failed" else None
        return Transition(fallback, "retry_target") if fallback else None

    def retry_target(self, node: GraphNode) -> str | None:
        graph = self.graph
        named = (node.retry_target, node.fallback_retry_target, graph.retry_target, graph.fallback_retry_target)
        return next((target for target in named if target in graph.nodes), None)

    def common_successor(self, branches: list[str]) -> str | None:
        """Return a node that every one of `branches` has a direct edge to, if there is one."""
        common = set.intersection(*({edge.target for edge in self.outgoing[name]} for name in branches))
        return min(common, default=None)

    def meeting_point(self, fork: str, branches: list[str]) -> str | None:
        """Return the nearest fan-in that all branches reach, or else the nearest node that they all reach."""
        first, *others = (self._reached_from(each, fork) for each in branches)
        common = [node for node in first if all(node in other for other in others)]
        fan_ins = [node for node in common if self.graph.nodes[node].handler == "parallel.fan_in"]
        return next(iter(fan_ins or common), None)

    def _reached_from(self, origin: str, excluded: str) -> dict[str, None]:
        """List the nodes reachable from `origin` without passing through `excluded`, nearest first."""
        queue, reached = [origin], {origin: None}
        for node in queue:
            for edge in self.outgoing[node]:
                if edge.target not in reached and edge.target != excluded:
                    reached[edge.target] = None
                    queue.append(edge.target)
        return reached


async def _pick_edge(edges: list[GraphEdge], reason: EdgeReason, node: GraphNode, draw: Random) -> Transition:
    if node.selection == "random" and len(edges) > 1:
        bounds = list(accumulate(max(edge.weight, 1) for edge in edges))
        point = await draw() * bounds[-1]
        best = next(edge for edge, bound in zip(edges, bounds, strict=True) if point < bound)
    else:
        best = min(edges, key=lambda edge: (-edge.weight, edge.target))
    return Transition(best.target, reason, best)

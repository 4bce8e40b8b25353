"""The ways out of a graph's nodes."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import accumulate

from piewf_protocol.graph import Graph, GraphEdge, GraphNode
from piewf_protocol.stages import EdgeReason
from piewfd.languages.graph.interpreter.context import Context
from piewfd.languages.graph.interpreter.outcomes import Outcome

_HOTKEY = re.compile(r"\[(\w+)\]\s*|(\w)\)\s*|(\w) - ")

Draw = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Way:
    target: str
    reason: EdgeReason
    edge: GraphEdge | None = None


def split_hotkey(label: str) -> tuple[str, str]:
    """`[K] Keep`, `K) Keep`, `K - Keep` and `Keep` all give `("k", "keep")`."""
    label = label.strip().lower()
    if found := _HOTKEY.match(label):
        return next(filter(None, found.groups())), label[found.end() :]
    return label[:1], label


class Routes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.start = next(node for node in graph.nodes.values() if node.handler == "start")
        self.out_of: defaultdict[str, list[GraphEdge]] = defaultdict(list)
        for edge in graph.edges:
            self.out_of[edge.source].append(edge)

    async def choose(self, node: GraphNode, outcome: Outcome, context: Context, draw: Draw) -> Way | None:
        if outcome.jump_to_node:
            return Way(outcome.jump_to_node, "jump")
        edges = self.out_of[node.id]
        if holding := [edge for edge in edges if edge.condition and context.satisfies(edge.condition, outcome)]:
            return await _best(holding, "condition", node, draw)
        plain = [] if outcome.is_dead_end else [edge for edge in edges if not edge.condition]
        if outcome.preferred_label:
            _, wanted = split_hotkey(outcome.preferred_label)
            named = [edge for edge in plain if edge.label and split_hotkey(edge.label)[1] == wanted]
            # Of two that differ only in their hotkeys, a person means the one that they chose.
            for edge in sorted(named, key=lambda each: each.target not in outcome.suggested_next_ids):
                return Way(edge.target, "preferred_label", edge)
        for target in outcome.suggested_next_ids:
            if found := next((edge for edge in plain if edge.target == target), None):
                return Way(target, "suggested_next", found)
        if plain:
            return await _best(plain, "unconditional", node, draw)
        fallback = self.retry_target(node) if outcome.status == "failed" else None
        return Way(fallback, "retry_target") if fallback else None

    def retry_target(self, node: GraphNode) -> str | None:
        graph = self.graph
        named = (node.retry_target, node.fallback_retry_target, graph.retry_target, graph.fallback_retry_target)
        return next((target for target in named if target in graph.nodes), None)

    def common_successor(self, branches: list[str]) -> str | None:
        return min(set.intersection(*({edge.target for edge in self.out_of[each]} for each in branches)), default=None)

    def meeting_point(self, fork: str, branches: list[str]) -> str | None:
        """For branches of several nodes: the nearest fan-in that all reach, or else the nearest node."""
        first, *others = (self._reached_from(each, fork) for each in branches)
        common = [node for node in first if all(node in other for other in others)]
        fan_ins = [node for node in common if self.graph.nodes[node].handler == "parallel.fan_in"]
        return next(iter(fan_ins or common), None)

    def _reached_from(self, origin: str, barred: str) -> dict[str, None]:
        """Nearest first."""
        queue, reached = [origin], {origin: None}
        for node in queue:
            for edge in self.out_of[node]:
                if edge.target not in reached and edge.target != barred:
                    reached[edge.target] = None
                    queue.append(edge.target)
        return reached


async def _best(edges: list[GraphEdge], reason: EdgeReason, node: GraphNode, draw: Draw) -> Way:
    if node.selection == "random" and len(edges) > 1:
        bounds = list(accumulate(max(edge.weight, 1) for edge in edges))
        point = await draw() * bounds[-1]
        best = next(edge for edge, bound in zip(edges, bounds, strict=True) if point < bound)
    else:
        best = min(edges, key=lambda edge: (-edge.weight, edge.target))
    return Way(best.target, reason, best)

"""Takes a graph one stage at a time: run the node, update the context, choose an edge, and commit."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy, EdgeSelected, StageFinished, StageStarted, Turn
from piewf_protocol.graph import Configuration, Graph, GraphEdge, GraphNode
from piewf_protocol.scope import OperationKind
from piewfd.engine.program import Annotate
from piewfd.languages.graph.interpreter.context import (
    Context,
    DeadEnd,
    GraphFailed,
    History,
    NodeResult,
    build_preamble,
    payloads,
)
from piewfd.languages.graph.interpreter.driver import CallSite, Driver
from piewfd.languages.graph.interpreter.hooks import Hooks
from piewfd.languages.graph.interpreter.routes import Routes, Transition

_DRY_RUN_MAX_VISITS = 10

ModelMode = Literal["agent", "prompt", "cli"]


@dataclass(frozen=True)
class GraphRun:
    """The state that all traversals of a run share: the top-level one, parallel branches and child graphs."""

    driver: Driver
    configuration: Configuration
    hooks: Hooks
    run_id: str
    is_dry: bool
    run_node: Callable[["Stage"], Awaitable[tuple[NodeResult, int]]]
    """Runs a stage's node, and returns its result and its number of retries. Some nodes start traversals in turn."""
    visits: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """Visit counts, keyed by the enclosing manager nodes and then the node."""
    turns: Counter[str] = field(default_factory=Counter)
    """Turn counts, keyed by thread."""


@dataclass
class TimeBudget:
    """The working time that a manager node allows its child graph."""

    limit_ms: float = math.inf
    used_ms: int = 0

    @property
    def left_ms(self) -> float:
        return self.limit_ms - self.used_ms

    @property
    def is_exhausted(self) -> bool:
        return self.left_ms <= 0

    def clamp(self, wanted_ms: int | None) -> int | None:
        """Limit a duration to the time that is left. None means unlimited."""
        least = min(math.inf if wanted_ms is None else wanted_ms, max(self.left_ms, 1))
        return None if least == math.inf else int(least)

    def note_timeout(self, timeout_ms: int | None) -> None:
        """Use up the budget if it was the budget that set this timeout."""
        if timeout_ms is not None and timeout_ms >= self.left_ms:
            self.used_ms += timeout_ms


@dataclass(frozen=True)
class Stage:
    """One visit to one node, with everything that is needed to run it."""

    traversal: "Traversal"
    node: GraphNode
    site: CallSite
    preamble: str
    thread: str | None
    """The name of the conversation that it continues, if the fidelity is `full`."""

    async def call(self, kind: OperationKind, subject: str, turn: Turn | None = None, /, **options: Json) -> Json:
        return await self.traversal.run.driver.call(self.site, kind, subject, turn, label=self.node.label, **options)

    def timeout_ms(self, default: int | None = None) -> int | None:
        return self.traversal.time_budget.clamp(self.node.timeout_ms or default)

    def hook_input(self, **more: Json) -> dict[str, Json]:
        return {"node_id": self.node.id, "node_label": self.node.label, "handler_type": self.node.handler, **more}


@dataclass
class Traversal:
    """One sequential path through a graph: the whole run, a parallel branch or a child graph."""

    run: GraphRun
    routes: Routes
    site: CallSite
    seed: dict[str, Json]
    """The initial context, which is restored when a loop restarts."""
    next: GraphNode | None
    until: str | None = None
    """For a branch, the node at which it joins the others."""
    managers: tuple[str, ...] = ()
    time_budget: TimeBudget = field(default_factory=TimeBudget)
    commit: str | None = None
    history: History = field(default_factory=dict)

    context: Context = field(default_factory=Context)
    result: NodeResult = field(default_factory=NodeResult)
    """The latest stage's result. A conditional node leaves it unchanged."""
    path: list[str] = field(default_factory=list)
    visits: Counter[str] = field(default_factory=Counter)
    """The counts that visit limits apply to. Unlike the run's counts, they start anew in each child graph."""
    _goal_gates: dict[str, NodeResult] = field(default_factory=dict)
    _failures: Counter[str] = field(default_factory=Counter)
    _restarts: Counter[str] = field(default_factory=Counter)
    _edge: GraphEdge | None = None
    _restart_count: int = 0

    @property
    def graph(self) -> Graph:
        return self.routes.graph

    def branch(self, site: CallSite, first: GraphNode, edge: GraphEdge, until: str | None) -> "Traversal":
        """Create the traversal of a parallel branch, with a copy of the context."""
        time_budget, seed = replace(self.time_budget), dict(self.context.values)
        return Traversal(
            *(self.run, self.routes, site, seed, first, until, self.managers, time_budget, self.commit),
            history=dict(self.history),
            visits=self.visits,
            _failures=self._failures,
            _restarts=self._restarts,
            _edge=edge,
        )

    def rejoin(self, branch: "Traversal") -> None:
        """Merge a finished branch's history, goal gates and time into this traversal. Its context is dropped."""
        for name in branch.path:
            if name in branch.history:
                self._add_to_history(*branch.history[name])
        self._goal_gates |= branch._goal_gates
        self.time_budget.used_ms = max(self.time_budget.used_ms, branch.time_budget.used_ms)

    def child(self, site: CallSite, manager: str, graph: Graph, time_budget: TimeBudget) -> "Traversal":
        """Create the traversal of a manager node's child graph."""
        routes, seed = Routes(graph), self.context.values | graph_context(graph)
        managers = (*self.managers, manager)
        return Traversal(self.run, routes, site, seed, routes.start, None, managers, time_budget, self.commit)

    async def run_to_end(self) -> None:
        while self.next:
            await self.step()

    async def step(self, *, advance: bool = True) -> None:
        """Run the next stage and commit its work. Unless `advance` is false, also choose the node after it."""
        assert self.next
        stage, self.next = self._enter(self.next), None
        if stage.node.handler == "exit":
            return self.run.driver.emit(Annotate(StageFinished(scope=stage.site.scope, status="succeeded")))
        decision = await self.run.hooks.fire("stage_start", stage.site, **stage.hook_input())
        result, retries = NodeResult("skipped", notes=decision.reason), 0
        if decision.decision != "skip":
            result, retries = await self.run.run_node(stage)
        result = replace(result, scope=stage.site.scope)
        try:
            await self._finish(stage, result, retries)
            move = await self._choose_transition(stage, result) if advance else None
        except GraphFailed:
            await self._commit(stage, result, None)
            raise
        return await self._commit(stage, result, move)

    def _enter(self, node: GraphNode) -> Stage:
        run, graph, edge = self.run, self.graph, self._edge
        self._count_visit(node)
        fidelity = (edge and edge.fidelity) or node.fidelity or graph.default_fidelity
        thread = (edge and edge.thread_id) or node.thread_id or graph.default_thread
        thread = thread or next(iter(node.classes or self.path[-1:]), None)
        bookkeeping = {
            "current_node": node.id,
            "internal.fidelity": fidelity,
            "internal.thread_id": thread,
            "internal.node_visit_count": self.visits[node.id],
        }
        bookkeeping |= {f"thread.{thread}.current_node": node.id} if thread else {}
        changes = self.context.update(bookkeeping if self.context.values else self.seed | bookkeeping)
        text, (mode, provider, model) = "", model_use(node)
        if mode:
            goal = graph.goal or str(self.context.values.get("graph.goal", ""))
            text = build_preamble(fidelity, goal, run.run_id, self.history, self.context)
            changes |= self.context.update({"current.preamble": text})

        site = self.site.within("node", node.id, CallPolicy(reuse="superseded_failures"))
        visit = run.visits[(*self.managers, node.id)]
        fields = {"visit": visit, "label": node.label, "handler": node.handler, "context": changes}
        run.driver.emit(Annotate(StageStarted(scope=site.scope, mode=mode, provider=provider, model=model, **fields)))  # type: ignore[arg-type]
        self.path.append(node.id)
        return Stage(self, node, site, text, self._conversation_name(thread) if thread and fidelity == "full" else None)

    def _count_visit(self, node: GraphNode) -> None:
        self.visits[node.id] += 1
        self.run.visits[(*self.managers, node.id)] += 1
        limits = {"Its `max_visits`": node.max_visits, "The graph's `max_node_visits`": self.graph.max_node_visits}
        if self.run.is_dry and not self.graph.max_node_visits:
            limits["The limit of a dry run, in which every stage succeeds,"] = _DRY_RUN_MAX_VISITS
        for name, limit in limits.items():
            if limit and self.visits[node.id] >= limit and node.handler not in ("start", "exit"):
                message = f"The run has reached {node.id} {limit} times, and may be stuck in a loop. {name} is {limit}."
                raise GraphFailed(message, node.line)

    def _conversation_name(self, thread: str) -> str:
        """Name a thread's conversation. Each parallel branch has its own, and so has each loop restart."""
        owners = [frame.name for frame in self.site.scope if frame.kind == "node" or frame.kind == "branch"]
        return "/".join([*owners, thread]) + (f"#{self._restart_count + 1}" if self._restart_count else "")

    async def _finish(self, stage: Stage, result: NodeResult, retries: int) -> None:
        node, failure, repeats = stage.node, result.failure, 0
        if failure and failure.failure_class in ("deterministic", "structural"):
            repeats = self._failures[failure.signature] = self._failures[failure.signature] + 1
        self.context.update(result.updates)
        derived: dict[str, Json] = {f"internal.retry_count.{node.id}": retries}
        if node.handler != "conditional":
            self.result = result
            derived |= {
                "outcome": result.status,
                "failure_class": result.failure_class or "",
                "failure_signature": failure.signature if failure else "",
            }
            derived |= {"preferred_label": result.preferred_label} if result.preferred_label else {}
        if node.handler not in ("start", "conditional", "wait"):
            self._add_to_history(node, result)
        if node.goal_gate:
            self._goal_gates[node.id] = result
        finished = StageFinished(
            scope=stage.site.scope,
            status=result.status,
            preferred_label=result.preferred_label,
            suggested_next_ids=result.suggested_next_ids,
            jump_to_node=result.jump_to_node,
            notes=result.notes,
            failure=failure,
            repeats=repeats,
            updates=payloads(result.updates),
            context=self.context.update(derived),
        )
        self.run.driver.emit(Annotate(finished))
        hook_input = stage.hook_input(status=result.status, failure_reason=failure and failure.message)
        await self.run.hooks.fire("stage_failed" if failure else "stage_complete", stage.site, **hook_input)
        self._check_repeated_failure(repeats, node, result)

    def _add_to_history(self, node: GraphNode, result: NodeResult) -> None:
        self.history.pop(node.id, None)
        self.history[node.id] = node, result

    def _check_repeated_failure(self, repeats: int, node: GraphNode, result: NodeResult) -> None:
        if result.failure and repeats >= self.graph.loop_restart_signature_limit > 0:
            message = f"{node.id} has failed {repeats} times in the same way: {result.failure.signature}"
            raise GraphFailed(f"{message}\n{result.failure.message}", node.line, result)

    async def _choose_transition(self, stage: Stage, own: NodeResult) -> Transition | None:
        node, driver = stage.node, self.run.driver
        latest = replace(self.result, jump_to_node=None, is_dead_end=False) if node.handler == "conditional" else own
        move = await self.routes.choose(node, latest, self.context, lambda: driver.call(stage.site, "random", node.id))
        if move is None:
            if latest.failure:
                message = f"{node.id} failed, and there is no edge or `retry_target` to follow."
                raise DeadEnd(f"{message}\n{latest.failure.message}", node.line, latest)
            return None
        move = await self._apply_edge_hooks(stage, move)
        if move.edge and move.edge.loop_restart and own.failure:
            if own.failure.failure_class != "transient_infra":
                message = f"{node.id} failed, and only a transient failure may restart the loop:"
                raise GraphFailed(f"{message} {own.failure.signature}\n{own.failure.message}", move.edge.line, own)
            self._restarts[own.failure.signature] += 1
            self._check_repeated_failure(self._restarts[own.failure.signature], node, own)
        is_leaving = self.graph.nodes[move.target].handler == "exit" and move.target != self.until
        return self._check_goal_gates(move) if is_leaving else move

    async def _apply_edge_hooks(self, stage: Stage, move: Transition) -> Transition:
        label = move.edge and move.edge.label
        hook_input = {"node_id": stage.node.id, "edge_from": stage.node.id, "edge_to": move.target, "edge_label": label}
        decision = await self.run.hooks.fire("edge_selected", stage.site, **hook_input)
        if decision.decision != "override":
            return move
        if decision.edge_to is None or decision.edge_to not in self.graph.nodes:
            raise GraphFailed(f"A hook set `edge_to` to {decision.edge_to!r}, which is not a node of the graph.")
        return Transition(decision.edge_to, "hook")

    def _check_goal_gates(self, to_exit: Transition) -> Transition:
        """Allow the move to the exit if every goal gate has succeeded, and otherwise go to a gate's retry target."""
        for name, result in self._goal_gates.items():
            if result.status not in ("succeeded", "partially_succeeded"):
                gate = self.graph.nodes[name]
                target = self.routes.retry_target(gate)
                if target is None or self.graph.nodes[target].handler == "exit":
                    cause = f"\n{result.failure.message}" if result.failure else ""
                    message = f"The goal gate {name} has not succeeded, and has no `retry_target` to go back to.{cause}"
                    raise GraphFailed(message, gate.line, result)
                return Transition(target, "goal_gate")
        return to_exit

    async def _commit(self, stage: Stage, result: NodeResult, move: Transition | None) -> None:
        node, run = stage.node, self.run
        artifacts = run.configuration.artifacts or None
        saved = await stage.call(
            "commit", node.id, status=result.status, artifacts=artifacts, always=node.handler != "start"
        )
        self.commit = saved.get("commit")
        self.time_budget.used_ms += saved.get("elapsedMs", 0)

        restart = bool(move and move.edge and move.edge.loop_restart)
        repeats = self._restarts[result.failure.signature] if restart and result.failure else 0
        target, reason = (move.target, move.reason) if move else (None, None)
        selected = EdgeSelected(
            scope=stage.site.scope, target=target, reason=reason, commit=self.commit, restart=restart, repeats=repeats
        )
        run.driver.emit(Annotate(selected))
        await run.hooks.fire("checkpoint_saved", stage.site, **stage.hook_input())
        if restart:
            self.context, self.result, self.history, self._goal_gates = Context(), NodeResult(), {}, {}
            self._restart_count += 1
        if move and move.target != self.until:
            self.next, self._edge = self.graph.nodes[move.target], move.edge


def graph_context(graph: Graph) -> dict[str, Json]:
    """Return the graph's attributes as `graph.*` context values."""
    goal = {"graph.goal": graph.goal} if graph.goal else {}
    return {f"graph.{name}": value for name, value in graph.attributes.items()} | goal


def model_use(node: GraphNode) -> tuple[ModelMode | None, str | None, str | None]:
    """Return how the node uses a model, if it does, and for a CLI agent also its provider and model."""
    if node.handler == "agent":
        return ("cli", provider_of(node), node.model) if node.backend == "cli" else ("agent", None, None)
    if node.handler == "prompt" or (node.handler == "parallel.fan_in" and node.prompt):
        return "prompt", None, None
    return None, None, None


def provider_of(node: GraphNode) -> str:
    """Return the provider whose CLI runs a `backend=cli` node: the one named, or a guess from the model's prefix."""
    if node.provider:
        return "gemini" if node.provider == "google" else node.provider
    model = node.model or "claude"
    if model.startswith("gemini"):
        return "gemini"
    return "anthropic" if model.startswith(("claude", "opus", "sonnet", "haiku")) else "openai"

"""One line of work through a graph, a stage at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy, EdgeSelected, StageFinished, StageStarted
from piewf_protocol.graph import Graph, GraphEdge, GraphNode
from piewfd.engine.program import Noted
from piewfd.languages.graph.interpreter.attempts import attempt
from piewfd.languages.graph.interpreter.context import Context, payloads
from piewfd.languages.graph.interpreter.driver import Place
from piewfd.languages.graph.interpreter.graph_run import GraphRun, TimeBudget
from piewfd.languages.graph.interpreter.handlers.models import model_use
from piewfd.languages.graph.interpreter.outcomes import DeadEnd, GraphFailed, Outcome
from piewfd.languages.graph.interpreter.preamble import History, preamble
from piewfd.languages.graph.interpreter.routes import Routes, Way
from piewfd.languages.graph.interpreter.stage import Stage

_DRY_VISITS = 10


@dataclass
class Traversal:
    run: GraphRun
    routes: Routes
    place: Place
    seed: dict[str, Json]
    """The context that it begins with, and returns to when its loop restarts."""
    next: GraphNode | None
    until: str | None = None
    """For a branch: where it meets the others."""
    managers: tuple[str, ...] = ()
    time_budget: TimeBudget = field(default_factory=TimeBudget)
    commit: str | None = None
    history: History = field(default_factory=dict)

    context: Context = field(default_factory=Context)
    outcome: Outcome = field(default_factory=Outcome)
    """The last stage's. A diamond has none of its own."""
    path: list[str] = field(default_factory=list)
    visits: Counter[str] = field(default_factory=Counter)
    """Unlike the run's, these count from a child graph's start. The limits go by them."""
    _gates: dict[str, Outcome] = field(default_factory=dict)
    _failures: Counter[str] = field(default_factory=Counter)
    _restarts: Counter[str] = field(default_factory=Counter)
    _edge: GraphEdge | None = None
    _lap: int = 0

    @property
    def graph(self) -> Graph:
        return self.routes.graph

    def branch(self, place: Place, first: GraphNode, edge: GraphEdge, until: str | None) -> "Traversal":
        time_budget, seed = replace(self.time_budget), dict(self.context.values)
        return Traversal(
            *(self.run, self.routes, place, seed, first, until, self.managers, time_budget, self.commit),
            history=dict(self.history),
            visits=self.visits,
            _failures=self._failures,
            _restarts=self._restarts,
            _edge=edge,
        )

    def rejoin(self, branch: "Traversal") -> None:
        """Takes over what a branch has done, but for its context."""
        for name in branch.path:
            if name in branch.history:
                self._remember(*branch.history[name])
        self._gates |= branch._gates
        self.time_budget.used_ms = max(self.time_budget.used_ms, branch.time_budget.used_ms)

    def child(self, place: Place, manager: str, graph: Graph, time_budget: TimeBudget) -> "Traversal":
        routes, seed = Routes(graph), self.context.values | graph_context(graph)
        managers = (*self.managers, manager)
        return Traversal(self.run, routes, place, seed, routes.start, None, managers, time_budget, self.commit)

    async def to_the_end(self) -> None:
        while self.next:
            await self.step()

    async def step(self, *, goes_on: bool = True) -> None:
        assert self.next
        stage, self.next = self._enter(self.next), None
        if stage.node.handler == "exit":
            return self.run.driver.say(Noted(StageFinished(scope=stage.place.scope, status="succeeded")))
        decision = await self.run.hooks.fire("stage_start", stage.place, **stage.facts())
        is_skipped = decision.decision == "skip"
        outcome, retries = (Outcome("skipped", notes=decision.reason), 0) if is_skipped else await attempt(stage)
        outcome = replace(outcome, scope=stage.place.scope)
        try:
            await self._finish(stage, outcome, retries)
            way = await self._way_on(stage, outcome) if goes_on else None
        except GraphFailed:
            await self._checkpoint(stage, outcome, None)
            raise
        return await self._checkpoint(stage, outcome, way)

    def _enter(self, node: GraphNode) -> Stage:
        run, graph, edge = self.run, self.graph, self._edge
        self._count_visit(node)
        fidelity = (edge and edge.fidelity) or node.fidelity or graph.default_fidelity
        thread = (edge and edge.thread_id) or node.thread_id or graph.default_thread
        thread = thread or next(iter(node.classes or self.path[-1:]), None)
        told = {
            "current_node": node.id,
            "internal.fidelity": fidelity,
            "internal.thread_id": thread,
            "internal.node_visit_count": self.visits[node.id],
        }
        told |= {f"thread.{thread}.current_node": node.id} if thread else {}
        changes = self.context.change(told if self.context.values else self.seed | told)
        text, (mode, provider, model) = "", model_use(node)
        if mode:
            goal = graph.goal or str(self.context.values.get("graph.goal", ""))
            text = preamble(fidelity, goal, run.run_id, self.history, self.context)
            changes |= self.context.change({"current.preamble": text})

        place = self.place.within("node", node.id, CallPolicy(reuse="superseded_failures"))
        visit = run.visits[(*self.managers, node.id)]
        facts = {"visit": visit, "label": node.label, "handler": node.handler, "context": changes}
        run.driver.say(Noted(StageStarted(scope=place.scope, mode=mode, provider=provider, model=model, **facts)))  # type: ignore[arg-type]
        self.path.append(node.id)
        return Stage(self, node, place, text, self._conversation(thread) if thread and fidelity == "full" else None)

    def _count_visit(self, node: GraphNode) -> None:
        self.visits[node.id] += 1
        self.run.visits[(*self.managers, node.id)] += 1
        limits = {"Its `max_visits`": node.max_visits, "The graph's `max_node_visits`": self.graph.max_node_visits}
        if self.run.is_dry and not self.graph.max_node_visits:
            limits["The limit of a dry run, in which every stage succeeds,"] = _DRY_VISITS
        for name, limit in limits.items():
            if limit and self.visits[node.id] >= limit and node.handler not in ("start", "exit"):
                message = f"The run has come to {node.id} {limit} times, and may be stuck in a loop. {name} is {limit}."
                raise GraphFailed(message, node.line)

    def _conversation(self, thread: str) -> str:
        """Branches that run side by side cannot share one, and a restart forgets them all."""
        owners = [frame.name for frame in self.place.scope if frame.kind == "node" or frame.kind == "branch"]
        return "/".join([*owners, thread]) + (f"#{self._lap + 1}" if self._lap else "")

    async def _finish(self, stage: Stage, outcome: Outcome, retries: int) -> None:
        node, failure, repeats = stage.node, outcome.failure, 0
        if failure and failure.failure_class in ("deterministic", "structural"):
            repeats = self._failures[failure.signature] = self._failures[failure.signature] + 1
        self.context.change(outcome.updates)
        follows: dict[str, Json] = {f"internal.retry_count.{node.id}": retries}
        if node.handler != "conditional":
            self.outcome = outcome
            follows |= {
                "outcome": outcome.status,
                "failure_class": outcome.failure_class or "",
                "failure_signature": failure.signature if failure else "",
            }
            follows |= {"preferred_label": outcome.preferred_label} if outcome.preferred_label else {}
        if node.handler not in ("start", "conditional", "wait"):
            self._remember(node, outcome)
        if node.goal_gate:
            self._gates[node.id] = outcome
        finished = StageFinished(
            scope=stage.place.scope,
            status=outcome.status,
            preferred_label=outcome.preferred_label,
            suggested_next_ids=outcome.suggested_next_ids,
            jump_to_node=outcome.jump_to_node,
            notes=outcome.notes,
            failure=failure,
            repeats=repeats,
            updates=payloads(outcome.updates),
            context=self.context.change(follows),
        )
        self.run.driver.say(Noted(finished))
        facts = stage.facts(status=outcome.status, failure_reason=failure and failure.message)
        await self.run.hooks.fire("stage_failed" if failure else "stage_complete", stage.place, **facts)
        self._break_at(repeats, node, outcome)

    def _remember(self, node: GraphNode, outcome: Outcome) -> None:
        self.history.pop(node.id, None)
        self.history[node.id] = node, outcome

    def _break_at(self, repeats: int, node: GraphNode, outcome: Outcome) -> None:
        if outcome.failure and repeats >= self.graph.loop_restart_signature_limit > 0:
            message = f"{node.id} has failed {repeats} times in the same way: {outcome.failure.signature}"
            raise GraphFailed(f"{message}\n{outcome.failure.message}", node.line, outcome)

    async def _way_on(self, stage: Stage, own: Outcome) -> Way | None:
        node, driver = stage.node, self.run.driver
        seen = replace(self.outcome, jump_to_node=None, is_dead_end=False) if node.handler == "conditional" else own
        way = await self.routes.choose(node, seen, self.context, lambda: driver.call(stage.place, "random", node.id))
        if way is None:
            if seen.failure:
                message = (
                    f"{node.id} failed, and neither an edge nor a `retry_target` leads on.\n{seen.failure.message}"
                )
                raise DeadEnd(message, node.line, seen)
            return None
        way = await self._approved(stage, way)
        if way.edge and way.edge.loop_restart and own.failure:
            if own.failure.failure_class != "transient_infra":
                message = (
                    f"{node.id} failed, and only a transient failure may restart the loop: {own.failure.signature}"
                )
                raise GraphFailed(f"{message}\n{own.failure.message}", way.edge.line, own)
            self._restarts[own.failure.signature] += 1
            self._break_at(self._restarts[own.failure.signature], node, own)
        is_leaving = self.graph.nodes[way.target].handler == "exit" and way.target != self.until
        return self._past_gates(way) if is_leaving else way

    async def _approved(self, stage: Stage, way: Way) -> Way:
        label = way.edge and way.edge.label
        facts = {"node_id": stage.node.id, "edge_from": stage.node.id, "edge_to": way.target, "edge_label": label}
        decision = await self.run.hooks.fire("edge_selected", stage.place, **facts)
        if decision.decision != "override":
            return way
        if decision.edge_to is None or decision.edge_to not in self.graph.nodes:
            raise GraphFailed(f"A hook sent the run on to {decision.edge_to!r}, which is no node. Mend its `edge_to`.")
        return Way(decision.edge_to, "hook")

    def _past_gates(self, way_out: Way) -> Way:
        for name, outcome in self._gates.items():
            if not outcome.is_success:
                gate = self.graph.nodes[name]
                target = self.routes.retry_target(gate)
                if target is None or self.graph.nodes[target].handler == "exit":
                    cause = f"\n{outcome.failure.message}" if outcome.failure else ""
                    message = f"The goal gate {name} has not succeeded, and has no `retry_target` to go back to.{cause}"
                    raise GraphFailed(message, gate.line, outcome)
                return Way(target, "goal_gate")
        return way_out

    async def _checkpoint(self, stage: Stage, outcome: Outcome, way: Way | None) -> None:
        node, run = stage.node, self.run
        artifacts = run.configuration.artifacts or None
        saved = await stage.call(
            "commit", node.id, status=outcome.status, artifacts=artifacts, always=node.handler != "start"
        )
        self.commit = saved.get("commit")
        self.time_budget.used_ms += saved.get("elapsedMs", 0)

        restart = bool(way and way.edge and way.edge.loop_restart)
        repeats = self._restarts[outcome.failure.signature] if restart and outcome.failure else 0
        target, reason = (way.target, way.reason) if way else (None, None)
        selected = EdgeSelected(
            scope=stage.place.scope, target=target, reason=reason, commit=self.commit, restart=restart, repeats=repeats
        )
        run.driver.say(Noted(selected))
        await run.hooks.fire("checkpoint_saved", stage.place, **stage.facts())
        if restart:
            self.context, self.outcome, self.history, self._gates = Context(), Outcome(), {}, {}
            self._lap += 1
        if way and way.target != self.until:
            self.next, self._edge = self.graph.nodes[way.target], way.edge


def graph_context(graph: Graph) -> dict[str, Json]:
    goal = {"graph.goal": graph.goal} if graph.goal else {}
    return {f"graph.{name}": value for name, value in graph.attributes.items()} | goal

"""The program for a graph's run: create the worktree, run the prepare steps, and traverse the graph.

A traversal takes one stage at a time: it runs the node, updates the context, chooses an edge, and commits.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.events import CallPolicy, EdgeSelected, StageFinished, StageStarted
from piewf_protocol.graph import CompiledGraph, Configuration, Graph, GraphEdge, GraphNode
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.engine.program import Annotate, Program, Returned, Threw
from piewfd.languages.graph.interpreter.context import (
    Context,
    DeadEnd,
    GraphFailed,
    History,
    NodeResult,
    build_preamble,
    describe_failure,
    payloads,
)
from piewfd.languages.graph.interpreter.driver import CallSite, Driver, OperationFailed
from piewfd.languages.graph.interpreter.hooks import HOOK_POLICY, Hooks
from piewfd.languages.graph.interpreter.node_types.models import model_use
from piewfd.languages.graph.interpreter.node_types.parallel import worktree_options
from piewfd.languages.graph.interpreter.nodes import run_with_retries
from piewfd.languages.graph.interpreter.routes import Routes, Transition
from piewfd.languages.graph.interpreter.state import GraphRun, Stage, TimeBudget

_DRY_RUN_MAX_VISITS = 10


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
        routes, seed = Routes(graph), self.context.values | _graph_context(graph)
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
            result, retries = await run_with_retries(stage)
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
                message = f"The run has come to {node.id} {limit} times, and may be stuck in a loop. {name} is {limit}."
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
                message = f"{node.id} failed, and neither an edge nor a `retry_target` leads on."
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
            raise GraphFailed(f"A hook sent the run on to {decision.edge_to!r}, which is no node. Mend its `edge_to`.")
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


def _graph_context(graph: Graph) -> dict[str, Json]:
    """Return the graph's attributes as `graph.*` context values."""
    goal = {"graph.goal": graph.goal} if graph.goal else {}
    return {f"graph.{name}": value for name, value in graph.attributes.items()} | goal


def graph_program(compiled: CompiledGraph, run_id: str, cwd: str, *, is_dry: bool) -> Program:
    """Create the program that runs a compiled graph."""
    return Driver(partial(_main, compiled, run_id, cwd, is_dry))


async def _main(compiled: CompiledGraph, run_id: str, cwd: str, is_dry: bool, driver: Driver) -> None:
    graph, configuration = compiled.graph, compiled.configuration
    hooks, site = Hooks(driver, configuration.hooks, run_id, graph.name), CallSite()
    try:
        if configuration.worktree_mode != "never":
            inside = site.within("worktree", GRAPH_WORKTREE)
            cwd = (await driver.call(inside, "worktree", GRAPH_WORKTREE, **worktree_options(configuration)))["path"]
            site = inside
        await hooks.fire("sandbox_ready", site)
        await _run_prepare_steps(driver, site, configuration)
        await hooks.fire("run_start", site)

        routes, seed = Routes(graph), _graph_context(graph) | {"internal.run_id": run_id, "internal.work_dir": cwd}
        traversal = Traversal(GraphRun(driver, configuration, hooks, run_id, is_dry), routes, site, seed, routes.start)
        await traversal.run_to_end()
        await hooks.fire("run_complete", site)
        await hooks.fire("sandbox_cleanup", site)
        driver.emit(Returned({"status": "succeeded", "path": traversal.path}))
    except (GraphFailed, OperationFailed) as error:
        with suppress(GraphFailed):  # The run's own failure is more useful to report than a hook's.
            await hooks.fire("run_failed", site, failure_reason=error.failure.message)
            await hooks.fire("sandbox_cleanup", site)
        driver.emit(Threw(error.failure, error.path, error.scope if isinstance(error, GraphFailed) else None))


async def _run_prepare_steps(driver: Driver, site: CallSite, configuration: Configuration) -> None:
    for step in configuration.prepare:
        options = {"language": "bash", "timeoutMs": step.timeout_ms, "env": step.env, "templated": True}
        result = await driver.call(site.within("hook", "prepare", HOOK_POLICY), "shell", step.script, **options)
        if result["exitCode"] != 0:
            raise GraphFailed(f"The prepare step `{step.script.strip()[:200]}` failed.\n{describe_failure(result)}")

"""A graph's run from end to end: its workspace, the steps that prepare it, the walk, and the last word."""

from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph, Configuration
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.engine.program import Program, Returned, Threw
from piewfd.languages.graph.interpreter.driver import Driver, OperationFailed, Place
from piewfd.languages.graph.interpreter.graph_run import GraphRun
from piewfd.languages.graph.interpreter.handlers.commands import complaint
from piewfd.languages.graph.interpreter.handlers.parallel import worktree_options
from piewfd.languages.graph.interpreter.hooks import HOOK_POLICY, Hooks
from piewfd.languages.graph.interpreter.outcomes import GraphFailed
from piewfd.languages.graph.interpreter.routes import Routes
from piewfd.languages.graph.interpreter.walk import Traversal, graph_context


def graph_program(compiled: CompiledGraph, run_id: str, cwd: str, *, is_dry: bool) -> Program:
    return Driver(partial(_main, compiled, run_id, cwd, is_dry))


async def _main(compiled: CompiledGraph, run_id: str, cwd: str, is_dry: bool, driver: Driver) -> None:
    graph, configuration = compiled.graph, compiled.configuration
    hooks, place = Hooks(driver, configuration.hooks, run_id, graph.name), Place()
    try:
        if configuration.worktree_mode != "never":
            inside = place.within("worktree", GRAPH_WORKTREE)
            cwd = (await driver.call(inside, "worktree", GRAPH_WORKTREE, **worktree_options(configuration)))["path"]
            place = inside
        await hooks.fire("sandbox_ready", place)
        await _prepare(driver, place, configuration)
        await hooks.fire("run_start", place)

        routes, seed = Routes(graph), graph_context(graph) | {"internal.run_id": run_id, "internal.work_dir": cwd}
        walk = Traversal(GraphRun(driver, configuration, hooks, run_id, is_dry), routes, place, seed, routes.start)
        await walk.to_the_end()
        await hooks.fire("run_complete", place)
        await hooks.fire("sandbox_cleanup", place)
        value: Json = {"status": "succeeded", "path": walk.path}
        driver.say(Returned(value))
    except (GraphFailed, OperationFailed) as error:
        await _take_leave(hooks, place, error.failure.message)
        driver.say(Threw(error.failure, error.path, error.scope if isinstance(error, GraphFailed) else None))


async def _prepare(driver: Driver, place: Place, configuration: Configuration) -> None:
    for step in configuration.prepare:
        options = {"language": "bash", "timeoutMs": step.timeout_ms, "env": step.env, "templated": True}
        result = await driver.call(place.within("hook", "prepare", HOOK_POLICY), "shell", step.script, **options)
        if result["exitCode"] != 0:
            raise GraphFailed(f"The prepare step `{step.script.strip()[:200]}` failed.\n{complaint(result)}")


async def _take_leave(hooks: Hooks, place: Place, reason: str) -> None:
    try:
        await hooks.fire("run_failed", place, failure_reason=reason)
        await hooks.fire("sandbox_cleanup", place)
    except GraphFailed:
        pass  # the run's own failure says more

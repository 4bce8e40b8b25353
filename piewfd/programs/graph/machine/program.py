"""A graph's run from end to end: its workspace, the steps that prepare it, the walk, and the last word."""

from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.graph import Blueprint, Configuration
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.programs.graph.machine.driver import Driver, OperationFailed, Place
from piewfd.programs.graph.machine.graph_run import GraphRun
from piewfd.programs.graph.machine.handlers.commands import complaint
from piewfd.programs.graph.machine.handlers.parallel import worktree_options
from piewfd.programs.graph.machine.hooks import Hooks
from piewfd.programs.graph.machine.outcomes import GraphFailed
from piewfd.programs.graph.machine.routes import Routes
from piewfd.programs.graph.machine.walk import Walk, graph_context
from piewfd.programs.program import Program, Returned, Threw


def graph_program(blueprint: Blueprint, run_id: str, cwd: str, *, is_dry: bool) -> Program:
    return Driver(partial(_main, blueprint, run_id, cwd, is_dry))


async def _main(blueprint: Blueprint, run_id: str, cwd: str, is_dry: bool, driver: Driver) -> None:
    graph, configuration = blueprint.graph, blueprint.configuration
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
        walk = Walk(GraphRun(driver, configuration, hooks, run_id, is_dry), routes, place, seed, routes.start)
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
        result = await driver.call(place.within("hook", "prepare"), "shell", step.script, **options)
        if result["exitCode"] != 0:
            raise GraphFailed(f"The prepare step `{step.script.strip()[:200]}` failed.\n{complaint(result)}")


async def _take_leave(hooks: Hooks, place: Place, reason: str) -> None:
    try:
        await hooks.fire("run_failed", place, failure_reason=reason)
        await hooks.fire("sandbox_cleanup", place)
    except GraphFailed:
        pass  # the run's own failure says more

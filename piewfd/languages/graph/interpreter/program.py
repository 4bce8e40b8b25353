"""The program of a graph's run: create the worktree, run the prepare steps, traverse the graph, and land it."""

from contextlib import suppress
from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph
from piewf_protocol.landing import PullRequestPolicy
from piewf_protocol.scope import GRAPH_WORKTREE
from piewfd.engine.program import Program, Returned, Threw
from piewfd.languages.graph.interpreter.context import GraphFailed, describe_failure
from piewfd.languages.graph.interpreter.driver import CallSite, Driver, OperationFailed
from piewfd.languages.graph.interpreter.hooks import HOOK_POLICY, Hooks
from piewfd.languages.graph.interpreter.nodes import run_with_retries
from piewfd.languages.graph.interpreter.parallel_nodes import worktree_options
from piewfd.languages.graph.interpreter.routes import Routes
from piewfd.languages.graph.interpreter.traversal import GraphRun, Traversal, graph_context


def graph_program(
    compiled: CompiledGraph, run_id: str, cwd: str, *, is_dry: bool, pull_request: PullRequestPolicy | None = None
) -> Program:
    return Driver(partial(_main, compiled, run_id, cwd, is_dry, pull_request))


async def _main(
    compiled: CompiledGraph, run_id: str, cwd: str, is_dry: bool, pull_request: PullRequestPolicy | None, driver: Driver
) -> None:
    graph, configuration = compiled.graph, compiled.configuration
    hooks, site = Hooks(driver, configuration.hooks, run_id, graph.name), CallSite()
    try:
        if configuration.worktree_mode != "never":
            inside = site.within("worktree", GRAPH_WORKTREE)
            cwd = (await driver.call(inside, "worktree", GRAPH_WORKTREE, **worktree_options(configuration)))["path"]
            site = inside
        await hooks.fire("sandbox_ready", site)
        for step in configuration.prepare:
            options = {"language": "bash", "timeoutMs": step.timeout_ms, "env": step.env, "templated": True}
            result = await driver.call(site.within("hook", "prepare", HOOK_POLICY), "shell", step.script, **options)
            if result["exitCode"] != 0:
                raise GraphFailed(f"The prepare step `{step.script.strip()[:200]}` failed.\n{describe_failure(result)}")
        await hooks.fire("run_start", site)

        routes, seed = Routes(graph), graph_context(graph) | {"internal.run_id": run_id, "internal.work_dir": cwd}
        run = GraphRun(driver, configuration, hooks, run_id, is_dry, run_with_retries)
        traversal = Traversal(run, routes, site, seed, routes.start)
        await traversal.run_to_end()
        await hooks.fire("run_complete", site)
        await hooks.fire("sandbox_cleanup", site)
    except (GraphFailed, OperationFailed) as error:
        with suppress(GraphFailed):  # The run's own failure is more useful to report than a hook's.
            await hooks.fire("run_failed", site, failure_reason=error.failure.message)
            await hooks.fire("sandbox_cleanup", site)
        driver.emit(Threw(error.failure, error.path, error.scope if isinstance(error, GraphFailed) else None))
    else:
        await _conclude(driver, {"status": "succeeded", "path": traversal.path}, pull_request)


async def _conclude(driver: Driver, result: dict[str, Json], pull_request: PullRequestPolicy | None) -> None:
    """Open the pull request, and end the run. That follows the last hooks, since it drops the worktree."""
    if pull_request and pull_request.automatic:
        try:
            landed = await driver.call(CallSite(), "land", GRAPH_WORKTREE, pr=True, draft=pull_request.draft)
        except OperationFailed as error:
            return driver.emit(Threw(error.failure, error.path, None))
        result |= {"pullRequest": landed["pullRequest"]} if "pullRequest" in landed else {}
    return driver.emit(Returned(result))

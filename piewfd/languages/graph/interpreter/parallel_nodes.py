"""Parallel nodes, whose branches each get a worktree and a copy of the context, and fan-in nodes, which pick one."""

import re
from dataclasses import replace
from functools import partial
from textwrap import indent

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.graph import Configuration, GraphEdge
from piewf_protocol.scope import worktree_of
from piewfd.languages.graph.interpreter.context import DeadEnd, NodeResult, failed_result
from piewfd.languages.graph.interpreter.driver import CallSite
from piewfd.languages.graph.interpreter.model_nodes import ask_pi, reply_updates
from piewfd.languages.graph.interpreter.traversal import Stage

_RANKS = ["succeeded", "partially_succeeded", "skipped", "failed"]
_MAX_REPLY_LENGTH = 8000  # How much of each branch's reply a fan-in's model is shown.

BranchResult = dict[str, Json]


def worktree_options(configuration: Configuration) -> dict[str, Json]:
    return {
        "excluded": configuration.exclude_globs or None,
        "authorName": configuration.author_name,
        "authorEmail": configuration.author_email,
    }


async def fan_out(stage: Stage) -> NodeResult:
    """Run a branch for each outgoing edge, adopt the best one's files, and jump to where the branches join."""
    node, traversal, run = stage.node, stage.traversal, stage.traversal.run
    edges = {edge.target: edge for edge in traversal.routes.outgoing[node.id]}
    if not edges:
        return failed_result(node.id, "The node has no outgoing edges, so it has no branches to run.")
    direct = traversal.routes.common_successor(list(edges))
    join = direct or traversal.routes.meeting_point(node.id, list(edges))

    await run.hooks.fire("parallel_start", stage.site, **stage.hook_input())
    with run.driver.frame(stage.site, "parallel", "branches") as site:
        tasks = [partial(_branch, stage, site, edge, join, bool(direct)) for to, edge in edges.items() if to != join]
        results = await run.driver.gather(tasks, max(node.max_parallel, 1))
    await run.hooks.fire("parallel_complete", stage.site, **stage.hook_input())

    updates = {"parallel.results": results, "parallel.branch_count": len(results)}
    successes = [each for each in results if each["status"] in _RANKS[:2]]
    if node.join_policy == "first_success" and not successes:
        return failed_result(node.id, "None of its branches succeeded.", updates=updates, is_dead_end=True)
    if successes:
        await _adopt_files(stage, min(successes, key=_rank))
    is_complete = node.join_policy == "first_success" or all(each["status"] != "failed" for each in results)
    status = "succeeded" if is_complete else "partially_succeeded"
    return NodeResult(status, updates=updates, jump_to_node=join, is_dead_end=True)  # type: ignore[arg-type]


async def _branch(stage: Stage, fork: CallSite, edge: GraphEdge, join: str | None, single_node: bool) -> BranchResult:
    traversal, driver = stage.traversal, stage.traversal.run.driver
    with driver.frame(fork, "branch", edge.target) as site:
        result: BranchResult = {"id": edge.target}
        if worktree_of(site.scope) and traversal.commit:
            name = f"{edge.target}-{traversal.commit[:8]}"  # Each loop pass or retry from another commit gets its own.
            site, options = site.within("worktree", name), worktree_options(traversal.run.configuration)
            options["preparation"] = msgspec.to_builtins(traversal.run.configuration.prepare) or None
            result["branch"] = (await driver.call(site, "worktree", name, base=traversal.commit, **options))["branch"]
        branch = traversal.branch(site, traversal.graph.nodes[edge.target], edge, join)
        try:
            await (branch.step(advance=False) if single_node else branch.run_to_end())
            result["status"] = branch.result.status
        except DeadEnd:
            result["status"] = "failed"
    traversal.rejoin(branch)
    if isinstance(score := branch.result.updates.get("score"), int | float):
        result["score"] = score
    return result | ({"head_sha": branch.commit} if "branch" in result else {})


async def fan_in(stage: Stage) -> NodeResult:
    """Choose the best branch, by rank or by asking a model, and adopt its files."""
    node, given = stage.node, stage.traversal.context.values.get("parallel.results")
    # Their shape is checked, since a model may have overwritten them in the context.
    objects = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    results = [each for each in objects if isinstance(each.get("id"), str) and each.get("status") in _RANKS]
    if not results:
        return failed_result(node.id, "There are no results to choose from, because no parallel node has run.")
    if all(each["status"] == "failed" for each in results):
        return failed_result(node.id, "All the branches failed.")
    best = adopted = min(results, key=_rank)
    node_result = NodeResult()
    if node.prompt:
        reply = await ask_pi(stage, _fan_in_prompt(stage, results))
        best, node_result = _chosen_candidate(reply, results) or best, NodeResult(updates=reply_updates(node, reply))
    if best is not adopted:
        await _adopt_files(stage, best)
    details = {"id": best["id"], "outcome": best["status"], "head_sha": best.get("head_sha")}
    updates = {f"parallel.fan_in.best_{name}": value for name, value in details.items() if value}
    return replace(node_result, updates=node_result.updates | updates, notes=f"chose {best['id']}")


def _rank(result: BranchResult) -> tuple[int, float, str]:
    score = result.get("score")
    return _RANKS.index(result["status"]), -score if isinstance(score, int | float) else 0, result["id"]


def _fan_in_prompt(stage: Stage, results: list[BranchResult]) -> str:
    parts = [stage.preamble, stage.node.prompt, "## Candidates"]
    for result in results:
        _, node_result = stage.traversal.history.get(result["id"], (None, NodeResult()))
        reply = str(node_result.updates.get(f"response.{result['id']}", ""))[:_MAX_REPLY_LENGTH]
        where = f", on the git branch {result['branch']}" if "branch" in result else ""
        parts.append(f"- {result['id']}: {result['status']}{where}\n{indent(reply, '    ')}".rstrip())
    return "\n\n".join(filter(None, [*parts, "End your answer with the ID of the best candidate."]))


def _chosen_candidate(reply: str, results: list[BranchResult]) -> BranchResult | None:
    """Return the last candidate named on the reply's last line, or else the only one that the reply names."""
    by_id = {each["id"]: each for each in results}

    def mentions(text: str) -> list[str]:
        return [word for word in re.findall(r"\w+(?:\.\w+)*", text) if word in by_id]

    named = mentions(reply.strip().rpartition("\n")[2])[-1:] or list(set(mentions(reply)))
    return by_id[named[0]] if len(named) == 1 else None


async def _adopt_files(stage: Stage, result: BranchResult) -> None:
    if result.get("head_sha") and worktree_of(stage.site.scope):
        await stage.call("commit", stage.node.id, take=str(result["head_sha"]))

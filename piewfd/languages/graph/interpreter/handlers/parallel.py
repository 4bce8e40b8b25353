"""A fan-out, whose branches each have a worktree and a copy of the context, and the fan-in that picks the best."""

import re
from dataclasses import replace
from functools import partial
from textwrap import indent

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.graph import Configuration, GraphEdge
from piewf_protocol.scope import worktree_of
from piewfd.languages.graph.interpreter.driver import Place
from piewfd.languages.graph.interpreter.handlers.models import ask_pi, remembered
from piewfd.languages.graph.interpreter.outcomes import DeadEnd, Outcome, failed
from piewfd.languages.graph.interpreter.stage import Stage

_RANKS = ["succeeded", "partially_succeeded", "skipped", "failed"]
_SHOWN = 8000  # of each branch's reply

Result = dict[str, Json]


def worktree_options(configuration: Configuration) -> dict[str, Json]:
    return {
        "excluded": configuration.exclude_globs or None,
        "authorName": configuration.author_name,
        "authorEmail": configuration.author_email,
    }


async def fan_out(stage: Stage) -> Outcome:
    node, walk, run = stage.node, stage.walk, stage.walk.run
    edges = {edge.target: edge for edge in walk.routes.out_of[node.id]}
    if not edges:
        return failed(node.id, "No edge leaves it, so it has no branch.")
    direct = walk.routes.common_successor(list(edges))
    join = direct or walk.routes.meeting_point(node.id, list(edges))

    await run.hooks.fire("parallel_start", stage.place, **stage.facts())
    with run.driver.frame(stage.place, "parallel", "branches") as place:
        works = [partial(_branch, stage, place, edge, join, bool(direct)) for to, edge in edges.items() if to != join]
        results = await run.driver.together(works, max(node.max_parallel, 1))
    await run.hooks.fire("parallel_complete", stage.place, **stage.facts())

    updates = {"parallel.results": results, "parallel.branch_count": len(results)}
    good = [each for each in results if each["status"] in _RANKS[:2]]
    if node.join_policy == "first_success" and not good:
        return failed(node.id, "None of its branches succeeded.", updates=updates, is_dead_end=True)
    if good:
        await _take_files(stage, min(good, key=_rank))
    is_whole = node.join_policy == "first_success" or all(each["status"] != "failed" for each in results)
    status = "succeeded" if is_whole else "partially_succeeded"
    return Outcome(status, updates=updates, jump_to_node=join, is_dead_end=True)  # type: ignore[arg-type]


async def _branch(stage: Stage, fork: Place, edge: GraphEdge, join: str | None, is_one_node: bool) -> Result:
    walk, driver = stage.walk, stage.walk.run.driver
    with driver.frame(fork, "branch", edge.target) as place:
        result: Result = {"id": edge.target}
        if worktree_of(place.scope) and walk.commit:
            name = f"{edge.target}-{walk.commit[:8]}"  # so each pass has its own, as does a retry that starts elsewhere
            place, options = place.within("worktree", name), worktree_options(walk.run.configuration)
            options["preparation"] = msgspec.to_builtins(walk.run.configuration.prepare) or None
            result["branch"] = (await driver.call(place, "worktree", name, base=walk.commit, **options))["branch"]
        branch = walk.branch(place, walk.graph.nodes[edge.target], edge, join)
        try:
            await (branch.step(goes_on=False) if is_one_node else branch.to_the_end())
            result["status"] = branch.outcome.status
        except DeadEnd:
            result["status"] = "failed"
    walk.rejoin(branch)
    if isinstance(score := branch.outcome.updates.get("score"), int | float):
        result["score"] = score
    return result | ({"head_sha": branch.commit} if "branch" in result else {})


async def fan_in(stage: Stage) -> Outcome:
    node, given = stage.node, stage.walk.context.values.get("parallel.results")
    results = [each for each in (given if isinstance(given, list) else []) if _is_result(each)]
    if not results:
        return failed(node.id, "It has no results to choose from: no parallel node came before it.")
    if all(each["status"] == "failed" for each in results):
        return failed(node.id, "All the branches failed.")
    best = taken = min(results, key=_rank)
    outcome = Outcome()
    if node.prompt:
        reply = await ask_pi(stage, _question(stage, results))
        best, outcome = _named(reply, results) or best, Outcome(updates=remembered(node, reply))
    if best is not taken:
        await _take_files(stage, best)
    facts = {"id": best["id"], "outcome": best["status"], "head_sha": best.get("head_sha")}
    updates = {f"parallel.fan_in.best_{name}": value for name, value in facts.items() if value}
    return replace(outcome, updates=outcome.updates | updates, notes=f"chose {best['id']}")


def _is_result(value: Json) -> bool:
    """A model may have written over the context."""
    return isinstance(value, dict) and isinstance(value.get("id"), str) and value.get("status") in _RANKS


def _rank(result: Result) -> tuple[int, float, str]:
    score = result.get("score")
    return _RANKS.index(result["status"]), -score if isinstance(score, int | float) else 0, result["id"]


def _question(stage: Stage, results: list[Result]) -> str:
    parts = [stage.preamble, stage.node.prompt, "## Candidates"]
    for result in results:
        _, outcome = stage.walk.history.get(result["id"], (None, Outcome()))
        reply = str(outcome.updates.get(f"response.{result['id']}", ""))[:_SHOWN]
        where = f", on the git branch {result['branch']}" if "branch" in result else ""
        parts.append(f"- {result['id']}: {result['status']}{where}\n{indent(reply, '    ')}".rstrip())
    return "\n\n".join(filter(None, [*parts, "End your answer with the ID of the best candidate."]))


def _named(reply: str, results: list[Result]) -> Result | None:
    """The candidate that the reply's last line names last, or the only one that it names at all."""
    by_id = {each["id"]: each for each in results}

    def mentions(text: str) -> list[str]:
        return [word for word in re.findall(r"\w+(?:\.\w+)*", text) if word in by_id]

    named = mentions(reply.strip().rpartition("\n")[2])[-1:] or list(set(mentions(reply)))
    return by_id[named[0]] if len(named) == 1 else None


async def _take_files(stage: Stage, result: Result) -> None:
    if result.get("head_sha") and worktree_of(stage.place.scope):
        await stage.call("commit", stage.node.id, take=str(result["head_sha"]))

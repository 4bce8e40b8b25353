"""Chains of edits and retries, against what each operation truly depends on."""

import copy
import itertools
import random

import pytest

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewfd.engine.program import Returned
from tests.support.events import created
from tests.support.paper import Paper, by_chance

EDITS = ["none", "change", "add", "remove", "force", "revert"]


class Workflow:
    """A tree of agents in sequence and in parallel. A leaf is a prompt, and a node is `[kind, name, {key: child}]`."""

    def __init__(self, dice):
        self._dice, self._names = dice, (f"n{number}" for number in itertools.count())
        self.tree = self._grow(3, "sequence")

    def _grow(self, depth, kind=None):
        if not kind and (depth == 0 or self._dice.random() < 0.4):
            return next(self._names)
        children = {next(self._names): self._grow(depth - 1) for _ in range(2)}
        return [kind or self._dice.choice(["sequence", "parallel"]), next(self._names), children]

    def edit(self, how):
        self.tree = copy.deepcopy(self.tree)
        node = self._dice.choice(list(self._nodes(self.tree)))
        items = list(node[2].items())
        place = self._dice.randrange(len(items))
        if how == "add":
            items.insert(place, (next(self._names), next(self._names)))
        elif how == "change":
            items[place] = (items[place][0], next(self._names))
        elif len(items) > 1:
            del items[place]
        node[2] = dict(items)

    def _nodes(self, tree):
        if isinstance(tree, list):
            yield tree
            for child in tree[2].values():
                yield from self._nodes(child)


def script(tree):
    if isinstance(tree, str):
        return f"await agent('{tree}');"
    kind, name, children = tree
    if kind == "sequence":
        return "".join(map(script, children.values()))
    branches = ", ".join(f"{key}: async () => {{{script(child)}}}" for key, child in children.items())
    return f"await parallel('{name}', {{{branches}}});"


def note_needs(tree, before, needs):
    """Gives the agents that have finished once `tree` has."""
    if isinstance(tree, str):
        needs[tree] = before
        return before | {tree}
    after = before
    for child in tree[2].values():
        after = after | note_needs(child, after if tree[0] == "sequence" else before, needs)
    return after


@pytest.mark.parametrize("seed", range(150))
async def test_a_result_is_reused_exactly_when_all_that_it_followed_is(seed):
    dice = random.Random(seed)
    workflow, history, trees, revision, has_reverted = Workflow(dice), [], [], 0, False
    paid, paths, executions = {}, {}, itertools.count()
    for number in range(5):
        how, forced = dice.choice(EDITS) if number else "none", []
        if how == "force" and paths:
            paid.pop(name := dice.choice(sorted(paths)), None)
            forced = [paths[name]]
        elif how == "revert":
            workflow.tree, has_reverted = dice.choice(trees), True
        elif how != "none":
            workflow.edit(how)
        revision += bool(forced or (trees and workflow.tree != trees[-1]))
        trees.append(workflow.tree)
        first = created(
            run_id=str(number), ancestry=events.Ancestry([], revision, Usage(), 1, forced) if number else None
        )
        run = await Paper([first], by_chance(dice.random(), dice.choice([0, 0.15])), history).play(
            script(workflow.tree)
        )
        history += run.log
        if isinstance(run.result, Returned):
            history += [events.RunMoved(state="running"), events.RunCompleted(value=events.Payload())]

        needs, used = {}, {}
        note_needs(workflow.tree, frozenset(), needs)
        for agent in run.state.settled:
            name, paths[agent.request.title] = agent.request.title, agent.path
            inputs = {each: used[each] for each in needs[name]}
            still_holds = name in paid and paid[name][1] == inputs
            if agent.reused_from:
                assert still_holds, f"{name} is reused, though what it followed has changed"
            else:
                # A step that an edit brings back is new to the script, so what follows it may run again.
                assert has_reverted or not still_holds, f"{name} is paid for twice"
                paid.pop(name, None)
                paid |= {name: (next(executions), inputs)} if agent.value else {}
            used[name] = paid.get(name, [None])[0]

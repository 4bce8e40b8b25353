"""One case: a generated workflow, and a chain of failures, edits and retries, each compared with a fresh run."""

import random
from collections import Counter

from tests.differential.on_engine import OnEngine
from tests.differential.on_paper import OnPaper
from tests.differential.oracle import Family
from tests.differential.workflows import Author, calls_in, script_of
from tests.support.engine import scratch_engine

RETRIES = 4


def check_on_paper(seed):
    return check_case(seed, OnPaper(merges=seed % 2 == 0))


def check_on_engine(seed):
    with scratch_engine() as engine:
        return check_case(seed, OnEngine(engine))


def check_case(seed, runner):
    """Return counts of what the case has exercised."""
    dice, family, counts = random.Random(seed), Family(), Counter()
    author = Author(dice)
    workflow, parent, rerun, story = author.write(), None, None, []
    failure_rate = dice.choice([0, 0.1, 0.25])
    for number in range(RETRIES + 1):
        agents = [each.name for each in calls_in(workflow) if each.kind == "agent"]
        failing = {name for name in agents if dice.random() < failure_rate and number < RETRIES}
        story.append(f"Run {number}: retries {parent and parent.id}, reruns {rerun}, fails {sorted(failing)}")
        story += [script_of(workflow).partition("withWorktree")[2]] * (not parent or workflow != parent.workflow)
        try:
            run = family.add(workflow, runner.run(workflow, failing, parent and parent.id, rerun), parent, rerun)
            if parent and run.observed.value is not None:
                failed = {name for name, step in run.steps.items() if step.has_failed}
                assert run.result() == Family().add(workflow, runner.fresh(workflow, failed)).result(), "not fresh"
                counts["compared"] += 1
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}", *story]))
            raise
        for step in run.steps.values() if parent else ():
            counts[f"{'agents' if step.call.kind == 'agent' else 'commands'} {step.cause or 'reused'}"] += 1
            if step.is_reused and step.request.source.path != step.request.path:
                counts["calls reused under another path"] += 1
        if parent:
            counts["neutral edits"] += run.observed.log[0].ancestry.is_neutral
        parent = dice.choice([run, run, dice.choice(family.runs)])
        workflow, rerun = _next_step(dice, author, parent, family)
    return counts


def _next_step(dice, author, parent, family):
    """Choose a retry's workflow, and what it names with `--rerun`."""
    finished = sorted(name for name, step in parent.steps.items() if step.has_value and step.call.kind != "check")
    match dice.choice(["plain", "plain", "edit", "edit", "edit", "undo", "rerun"]):
        case "edit":
            return author.edit(parent.workflow), None
        case "undo":
            return dice.choice(family.runs).workflow, None
        case "rerun" if finished:
            return parent.workflow, dice.choice(finished)
    return parent.workflow, None

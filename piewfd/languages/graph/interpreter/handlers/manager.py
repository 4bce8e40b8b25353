"""A manager runs a child graph in the same workspace, on a copy of the context, for a limited working time."""

from piewfd.languages.graph.interpreter.context import is_own
from piewfd.languages.graph.interpreter.graph_run import TimeBudget
from piewfd.languages.graph.interpreter.outcomes import Blocked, GraphFailed, Outcome, failed
from piewfd.languages.graph.interpreter.stage import Stage

_RESULTING = ("outcome", "failure_class", "failure_signature", "preferred_label")


async def supervise(stage: Stage) -> Outcome:
    node, walk = stage.node, stage.walk
    if node.child is None:
        return failed(node.id, "It has neither `stack.child_workflow` nor `stack.child_dot_source`.")
    condition, interval = node.stop_condition, max(node.poll_interval_ms, 1)
    # A context changes only between stages. So unless the condition holds already, no poll can cut a stage short.
    will_stop = condition is not None and walk.context.satisfies(condition, Outcome())
    time_budget = TimeBudget(min(interval * (1 if will_stop else node.max_cycles), stage.timeout_ms() or float("inf")))
    child, fault, is_stopped = walk.child(stage.place, node.id, node.child, time_budget), None, False
    try:
        while child.next and not time_budget.is_spent and not is_stopped:
            polls = time_budget.used_ms // interval
            await child.step()
            if condition and time_budget.used_ms // interval > polls:
                is_stopped = will_stop or child.context.satisfies(condition, child.outcome)
    except Blocked:
        raise
    except GraphFailed as error:
        fault = error
    walk.time_budget.used_ms += time_budget.used_ms
    walk.commit = child.commit

    before = walk.context.values
    changed = {key: value for key, value in child.context.values.items() if (key, value) not in before.items()}
    updates = {key: value for key, value in changed.items() if not is_own(key) and key not in _RESULTING}
    if is_stopped or (will_stop and time_budget.is_spent):
        return Outcome(updates=updates, notes="its stop condition held")
    if time_budget.is_spent and (child.next or fault):
        message = f"The child graph ran out of time, after {time_budget.limit_ms:.0f} ms. Raise `manager.max_cycles`."
        return failed(node.id, message, "deterministic", updates=updates)
    if fault and walk.run.is_dry:  # a child that never hears of a failure may well never end
        return Outcome(updates=updates, notes=fault.failure.message)
    if fault:
        return failed(node.id, fault.failure.message, updates=updates, failed_at=fault.path)
    return Outcome(updates=updates)

"""Manager nodes, which run a child graph in the same worktree, on a copy of the context, for a limited time."""

from piewfd.languages.graph.interpreter.context import is_internal_key
from piewfd.languages.graph.interpreter.results import GraphFailed, HookBlocked, NodeResult, failed_result
from piewfd.languages.graph.interpreter.state import Stage, TimeBudget

_RESULT_KEYS = ("outcome", "failure_class", "failure_signature", "preferred_label")


async def run_child_graph(stage: Stage) -> NodeResult:
    """Run the child graph until it ends, its stop condition is true, or its time runs out."""
    node, traversal = stage.node, stage.traversal
    if node.child is None:
        return failed_result(node.id, "It has neither `stack.child_workflow` nor `stack.child_dot_source`.")
    condition, interval = node.stop_condition, max(node.poll_interval_ms, 1)
    # A context changes only between stages. So unless the condition holds already, no poll can cut a stage short.
    will_stop = condition is not None and traversal.context.satisfies(condition, NodeResult())
    time_budget = TimeBudget(min(interval * (1 if will_stop else node.max_cycles), stage.timeout_ms() or float("inf")))
    child, child_error, is_stopped = traversal.child(stage.site, node.id, node.child, time_budget), None, False
    try:
        while child.next and not time_budget.is_exhausted and not is_stopped:
            polls = time_budget.used_ms // interval
            await child.step()
            if condition and time_budget.used_ms // interval > polls:
                is_stopped = will_stop or child.context.satisfies(condition, child.result)
    except HookBlocked:
        raise
    except GraphFailed as error:
        child_error = error
    traversal.time_budget.used_ms += time_budget.used_ms
    traversal.commit = child.commit

    before = traversal.context.values
    changed = {key: value for key, value in child.context.values.items() if (key, value) not in before.items()}
    updates = {key: value for key, value in changed.items() if not is_internal_key(key) and key not in _RESULT_KEYS}
    if is_stopped or (will_stop and time_budget.is_exhausted):
        return NodeResult(updates=updates, notes="its stop condition held")
    if time_budget.is_exhausted and (child.next or child_error):
        message = f"The child graph ran out of time, after {time_budget.limit_ms:.0f} ms. Raise `manager.max_cycles`."
        return failed_result(node.id, message, "deterministic", updates=updates)
    if child_error and traversal.run.is_dry:  # Every stage succeeds in a dry run, so the child may well loop forever.
        return NodeResult(updates=updates, notes=child_error.failure.message)
    if child_error:
        return failed_result(node.id, child_error.failure.message, updates=updates, failed_at=child_error.path)
    return NodeResult(updates=updates)

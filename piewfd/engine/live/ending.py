"""From a program's last word to the events that end its run. No I/O."""

from collections.abc import Callable

from piewf_protocol import events
from piewf_protocol.events import Event, Payload, RunConcluded
from piewfd.engine import budget
from piewfd.engine.program import Returned, Threw
from piewfd.model.state import RunState
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.failures.rerun import with_rerun_advice


def conclusion_of(result: Returned | Threw, state: RunState, pack: Callable[[object], Payload]) -> RunConcluded:
    if isinstance(result, Returned):
        return RunConcluded(value=pack(result.value))
    error = with_rerun_advice(state, without_tool_output(result.failure), result.blamed)
    return RunConcluded(error=error, failed_at=result.failed_at)


def ending(conclusion: RunConcluded | None, state: RunState, now: int | None = None) -> list[Event]:
    """With no conclusion, it is the budget that has stopped the run."""
    usage = state.usage(now)
    if conclusion is None:
        stoppers = sorted({name for names in state.budget.stopped.values() for name in names})
        exhausted = events.BudgetCrossed(crossing="exhausted", dimensions=stoppers, usage=usage)
        return [exhausted, events.RunMoved(state="budget_exhausted")]
    if conclusion.error:
        return [events.RunFailed(error=conclusion.error, failed_at=conclusion.failed_at)]
    assert conclusion.value
    over = budget.overrun(state.budget.limits, usage)
    overrun = [events.BudgetCrossed(crossing="overrun", dimensions=over, usage=usage)] if over else []
    return [*overrun, events.RunCompleted(value=conclusion.value)]

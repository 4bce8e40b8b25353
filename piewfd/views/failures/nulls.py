"""The failures that a script was given `null` for. It goes on without a word, so people must be told."""

from collections import Counter

from piewf_protocol.events import Nulled
from piewf_protocol.results import NullFailure, Nulls
from piewf_protocol.states import ENDED
from piewfd.model.state import RunState
from piewfd.views.advice import mending
from piewfd.views.failures.messages import brief
from piewfd.views.next_step import step

_LISTED = 16


def nulls(run: RunState) -> Nulls | None:
    if not run.nulls:
        return None
    message = null_count(run)
    retry = step("retry", run) if run.state in ENDED and any(each.failed_at for each in run.nulls) else None
    if retry:
        message += f" To run only what failed again: {retry.command}"
    elif run.state in ENDED:
        message += f" Once the script is mended: {mending(run).command}"
    return Nulls(len(run.nulls), _codes(run), [_listed(run, each) for each in run.nulls[:_LISTED]], message, retry)


def null_count(run: RunState) -> str:
    count, tally = len(run.nulls), ", ".join(f"{number:,} {code}" for code, number in _codes(run).items())
    return f"{count:,} failure{'s' * (count > 1)} became null: {tally}."


def _codes(run: RunState) -> dict[str, int]:
    return dict(Counter(each.error.code for each in run.nulls).most_common())


def _listed(run: RunState, nulled: Nulled) -> NullFailure:
    operation = run.operations.get(nulled.failed_at or "")
    return NullFailure(
        brief(nulled.error) or nulled.error, nulled.failed_at, operation.caption if operation else nulled.item
    )

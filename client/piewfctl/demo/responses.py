"""The scripted model's replies in the demo. The first fix of `leap.py` is incomplete, to show a second round."""

import json
import re
from typing import NamedTuple


class Fix(NamedTuple):
    file: str
    symptom: str
    old: str
    new: str
    note: str


_FIXES = (
    Fix("leap.py", "True, True, True]", "% 4 == 0", "% 4 == 0 and year % 100 != 0", "Centuries are no leap years."),
    Fix("leap.py", "False, False]", "year % 100 != 0", "(year % 100 != 0 or year % 400 == 0)", "Every fourth one is."),
    Fix("median.py", "Got:", "list(numbers)", "sorted(numbers)", "The numbers were never sorted."),
    Fix("pages.py", "Got:", "items // per_page", "-(-items // per_page)", "A part-filled page counts too."),
)


def directives_for(task: str) -> str:
    """Return the directives that fix the bug which the task describes, or else that sum up the results."""
    for fix in _FIXES:
        if task.startswith(f"Fix the bug in {fix.file}") and fix.symptom in task:
            edit = {"path": fix.file, "edits": [{"oldText": fix.old, "newText": fix.new}]}
            return "\n".join(
                [
                    f"@tool read {json.dumps({'path': fix.file})}",
                    f"@tool edit {json.dumps(edit)}",
                    f"@result {json.dumps({'result': fix.note})}",
                ]
            )
    results = re.findall(r'"passed": (true|false)', task)
    summary = f"{results.count('true')} of {len(results)} bugs are fixed. Each fix is on a branch of its own."
    return f"@result {json.dumps({'result': summary})}"

"""Fetches what a person reads before answering a question: its context, and the changes in its worktree."""

from piewf_protocol.commands import word
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import context_text, count, strip_escapes
from piewf_protocol.methods import GetArtifact, GetDiff
from piewf_protocol.results import Advice, Blocker
from piewfctl.client import Client
from piewfctl.patches import file_counts, total_counts
from piewfctl.text import advised, printable

MOST_SUMMARISED = 10
"""How many of a run's open questions a view gives the changes of, since each needs a `diff`."""
_MOST_FILES = 10


def context_lines(run_id: str, question: Blocker) -> list[str]:
    """List the lines of the context that came with the question, and where the rest is if it was cut."""
    rest = [f"For the whole context: piewfctl why {run_id[:8]}"] if question.context_cut else []
    return [*strip_escapes(context_text(question.context)).splitlines(), *rest]


def whole_context(client: Client, run_id: str, question: Blocker) -> str:
    whole = GetArtifact(run_id=run_id, kind="context", path=question.path)
    return strip_escapes(client.call(whole).text if question.context_cut else context_text(question.context))


def change_lines(client: Client, run_id: str, worktree: str) -> list[str]:
    """Summarise a worktree's changes so far. The first line has the totals."""
    heading = f"In the worktree {printable(worktree)}:"
    try:
        found = client.call(GetDiff(run_id=run_id, node=f"@{worktree}", stat=True, context=client.context()))
    except WorkflowError as error:  # The question can be answered all the same.
        if error.code == Code.DAEMON_UNAVAILABLE:
            raise
        return [f"{heading} {error}"]
    files = [file for each in found.worktrees for file in each.files]
    lines = [f"{heading} {total_counts(files) if files else 'no changes so far'}"]
    lines += ["  " + printable("  ".join(file_counts(each))) for each in files[:_MOST_FILES]]
    if len(files) > _MOST_FILES:
        lines.append(f"  and {count(len(files) - _MOST_FILES, 'more file')}")
    return lines + found.notes


def diff_advice(run_id: str, worktree: str) -> Advice:
    return Advice("For the changes so far", f"piewfctl diff {run_id[:8]} {word(f'@{worktree}')}")


def change_summary(client: Client, run_id: str, question: Blocker) -> list[str]:
    """Summarise the changes in the question's worktree, if it is in one, with the command that prints the patch."""
    if question.worktree is None:
        return []
    return [*change_lines(client, run_id, question.worktree), *advised([diff_advice(run_id, question.worktree)], "")]

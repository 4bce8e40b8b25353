"""Writes the message of a landed commit. It never quotes a command or its output, which may hold a secret."""

import re
from collections.abc import Mapping

from piewf_protocol.events import Worktree
from piewf_protocol.formats import strip_escapes
from piewfd.engine.archive.record import StoredRun
from piewfd.system.files import printable
from piewfd.system.secrets import redact
from piewfd.workspaces.changes import REBASED
from piewfd.workspaces.landing.applying import OwnWork
from piewfd.workspaces.landing.landed import LANDED_TIP
from piewfd.workspaces.launch_snapshots import SNAPSHOT_SUBJECT

_RUN_TRAILER = "Workflow-Run"
_SUBJECT_LENGTH = 72
_LISTED = 20
_GENERATED = re.compile(
    rf"^{_RUN_TRAILER}: |\A({SNAPSHOT_SUBJECT}|Merge ((remote-tracking )?branch|commit|tag) '|Merge the commits added)",
    re.MULTILINE,
)
_SENTENCE = re.compile(r"(?<=[.!?])\s+|\s*\n\s*")
_TASK = re.compile(r"(?!You\b)[A-Z][a-z]+ .+")
_ENDS_IN_TRAILERS = re.compile(r"\n(\n[\w-]+: .+)+\Z")


def with_trailers(message: str, run_id: str, tip: str | None) -> str:
    """Name the run, and the tip that lands, in place of the trailers that only a worktree's own commits need."""
    message = _without_our_trailers(message)
    trailers = f"{_RUN_TRAILER}: {run_id}" + (f"\n{LANDED_TIP}: {tip}" if tip else "")
    return message + ("\n" if _ENDS_IN_TRAILERS.search(message) else "\n\n") + trailers


def _without_our_trailers(message: str) -> str:
    return re.sub(rf"\n({_RUN_TRAILER}|Workflow-Operation|{LANDED_TIP}|{REBASED}): .*", "", message).rstrip()


async def commit_message(run: StoredRun, worktree: Worktree, work: OwnWork, env: Mapping[str, str]) -> str:
    """Use the message that an agent or a person committed the work with, or else say what the task was.

    Later commits, which may only fix a typo, are listed.
    """
    created = run.state.created
    messages = ["" if _GENERATED.search(each) else each.strip() for each in work.commits.values()]
    message, *later = messages or [""]
    if not message:
        is_graph = created.compiled is not None
        task = _subject_in(created.description if is_graph else await _first_prompt(run, worktree.name))
        origin = f"the workflow {created.name}" + ("" if is_graph else f", in its worktree {worktree.name}")
        subject = task or (created.name if is_graph else f"{created.name}: {worktree.name}")
        message = f"{subject}\n\nMade by {origin}."
    if subjects := [f"- {each.splitlines()[0]}" for each in later if each]:
        message = "\n".join([f"{_without_our_trailers(message)}\n\nAlso:", *subjects[:_LISTED]])
    return cleaned(message, env)


def cleaned(message: str, env: Mapping[str, str]) -> str:
    """Take the secrets of the environment and control codes out of a message."""
    return redact(strip_escapes(printable(message)).replace("\0", ""), env)


async def _first_prompt(run: StoredRun, worktree: str) -> str | None:
    """Return the task of the first agent that changed the worktree's files."""
    for each in run.state.operations.values():
        is_author = each.is_agent and each.worktree == worktree and each.effects.changes
        if is_author and each.policy.reuse != "never":
            prompt: str = (await run.journal.read(each.request.request, dict))["subject"]
            return prompt
    return None


def _subject_in(task: str | None) -> str | None:
    """Return the first sentence that reads as an instruction, cut to a subject's length."""
    sentences = (each.lstrip("#*- ") for each in _SENTENCE.split((task or "")[:2000]))
    if (sentence := next(filter(_TASK.fullmatch, sentences), None)) is None:
        return None
    sentence = sentence.rstrip(".:")
    return sentence if len(sentence) <= _SUBJECT_LENGTH else f"{sentence[:_SUBJECT_LENGTH].rpartition(' ')[0]}…"

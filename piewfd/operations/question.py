"""`checkpoint()`, `ask()` and human gates. A question is in the log, and its answer is appended as its outcome."""

import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationCompleted, Payload, QuestionAsked
from piewfd.model.state import RunState
from piewfd.operations.job import Job
from piewfd.settings.options import Text, misuse, read_options
from piewfd.store.journal import Journal
from piewfd.system.clock import sleep_until

_NAME_LIMIT = 200
_PROMPT_BYTES = {"checkpoint": 1024, "ask": 64 * 1024}
_DETAIL_BYTES = 4 * 1024


class _Question(Message, frozen=True):
    prompt: Text
    context: Json = None
    choices: list[Text] = []
    shorthands: dict[str, str] = {}
    freeform: bool = False


async def pose(job: Job) -> None:
    """Only a gate that has a timeout needs its task any longer. When that passes, the answer is null."""
    kind, name, state = job.operation.request.kind, job.operation.question_name, job.site.state
    assert name is not None
    if job.operation.outcome:  # after a recovery, the answer can come before the script asks again
        return
    question = read_options(kind, job.options, _Question)
    if len(job.subject) > _NAME_LIMIT:
        raise misuse(kind, f"its name is limited to {_NAME_LIMIT} characters")
    if "\0" in name and name not in state.questions:  # one that an earlier version has asked stays open
        raise misuse(kind, "its name cannot hold a NUL character, since no command line could answer it")
    if len(question.prompt.encode()) > _PROMPT_BYTES[kind]:
        raise misuse(kind, "the prompt is limited to 1 KB for checkpoint(), and to 64 KB for ask()")
    if len(msgspec.json.encode(question.choices or question.context)) > _DETAIL_BYTES:
        raise misuse(kind, f"its {'choices are' if question.choices else 'context is'} limited to 4 KB of JSON")
    if name not in state.questions:
        asked = QuestionAsked(path=job.path, name=name, **msgspec.structs.asdict(question))
        job.site.journal.append(asked)
    auto_approve(state, job.site.journal, name)
    if (timeout_ms := job.options.get("timeoutMs")) and name in state.questions:
        await sleep_until(state.questions[name].at + timeout_ms)
        if name in state.questions:
            job.site.journal.append(OperationCompleted(path=job.path, value=Payload(None)))


def auto_approve(state: RunState, journal: Journal, name: str) -> None:
    """If the run is set to."""
    if (question := state.questions.get(name)) is None:
        return
    kind = state.operations[question.path].request.kind
    if question.answers_itself(kind, auto_approve=state.config.auto_approve, is_dry=state.created.dry_run):
        if kind == "checkpoint":
            journal.append(answer(state, question, approved=True))
        else:
            journal.append(answer(state, question, text=next(iter(question.choices), "auto-approved")))


def answer(
    state: RunState, question: QuestionAsked, approved: bool | None = None, text: str | None = None
) -> OperationCompleted:
    def refuse(fault: str) -> WorkflowError:
        return WorkflowError(Code.INVALID_METADATA, f"{question.name!r} {fault}.")

    if state.operations[question.path].request.kind == "checkpoint":
        if approved is None or text is not None:
            raise refuse("is a checkpoint: approve or reject it")
        text = "approved" if approved else "rejected"
    elif text is None or approved is not None:
        choices = f", such as {', '.join(map(repr, question.choices))}" if question.choices else ""
        raise refuse(f"is a question: answer it with text (--text){choices}")
    elif text not in question.choices:
        text = question.shorthands.get(text.strip().lower(), text)
        if question.choices and text not in question.choices and not question.freeform:
            raise refuse(f"takes one of these: {', '.join(map(repr, question.choices))}")
    return OperationCompleted(path=question.path, value=Payload(text))

"""`checkpoint()` and `ask()`. A question has no task: it is in the log, and its answer is appended as its outcome."""

import msgspec

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationCompleted, Payload, QuestionAsked
from piewfd.operations.job import Job
from piewfd.operations.options import Text, misuse, read_options
from piewfd.store.journal import Journal
from piewfd.views.state import State

_NAME_LIMIT = 200
_PROMPT_BYTES = {"checkpoint": 1024, "ask": 64 * 1024}
_DETAIL_BYTES = 4 * 1024


class _Question(Message, frozen=True):
    prompt: Text
    context: Json = None
    choices: list[Text] = []


def pose(job: Job) -> None:
    kind, name, state = job.operation.request.kind, job.operation.name, job.site.state
    assert name is not None
    if job.operation.outcome:  # after a recovery, the answer can come before the script asks again
        return
    question = read_options(kind, job.options, _Question)
    if len(job.subject) > _NAME_LIMIT:
        raise misuse(kind, f"its name is limited to {_NAME_LIMIT} characters")
    if len(question.prompt.encode()) > _PROMPT_BYTES[kind]:
        raise misuse(kind, "the prompt is limited to 1 KB for checkpoint(), and to 64 KB for ask()")
    if len(msgspec.json.encode(question.choices or question.context)) > _DETAIL_BYTES:
        raise misuse(kind, f"its {'choices are' if question.choices else 'context is'} limited to 4 KB of JSON")
    if name not in state.questions:
        asked = QuestionAsked(path=job.path, name=name, **msgspec.structs.asdict(question))
        job.site.journal.append(asked)
    auto_approve(state, job.site.journal, name)


def auto_approve(state: State, journal: Journal, name: str) -> None:
    """If the run is set to. A question without choices has no answer but a person's."""
    if state.footing.auto_approve and (question := state.questions.get(name)):
        if state.operations[question.path].request.kind == "checkpoint":
            journal.append(answer(state, question, approved=True))
        elif question.choices:
            journal.append(answer(state, question, text=question.choices[0]))


def answer(
    state: State, question: QuestionAsked, approved: bool | None = None, text: str | None = None
) -> OperationCompleted:
    def refuse(fault: str) -> WorkflowError:
        return WorkflowError(Code.INVALID_METADATA, f"{question.name!r} {fault}.")

    if state.operations[question.path].request.kind == "checkpoint":
        if approved is None or text is not None:
            raise refuse("is a checkpoint: approve or reject it")
        text = "approved" if approved else "rejected"
    elif text is None or approved is not None:
        raise refuse("is a question: answer it with text")
    elif question.choices and text not in question.choices:
        raise refuse(f"takes one of these: {', '.join(map(repr, question.choices))}")
    return OperationCompleted(path=question.path, value=Payload(text))
